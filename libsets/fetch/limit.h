/* The cap on all hosts together, which jobs share by their tickets. */
#ifndef SETS_FETCH_LIMIT_H
#define SETS_FETCH_LIMIT_H

#include "store/store.h"

/* Bytes a second, or 0 for no cap. */
void sets_limit_set(int64_t rate);
int64_t sets_limit_get(void);

/* Wait until these bytes fit under the cap. */
int sets_limit_spend(struct sets_call *call, int64_t bytes);

/* Content whose reads, which are an upload, count against the cap. It needs no closing. */
struct sets_limited {
	struct sets_file file;
	struct sets_file *content;
};

struct sets_file *sets_limit_upload(struct sets_limited *limited, struct sets_file *content);

#endif
