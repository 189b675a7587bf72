/* --encoding: a file's bytes, converted to the locale's encoding, or in the C locale to UTF-8. */
#ifndef SETS_SGREP_RECODE_H
#define SETS_SGREP_RECODE_H

#include <sets.h>

/* For one file. An unknown encoding ends the program. */
struct recoder *sets_recoder_new(const char *encoding);
void sets_recoder_free(struct recoder *recoder);

/* As sets_read(). What cannot be converted is replaced by a mark. */
ssize_t sets_recoder_read(struct recoder *recoder, struct sets_member *member, char *bytes,
			  size_t length);

/* The offset of the first byte that could not be converted, or -1. */
int64_t sets_recoder_damage(const struct recoder *recoder);

#endif
