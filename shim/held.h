/* The kinds of descriptor, for the files that export calls on descriptors. */
#ifndef SETS_SHIM_HELD_H
#define SETS_SHIM_HELD_H

#include "shim/route.h"

#include <stddef.h>

extern const struct sets_kind_ops sets_kind_stand_in;

const struct sets_kind_ops *sets_ops_of(enum sets_kind kind);

/* The kinds, as bits, that this process has held and that have an operation: HELD_WITH(write). */
#define HELD_WITH(operation)                                                                       \
	(atomic_load_explicit(&sets_holding, memory_order_relaxed)                                 \
		 ? sets_held_with(offsetof(struct sets_kind_ops, operation))                       \
		 : 0)
unsigned sets_held_with(size_t operation);

/* This process holds these kinds, as bits. */
void sets_hold(unsigned kinds);

/* Whether stdio can be made to read through us; and making it so. */
bool sets_stdio_can_serve(void);
void sets_stdio_serve(void);

/* After a read has failed with errno: serve it if the descriptor is ours. */
ssize_t sets_read_instead(int fd, const struct iovec *parts, int count, off_t offset);

int sets_sync_by_name(const struct sets_held *held);

/* What is remembered of a file lasts as long as this: a second, or until the process changes one.
 */
unsigned long sets_era(void);

/* Around a close. The second is called if the first returns true, and gives the close's result. */
bool sets_before_close(int fd, struct sets_held *held);
int sets_after_close(const struct sets_held *held, int result);

/* The status to exit with, after the kinds have been told. */
int sets_before_exit(int status);

/* A new descriptor with all of a stand-in's content, or -1. */
int sets_fetch_whole(const struct sets_held *held);

#endif
