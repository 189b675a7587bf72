/* Reading a reply as XML, while it arrives. */
#ifndef SETS_STORE_NET_XML_H
#define SETS_STORE_NET_XML_H

#include "store/net/request.h"

/*
 * Takes each element as it ends: its path of names without their namespaces, as "/a/b", and the
 * text after its last child. Returning -1 fails the reading.
 */
typedef int sets_xml_fn(struct sets_call *call, const char *path, const char *text, void *arg);

/* A document that declares a DTD, is cut short, or has another root than `root` (if given) fails.
 */
int sets_xml_read(struct sets_call *call, struct sets_transfer *reply, const char *root,
		  sets_xml_fn *each, void *arg);

#endif
