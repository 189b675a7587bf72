#include "config.h"

#include "fetch/fetch.h"

#include <errno.h>

struct sets_store *sets_fetch_origin(struct sets_call *call, const struct sets_name *name)
{
	sets_fail(call, ENOTSUP, "this version has no %s store", name->scheme->name);
	return NULL;
}

void sets_fetch_status(struct sets_buf *text)
{
	sets_buf_puts(text, "cache: none\n");
}

int sets_fetch_clear(struct sets_call *call)
{
	return sets_call_check(call);
}

void sets_fetch_stop(void)
{
}
