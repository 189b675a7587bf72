/*
 * How much a host is asked for at once: so many requests, which servers limit, and so many bytes,
 * which the link does. Pure: the caller gives the time, and holds any lock.
 *
 * The byte window W is judged a round at a time, by the throughput it gave and by the latency
 * W / throughput, which is the base latency until requests begin to queue. It grows while that is
 * within 1.2 times the base or throughput rises, steps back when requests only queue, and halves
 * when throughput falls too. Late replies that come in bursts show that the base has risen; so does
 * a step back that costs throughput, which is undone.
 */
#ifndef SETS_FETCH_WINDOW_H
#define SETS_FETCH_WINDOW_H

#include <stdbool.h>
#include <stdint.h>

struct sets_window {
	unsigned requests;
	unsigned credit; /* successes since that last grew, after a refusal */
	int64_t cut_at;	 /* of the last refusal that counted, or 0 */

	int64_t bytes;
	int64_t latency; /* the time to a first byte with no queue; 0 until known */
	int64_t base;	 /* the same, or more if stepping back has shown that it is */
	double rate;	 /* bytes a second that the link has given; 0 until known */
	bool starting;
	unsigned steady; /* rounds without a change */

	struct sets_round {
		int64_t began, delivered, answer_time, answers, last_answer;
		unsigned late;			 /* the last so many answers took twice the base */
		int64_t burst_bytes, burst_time; /* the sums of its glimpses */
		int64_t slack; /* of what was delivered, how much while the window had room */
	} round;
	int64_t settled_at; /* when the last change will have taken effect */
	int64_t last_bytes; /* the round before: its window, and what that gave */
	double last_rate;
};

void sets_window_init(struct sets_window *window);

/* A request succeeded. `most` is what the store allows. */
void sets_window_succeed(struct sets_window *window, unsigned most, bool others_wait);

/* A request that was sent at `began`, as one of `active`, was told to slow down. */
void sets_window_cut(struct sets_window *window, unsigned active, int64_t began, int64_t now);

/* A reply began, this long after its request. */
void sets_window_answer(struct sets_window *window, int64_t latency);

/*
 * While one reply arrived, the host sent this much in all; and `due` is still asked for. It gives a
 * first idea of the link.
 */
void sets_window_glimpse(struct sets_window *window, int64_t bytes, int64_t duration, int64_t due,
			 int64_t now);

/* Bytes arrived, of `due` that had been asked for. */
void sets_window_deliver(struct sets_window *window, int64_t bytes, int64_t due, int64_t now);

/* A good size for one request for part of a big file. */
int64_t sets_window_piece(const struct sets_window *window);

#endif
