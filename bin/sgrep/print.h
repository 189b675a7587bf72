/* How lines, names and counts look: as grep prints them, in colour, or as JSON. */
#ifndef SETS_SGREP_PRINT_H
#define SETS_SGREP_PRINT_H

#include "base/buf.h"
#include "sgrep/match/matcher.h"

#include <stdint.h>

/* For one file at a time. A zeroed struct with `out` and `searcher` set is ready. */
struct printer {
	struct sets_buf *out;
	struct searcher *searcher;
	const char *name;
	bool shows_name;
	int width;		 /* of numbers */
	struct sets_buf painted; /* the name as it is printed, once it has been */
	bool withheld;		 /* text was not printed because it is not valid UTF-8 */
	const char *fault;
};

struct line {
	const char *text;
	size_t length; /* without the eol, which follows */
	int64_t number, offset;
	bool selected; /* not context */
	bool ascii;    /* known to be */
};

/* Read the colours from the environment. Returns the line between groups of context, or NULL. */
const char *sets_print_open(void);

/* Returns false if the line was withheld. */
bool sets_print_line(struct printer *printer, const struct line *line);

/* Whether selected lines of ASCII are printed just as they are. */
bool sets_print_is_verbatim(const struct printer *printer);

void sets_print_count(struct printer *printer, int64_t count);
void sets_print_name(struct printer *printer);

/* For --json, which gives a record where grep gives a message. */
void sets_print_binary(struct printer *printer);

#endif
