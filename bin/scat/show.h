/* scat's output, with cat's numbering and marks. A line runs on from one file into the next. */
#ifndef SETS_SCAT_SHOW_H
#define SETS_SCAT_SHOW_H

#include <stdbool.h>
#include <stddef.h>

struct show_options {
	bool number, nonblank, squeeze, ends, tabs, nonprinting;
};

/* Returns whether these options leave every byte as it is. */
bool show_start(const struct show_options *options);

/* Write to standard output, at once. A write error ends the program. */
void show(const char *bytes, size_t length);

void show_finish(void);

#endif
