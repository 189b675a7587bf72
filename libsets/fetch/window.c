#include "config.h"

#include "fetch/window.h"

#include "base/call.h"

#include <sys/param.h>

#define FIRST_REQUESTS 16
/* After a refusal, one more request is tried after this many full windows. */
#define CAUTION 2

/* With no evidence the link is taken to be fat: a thin one shows itself with the first block. */
#define FIRST_BYTES (16 << 20)
#define LEAST_BYTES (64 << 10)
#define MOST_BYTES (96 << 20)
#define LEAST_PIECE (64 << 10)
#define MOST_PIECE (8 << 20)
/* Below this, the scheduling of threads is the latency. */
#define LEAST_BASE (20 * SETS_MS)
/* A short reply that takes this much longer than the latency to arrive had to fight for the link.
 */
#define FLOODED (300 * SETS_MS)
#define ROUNDS_BETWEEN_PROBES 8

static int64_t clamp(double value, int64_t low, int64_t high)
{
	return value < (double)low ? low : value > (double)high ? high : (int64_t)value;
}

static double seconds(int64_t time)
{
	return (double)time / SETS_SECOND;
}

static double base_seconds(const struct sets_window *window)
{
	return seconds(window->base > LEAST_BASE ? window->base : LEAST_BASE);
}

void sets_window_init(struct sets_window *window)
{
	*window = (struct sets_window){
		.requests = FIRST_REQUESTS, .bytes = FIRST_BYTES, .starting = true};
}

void sets_window_succeed(struct sets_window *window, unsigned most, bool others_wait)
{
	/* A short job has no round trips to spend on growing, so a server is taken at its word. */
	if (!window->cut_at) {
		window->requests = most;
	} else if (others_wait && ++window->credit >= CAUTION * window->requests) {
		window->credit = 0;
		window->requests += window->requests < most;
	}
}

void sets_window_cut(struct sets_window *window, unsigned active, int64_t began, int64_t now)
{
	/* Those that were already on their way say nothing about the smaller window. */
	if (began < window->cut_at)
		return;
	unsigned half = (active < window->requests ? active : window->requests) / 2;
	window->requests = half ? half : 1;
	window->credit = 0;
	window->cut_at = now;
}

void sets_window_answer(struct sets_window *window, int64_t latency)
{
	window->round.answer_time += latency;
	window->round.answers++;
	window->round.last_answer = latency;
	window->round.late =
		seconds(latency) > 2 * base_seconds(window) ? window->round.late + 1 : 0;
	if (!window->latency || latency < window->latency) {
		if (window->base == window->latency)
			window->base = latency;
		window->latency = latency;
	}
}

static bool has_room(const struct sets_window *window, int64_t due)
{
	return due < window->bytes - window->bytes / 4;
}

/*
 * A window that is never full is never judged, yet as many requests as the host allows can flood a
 * thin link until some of their connections starve. Step back, as a round would have.
 */
static void relieve(struct sets_window *window, double rate, int64_t due, int64_t now)
{
	int64_t bytes = clamp(3 * rate * base_seconds(window), 2 * LEAST_BYTES, MOST_BYTES);

	if (due < 4 * bytes)
		return;
	window->bytes = bytes;
	window->last_bytes = due;
	window->rate = window->last_rate = rate;
	window->starting = false;
	window->settled_at = now + (int64_t)((double)due / rate * SETS_SECOND);
}

void sets_window_glimpse(struct sets_window *window, int64_t bytes, int64_t duration, int64_t due,
			 int64_t now)
{
	double rate = (double)bytes / seconds(duration + 1);

	window->round.burst_bytes += bytes;
	window->round.burst_time += duration;
	if (duration > FLOODED + 4 * window->base && has_room(window, due))
		relieve(window, rate, due, now);
	/* So short a time shows only that the link is not thin. */
	if (window->last_rate > 0 || rate <= window->rate || duration < SETS_MS)
		return;
	window->rate = rate;
	window->bytes = clamp(3 * rate * base_seconds(window), 2 * LEAST_BYTES, 2 * FIRST_BYTES);
}

/*
 * Replies that begin late and then come much faster than the link's average were not in a queue: it
 * stood idle between them.
 */
