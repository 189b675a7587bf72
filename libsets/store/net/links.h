/* The links of an HTML page. */
#ifndef SETS_STORE_NET_LINKS_H
#define SETS_STORE_NET_LINKS_H

#include "store/net/request.h"

/*
 * Read a reply to its end, and give each link that leads to an HTTP(S) address, resolved, as it
 * arrives. The URL is lent, and may be changed.
 */
int sets_html_links(struct sets_call *call, struct sets_transfer *reply,
		    int (*each)(struct sets_call *call, CURLU *link, void *arg), void *arg);

#endif
