/* Values as users type them. Each parser returns -1 if the text is not such a value. */
#ifndef SETS_BASE_VALUE_H
#define SETS_BASE_VALUE_H

#include <stdint.h>

/* Bytes, or 10K, 5M, 2G, 1.5T in powers of 1024; in either case, with B or iB or neither. */
int sets_parse_size(const char *text, int64_t *bytes);

/* Seconds, or 500ms, 5m, 2h, 7d; to nanoseconds. */
int sets_parse_duration(const char *text, int64_t *duration);

/* A whole number from min to max. */
int sets_parse_number(const char *text, int64_t min, int64_t max, int64_t *number);

#define SETS_SIZE_TEXT 16

/* "512 B", "1.5 MiB". Returns text. */
const char *sets_size_text(int64_t bytes, char text[SETS_SIZE_TEXT]);

#endif