static bool has_receded(const struct sets_window *window, double rate)
{
	const struct sets_round *round = &window->round;

	return round->late >= 2 &&
	       (double)round->burst_bytes > 2.5 * rate * seconds(round->burst_time);
}

/* The next window, after a round in which this one was always full. */
static double judge(struct sets_window *window, double rate)
{
	double bytes = (double)window->bytes, last = (double)window->last_bytes;
	double latency = bytes / rate, base = base_seconds(window);

	if (has_receded(window, rate)) {
		window->base = window->latency = window->round.last_answer;
		window->starting = true;
		return 3 * MAX(rate, window->last_rate) * base_seconds(window);
	}
	if (bytes < last && rate < 0.88 * window->last_rate &&
	    latency > 0.88 * last / window->last_rate) {
		window->base = (int64_t)(latency * SETS_SECOND);
		if (window->round.answers)
			window->latency = window->round.answer_time / window->round.answers;
		window->starting = true;
		return 1.5 * last;
	}
	bool paid_off = last > 0 && bytes > last && rate > 1.12 * window->last_rate &&
			rate / window->last_rate > 0.8 * bytes / last;
	if (latency <= 1.2 * base && window->starting)
		return 3 * bytes;
	if (latency <= 1.2 * base || paid_off)
		return bytes * (paid_off ? 2 : 1.25);
	window->starting = false;
	/* The first round spent some of its time on connecting, so it understates the link. */
	if (last <= 0 && rate < window->rate && latency <= 5.6 * base)
		return MIN(bytes, 1.4 * window->rate * base);
	if (rate < 0.6 * window->last_rate)
		return bytes / 2;
	if (latency > 1.7 * base)
		return latency > 5.6 * base ? bytes / 4 : 1.4 * rate * base;
	/* A server may give each request only so much, whatever the link could carry. */
	return ++window->steady % ROUNDS_BETWEEN_PROBES ? bytes : 1.4 * bytes;
}

/* A round that lacked work says nothing about the window. */
static bool is_slack(const struct sets_round *round)
{
	return round->slack > round->delivered / 8;
}

static void end_round(struct sets_window *window, int64_t now)
{
	const struct sets_round *round = &window->round;
	double rate = (double)round->delivered / seconds(now - round->began);

	if (round->answers && round->answer_time / round->answers < window->base / 2)
		window->base = round->answer_time / round->answers;
	/* The least window makes no queue worth the name, and has no step back to learn from. */
	if (round->answers && window->bytes == LEAST_BYTES)
		window->base = window->latency = round->answer_time / round->answers;
	if (is_slack(round)) {
		window->rate = rate > window->rate ? rate : window->rate;
		return;
	}
	int64_t bytes = clamp(judge(window, rate), LEAST_BYTES, MOST_BYTES);
	window->rate = rate;
	window->last_rate = rate;
	window->last_bytes = window->bytes;
	if (bytes != window->bytes)
		window->settled_at = now + (int64_t)((double)window->bytes / rate * SETS_SECOND);
	window->bytes = bytes;
}

void sets_window_deliver(struct sets_window *window, int64_t bytes, int64_t due, int64_t now)
{
	struct sets_round *round = &window->round;

	if (!round->began || now < window->settled_at) {
		*round = (struct sets_round){.began = now};
		return;
	}
	round->delivered += bytes;
	round->slack += has_room(window, due) ? bytes : 0;
	/* Replies come in bursts a latency apart, and a round must span some of them. */
	if (seconds(now - round->began) < 2 * base_seconds(window) ||
	    (!is_slack(round) && round->delivered < 2 * window->bytes &&
	     round->delivered < window->bytes / 2 + 4 * sets_window_piece(window)))
		return;
	end_round(window, now);
	*round = (struct sets_round){.began = now};
}

int64_t sets_window_piece(const struct sets_window *window)
{
	double time = seconds(window->latency / 4 > LEAST_BASE / 2 ? window->latency / 4
								   : LEAST_BASE / 2);
	double piece = window->rate * time,
	       least = (double)window->bytes / (window->starting ? 16 : 32);

	return clamp(piece < least ? least : piece, LEAST_PIECE, MOST_PIECE);
}
