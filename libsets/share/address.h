/* Peers' addresses: HOST[:PORT] as the user gives it, and in numbers on the tracker. */
#ifndef SETS_SHARE_ADDRESS_H
#define SETS_SHARE_ADDRESS_H

#include "base/call.h"

#define SETS_PEER_ADDRESS_MAX 80

/*
 * A non-blocking socket that listens at `text`, or -1. `announced` gets the address at which others
 * reach it: for a host that stands for every interface, the one that faces the host `facing`.
 * A failure is transient unless the user must mend it.
 */
int sets_address_listen(struct sets_call *call, const char *text, const char *facing,
			char announced[SETS_PEER_ADDRESS_MAX]);

/* A non-blocking socket that has begun to connect to an announced address, or -1. */
int sets_address_connect(struct sets_call *call, const char *announced);

#endif
