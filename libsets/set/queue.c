/* Lists and skew heaps, linked through the members, so that neither can run out of memory. */
#include "config.h"

#include "set/queue.h"

#include <string.h>

typedef bool before_fn(const struct sets_member *a, const struct sets_member *b);

void sets_batch_add(struct sets_batch *batch, struct sets_member *member)
{
	member->right = NULL;
	*(batch->first ? &batch->last->right : &batch->first) = member;
	batch->last = member;
}

struct sets_member *sets_batch_take(struct sets_batch *batch)
{
	struct sets_member *member = batch->first;

	if (member)
		batch->first = member->right;
	return member;
}

void sets_batch_free(struct sets_batch *batch)
{
	while (batch->first)
		sets_release(sets_batch_take(batch));
}

static inline struct sets_member *merge(struct sets_member *a, struct sets_member *b,
					before_fn *before)
{
	struct sets_member *top, **link = &top;

	while (a && b) {
		struct sets_member *best = before(b, a) ? b : a;

		b = best == a ? b : a;
		a = best->right;
		best->right = best->left;
		*link = best;
		link = &best->left;
	}
	*link = a ? a : b;
	return top;
}

static bool is_sooner(const struct sets_member *a, const struct sets_member *b)
{
	if (a->turn != b->turn)
		return a->turn < b->turn;
	if (a->rank != b->rank)
		return a->rank > b->rank;
	return a->cached != b->cached ? a->cached : a->position < b->position;
}

void sets_queue_push(struct sets_queue *queue, struct sets_member *member)
{
	member->left = member->right = NULL;
	queue->top = merge(queue->top, member, is_sooner);
	queue->count++;
}

struct sets_member *sets_queue_pop(struct sets_queue *queue)
{
	struct sets_member *member = queue->top;

	if (member) {
		queue->top = merge(member->left, member->right, is_sooner);
		queue->count--;
	}
	return member;
}

void sets_queue_free(struct sets_queue *queue)
{
	while (queue->top)
		sets_release(sets_queue_pop(queue));
}

static bool collates_first(const struct sets_member *a, const struct sets_member *b)
{
	return a->position != b->position ? a->position < b->position
					  : strcoll(a->text, b->text) < 0;
}

void sets_batch_sort(struct sets_batch *batch)
{
	struct sets_member *top = NULL, *member;

	while ((member = sets_batch_take(batch))) {
		member->left = member->right = NULL;
		top = merge(top, member, collates_first);
	}
	while ((member = top)) {
		top = merge(member->left, member->right, collates_first);
		sets_batch_add(batch, member);
	}
}
