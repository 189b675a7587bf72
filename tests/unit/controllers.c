/* The window, the shares and the read-ahead, in seeded simulations with no clock. */
#include "config.h"

#include "base/call.h"
#include "fetch/ahead.h"
#include "fetch/share.h"
#include "fetch/window.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>

#include <cmocka.h>

#define REQUESTS 64
#define MEGABIT 125000.0

/* Requests wait a latency, and then share the link equally. */
struct link {
	struct sets_window window;
	struct request {
		int64_t began, ready, left, host_bytes;
		bool answered;
	} requests[REQUESTS];
	int64_t now, due, delivered;
	double credit;
	unsigned seed;
};

static void admit(struct link *link, int64_t latency)
{
	for (struct request *each = link->requests; each < link->requests + REQUESTS; each++) {
		if (each->left || link->due >= link->window.bytes ||
		    (link->due && !link->delivered))
			continue;
		*each = (struct request){
			.began = link->now,
			.ready = link->now + latency + rand_r(&link->seed) % (latency / 10),
			.left = link->delivered ? sets_window_piece(&link->window) : SETS_BLOCK};
		link->due += each->left;
	}
}

static void deliver(struct link *link, struct request *request, int64_t bytes)
{
	if (!request->answered) {
		request->answered = true;
		sets_window_answer(&link->window, link->now - request->began);
		request->began = link->now;
		request->host_bytes = link->delivered;
	}
	sets_window_deliver(&link->window, bytes, link->due, link->now);
	link->credit -= (double)bytes;
	link->delivered += bytes;
	link->due -= bytes;
	request->left -= bytes;
	if (!request->left)
		sets_window_glimpse(&link->window, link->delivered - request->host_bytes,
				    link->now - request->began, link->due, link->now);
}

/* Returns the share of the link that was used. */
static double simulate(struct link *link, int milliseconds, double megabits, int duration)
{
	int64_t before = link->delivered;

	for (int tick = 0; tick < 1000 * duration; tick++, link->now += SETS_MS) {
		int ready = 0;

		admit(link, milliseconds * SETS_MS);
		for (int i = 0; i < REQUESTS; i++)
			ready += link->requests[i].left && link->requests[i].ready <= link->now;
		link->credit = megabits * MEGABIT / 1000;
		for (struct request *each = link->requests; ready; each++) {
			if (!each->left || each->ready > link->now)
				continue;
			deliver(link, each, MIN(each->left, (int64_t)(link->credit / ready)));
			ready--;
		}
	}
	return (double)(link->delivered - before) / (megabits * MEGABIT * duration);
}

static void check_settles(struct link *link, int milliseconds, double megabits)
{
	double in_flight = megabits * MEGABIT * MAX(milliseconds, 20) / 1000;

	simulate(link, milliseconds, megabits, 15);
	double used = simulate(link, milliseconds, megabits, 15);
	if (used < 0.92 || (double)link->window.bytes > 4 * in_flight + 2 * SETS_BLOCK)
		fail_msg("%d ms, %g Mbit/s: %.2f used, window %.1f times the link's", milliseconds,
			 megabits, used, (double)link->window.bytes / in_flight);
}

static const struct {
	int milliseconds;
	double megabits;
} links[] = {{1, 1000}, {20, 100}, {100, 6}, {100, 1000}, {300, 1}, {300, 500}};

static void the_window_fills_a_link_without_flooding_it_and_follows_a_change(void **state)
{
	(void)state;
	for (size_t from = 0; from < SETS_COUNT(links); from++) {
		for (size_t to = 0; to < SETS_COUNT(links); to++) {
			struct link link = {.now = SETS_SECOND, .seed = (unsigned)to};

			/* A window's worth takes minutes to drain from a link a hundredth as fast.
			 */
			if (links[from].megabits > 20 * links[to].megabits)
				continue;
			sets_window_init(&link.window);
			check_settles(&link, links[from].milliseconds, links[from].megabits);
			check_settles(&link, links[to].milliseconds, links[to].megabits);
		}
	}
}

static void a_link_that_recedes_is_soon_full_again(void **state)
{
	(void)state;
	for (unsigned seed = 1; seed <= 10; seed++) {
		struct link link = {.now = SETS_SECOND, .seed = seed};

		sets_window_init(&link.window);
		simulate(&link, 10, 50, (int)seed);
		simulate(&link, 100, 400, 2);
		assert_true(simulate(&link, 100, 400, 1) > 0.9);
	}
}

static void a_flood_shrinks_a_window_that_was_never_full(void **state)
{
	struct sets_window window;

	(void)state;
	sets_window_init(&window);
	sets_window_answer(&window, 5 * SETS_MS);
	window.rate = 8e6;
	sets_window_glimpse(&window, 100000, 20 * SETS_MS, 6400000, SETS_SECOND);
	assert_true(window.bytes > 6400000);
	sets_window_glimpse(&window, 5000000, SETS_SECOND, 6400000, 2 * SETS_SECOND);
	assert_in_range(window.bytes, 200000, 400000);
}

static void refusals_halve_the_requests_once_a_round(void **state)
{
	struct sets_window window;

	(void)state;
	sets_window_init(&window);
	assert_int_equal(window.requests, 16);
	sets_window_succeed(&window, 64, true);
	sets_window_cut(&window, 64, 1, 10);
	sets_window_cut(&window, 63, 2, 11);
	assert_int_equal(window.requests, 32);
	for (int i = 0; i < 64; i++)
		sets_window_succeed(&window, 64, true);
	assert_int_equal(window.requests, 33);
}

