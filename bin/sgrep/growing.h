/* --follow: searching files as they grow. */
#ifndef SETS_SGREP_GROWING_H
#define SETS_SGREP_GROWING_H

#include "common/tool.h"
#include "sgrep/match/matcher.h"

/* Returns the exit status. */
int sets_search_growing(char *const *operands, size_t count, const struct sets_request *request,
			struct matcher *matcher);

#endif
