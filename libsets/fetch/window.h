/* How many requests a host gets at once. Pure: no clock and no lock. */
#ifndef SETS_FETCH_WINDOW_H
#define SETS_FETCH_WINDOW_H

#include <stdbool.h>
#include <stdint.h>

struct sets_window {
	unsigned limit;
	unsigned credit; /* successes since the limit last grew, after a refusal */
	int64_t cut_at;	 /* of the last refusal that counted, or 0 */
};

void sets_window_init(struct sets_window *window);

/* A request succeeded while others were waiting. */
void sets_window_grow(struct sets_window *window, unsigned most);

/* A request that was sent at `began`, as one of `active`, was told to slow down. */
void sets_window_cut(struct sets_window *window, unsigned active, int64_t began, int64_t now);

#endif
