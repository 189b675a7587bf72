#include "config.h"

#include "fetch/window.h"

#define START 16
/* Until a server objects, a window quadruples in a round trip: short jobs have few to spare. */
#define GROWTH 3
/* After that, it tries one more after this many full windows. */
#define CAUTION 2

void sets_window_init(struct sets_window *window)
{
	*window = (struct sets_window){.limit = START};
}

void sets_window_grow(struct sets_window *window, unsigned most)
{
	if (!window->cut_at) {
		window->limit += GROWTH;
	} else if (++window->credit >= CAUTION * window->limit) {
		window->credit = 0;
		window->limit++;
	}
	if (window->limit > most)
		window->limit = most;
}

void sets_window_cut(struct sets_window *window, unsigned active, int64_t began, int64_t now)
{
	/* Those that were already on their way say nothing about the smaller window. */
	if (began < window->cut_at)
		return;
	unsigned half = (active < window->limit ? active : window->limit) / 2;
	*window = (struct sets_window){.limit = half ? half : 1, .cut_at = now};
}
