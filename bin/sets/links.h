/* What the daemon has measured, for sets top and sets explain. */
#ifndef SETS_BIN_LINKS_H
#define SETS_BIN_LINKS_H

#include "base/buf.h"
#include "base/call.h"
#include "wire/links.h"

struct sets_link_row {
	char host[320];
	struct sets_link link;
	struct sets_usage usage;
};

/* Each host is followed by its jobs. There are none if no daemon runs. */
struct sets_link_table {
	struct sets_buf memory;
	const struct sets_link_row *rows;
	size_t count;
	int64_t when;
};

/* Fill a zeroed or an earlier table. Free its memory with sets_buf_free(). */
int sets_link_table_read(struct sets_call *call, struct sets_link_table *table);

/* The row of a host (job 0) or one of its jobs, or NULL. */
const struct sets_link_row *sets_link_table_find(const struct sets_link_table *table,
						 const char *host, int64_t job, int64_t tickets);

#endif
