/*
 * Connections opened before they are needed. A listing is followed by many requests at once, which
 * would otherwise each spend a round trip on connecting. For the engines' threads.
 */
#ifndef SETS_STORE_NET_SPARE_H
#define SETS_STORE_NET_SPARE_H

#include <stdbool.h>

#include <curl/curl.h>

/* Start connecting to the peer of this socket, up to `count` times. */
void sets_spares_open(int like, unsigned count);

/* A connected socket for that address, or -1. */
int sets_spares_take(const struct curl_sockaddr *address);

/* Close those that have waited too long, or all. Returns whether any are left. */
bool sets_spares_expire(bool all);

#endif
