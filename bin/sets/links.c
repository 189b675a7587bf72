#include "config.h"

#include "sets/links.h"

#include "wire/control.h"
#include "wire/session.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int take_row(struct sets_call *call, struct sets_msg *reply, void *memory)
{
	struct sets_link_row row;

	if (!sets_msg_more(reply))
		return 0;
	const char *host = sets_msg_get_link(reply, &row.link, &row.usage);
	snprintf(row.host, sizeof(row.host), "%s", host);
	sets_buf_add(memory, &row, sizeof(row));
	return ((struct sets_buf *)memory)->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

int sets_link_table_read(struct sets_call *call, struct sets_link_table *table)
{
	struct sets_msg request;

	sets_buf_truncate(&table->memory, 0);
	sets_msg_init(&request, SETS_OP_LINKS, NULL, 0);
	int result = sets_ask(call, SETS_CONNECT_EXISTING, &request, take_row, &table->memory);
	table->rows = (const struct sets_link_row *)table->memory.data;
	table->count = table->memory.length / sizeof(*table->rows);
	table->when = sets_now();
	return result && call->error != ESRCH ? -1 : 0;
}

const struct sets_link_row *sets_link_table_find(const struct sets_link_table *table,
						 const char *host, int64_t job, int64_t tickets)
{
	for (size_t i = 0; i < table->count; i++)
		if (table->rows[i].usage.job == job && table->rows[i].usage.tickets == tickets &&
		    !strcmp(table->rows[i].host, host))
			return &table->rows[i];
	return NULL;
}
