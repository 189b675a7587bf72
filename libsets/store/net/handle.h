/* A libcurl handle on the asker's behalf, and what its failures mean. */
#ifndef SETS_STORE_NET_HANDLE_H
#define SETS_STORE_NET_HANDLE_H

#include "store/store.h"

#include <curl/curl.h>

/* With the asker's proxy, certificate authorities and .netrc; or NULL. */
CURL *sets_curl_new(const struct sets_call *call, const char *url);

/* user is user[:password], escaped. False if memory ran out. */
bool sets_curl_set_user(CURL *handle, const char *user);

/* Fail with a result, the handle's error buffer and its CURLINFO_OS_ERRNO. */
int sets_curl_fail(struct sets_call *call, CURLcode result, const char *error_text, long os_error);

/* The `identify` of a store that uses these. */
void sets_transfer_identify(const struct sets_call *call, struct sets_buf *identity);

#endif
