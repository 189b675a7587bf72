/* Finding any of one to millions of strings. Text must be followed by TEXT_PADDING bytes. */
#ifndef SETS_SGREP_NEEDLES_H
#define SETS_SGREP_NEEDLES_H

#include <stdbool.h>
#include <stddef.h>

struct needle {
	const char *text;
	size_t length; /* not 0 */
	size_t owner;  /* the caller's own */
	const struct needle
		*shorter; /* set here: the next one that is a prefix of this, or equal */
};

/* Whether this processor has the instructions that `vector` below asks for. */
bool sets_needles_can_vector(void);

/* Copies the list. With `fold`, ASCII letters match in either case. */
struct needles *sets_needles_new(const struct needle *list, size_t count, bool fold, bool vector);
void sets_needles_free(struct needles *needles);

/* The first place before end where a needle lies, and the longest there; or NULL. */
const char *sets_needles_find(const struct needles *needles, const char *text, const char *end,
			      const struct needle **found);

/* A guess at the share of the bytes in source code and prose that are this one. */
double sets_byte_share(unsigned char byte, bool fold);

#endif