static void jobs_share_by_tickets_whatever_their_sets_and_request_sizes(void **state)
{
	struct sets_flow flows[] = {{.job = 1, .tickets = 300},
				    {.job = 2, .tickets = 100},
				    {.job = 2, .tickets = 50},
				    {.job = 2, .tickets = 50}};
	int64_t got[SETS_COUNT(flows)] = {0};
	struct sets_share share = {0};
	unsigned seed = 3;

	(void)state;
	for (size_t i = 0; i < SETS_COUNT(flows); i++)
		sets_share_enter(&share, &flows[i]);
	for (int turn = 0; turn < 20000; turn++) {
		size_t next = 0;

		for (size_t i = 1; i < SETS_COUNT(flows); i++)
			next = flows[i].pass < flows[next].pass ? i : next;
		/* The first job uses only part of each turn. */
		int64_t used = next ? 1000 : 1 + rand_r(&seed) % 1000;
		sets_share_charge(&share, &flows[next], 1000);
		sets_share_charge(&share, &flows[next], used - 1000);
		got[next] += used;
	}
	assert_in_range(100 * got[0] / (got[1] + got[2] + got[3]), 297, 303);
	assert_in_range(100 * got[1] / got[2], 197, 203);
	assert_int_equal(sets_share_tickets(0), 100);
	assert_int_equal(sets_share_tickets(19), 1);
}

static void a_pace_ignores_a_spike_and_follows_a_shift(void **state)
{
	struct sets_pace pace = {0};

	(void)state;
	for (int i = 0; i < 20; i++)
		sets_pace_add(&pace, i == 19 ? 1e6 : 100);
	assert_in_range((int)pace.mean, 100, 140);
	for (int i = 0; i < 40; i++)
		sets_pace_add(&pace, 1000);
	assert_in_range((int)pace.mean, 950, 1000);
}

static const struct sets_reach reach = {
	.most = 8 << 20, .paced = 8 << 20, .grain = 4096, .requests = 16};

static void read_ahead_doubles_turns_round_and_stops_for_random_reads(void **state)
{
	struct sets_ahead forward = {0}, backward = {0}, random = {0};
	unsigned seed = 4;

	(void)state;
	for (int64_t i = 0; i < 50; i++) {
		struct sets_plan plan =
			sets_ahead_read(&forward, (1 << 30) + i * 4096, 4096, &reach);
		assert_int_equal(plan.next.end - plan.next.start, 2 * i * 4096);

		plan = sets_ahead_read(&backward, (1 << 30) - i * 4096, 4096, &reach);
		assert_true(!i ||
			    (plan.backward && plan.next.end - plan.next.start == 2 * i * 4096));

		plan = sets_ahead_read(&random, rand_r(&seed), 4096, &reach);
		assert_true(plan.next.start == plan.next.end && plan.first == plan.end);
		assert_true(i < 2 || plan.now.end - plan.now.start == 4096);
	}
}

/* Read every element in the cue's order. Each must lie in what was planned by then. */
static void check_traversal(const char *cue, int64_t height, int64_t width)
{
	struct sets_ahead ahead = {0};
	struct sets_ranges planned = {0};
	struct sets_reach near = reach;

	near.most = 256 << 10;
	assert_int_equal(sets_structure_parse(cue, &ahead.structure), 0);
	int64_t rows = ahead.structure.rows, columns = ahead.structure.columns;
	for (int64_t top = 0; top < rows; top += height) {
		for (int64_t left = 0; left < columns; left += width) {
			for (int64_t row = top; row < MIN(top + height, rows); row++) {
				int64_t offset = (row * columns + left) * 8,
					length = MIN(width, columns - left) * 8;
				struct sets_plan plan =
					sets_ahead_read(&ahead, offset, length, &near);

				for (int64_t index = plan.first; index < plan.end; index++) {
					struct sets_range unit = sets_ahead_unit(&ahead, index);

					sets_ranges_add(&planned, unit.start, unit.end);
				}
				assert_true(sets_ranges_reach(&planned, offset) >= offset + length);
			}
			if (!top && !left)
				assert_true(planned.bytes <=
					    (height + near.requests) * 2 * near.grain);
		}
	}
	assert_int_equal(planned.bytes, rows * columns * 8);
	sets_ranges_free(&planned);
}

static void a_matrix_is_planned_in_the_order_of_its_traversal(void **state)
{
	(void)state;
	check_traversal("matrix,30,5000,8,col,10", 30, 10);
	check_traversal("matrix,50,9001,8,block,12", 12, 12);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_window_fills_a_link_without_flooding_it_and_follows_a_change),
		cmocka_unit_test(a_link_that_recedes_is_soon_full_again),
		cmocka_unit_test(a_flood_shrinks_a_window_that_was_never_full),
		cmocka_unit_test(refusals_halve_the_requests_once_a_round),
		cmocka_unit_test(jobs_share_by_tickets_whatever_their_sets_and_request_sizes),
		cmocka_unit_test(a_pace_ignores_a_spike_and_follows_a_shift),
		cmocka_unit_test(read_ahead_doubles_turns_round_and_stops_for_random_reads),
		cmocka_unit_test(a_matrix_is_planned_in_the_order_of_its_traversal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
