/*
 * The file is cut into pieces of one size, and each line belongs to the piece in which it ends.
 * Threads take pieces in order. Whoever finishes the one that is due reports it and any that have
 * been waiting, so no thread waits for its turn.
 */
#include "config.h"

#include "sgrep/split.h"

#include "base/task.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/text.h"

#define PIECE (3 * CLASSIC_READ) /* small enough to be searched while in a core's cache */
#define LOOK_BACK 1024		 /* for the start of a piece's first line, at first */
#define THREADS_MAX 16
#define PIECES_PER_THREAD 3

struct piece {
	struct block block;
	char fault[SETS_CAUSE_MAX];
	bool failed;
	bool last;
	struct piece *next_spare;
	const void *owner; /* the thread in whose cache it is */
};

struct split {
	struct sets_member *file;
	int64_t start;
	struct matcher *matcher;
	struct report *report;

	pthread_mutex_t lock;
	pthread_cond_t moved;
	size_t taken, reported, window;
	size_t end; /* no piece from this one on is needed */
	int64_t wanted;
	bool reporting;
	bool failed;
	struct piece *finished[THREADS_MAX * PIECES_PER_THREAD]; /* by index */
	struct piece *spare;
};

/* Load the lines that end from `from` on. False if the first starts more than `back` before. */
static bool load_from(struct split *split, struct piece *piece, int64_t from, int64_t to,
		      size_t back)
{
	struct block *block = &piece->block;
	size_t size = back + (size_t)(to - from);

	sets_block_start(block, from - (int64_t)back);
	ssize_t got = sets_pread(split->file, sets_block_room(block, size), size, block->offset);

	piece->failed = got < 0;
	piece->last = got < (ssize_t)size;
	if (got < (ssize_t)back)
		return true;
	sets_block_add(block, back);
	bool has_start = block->length || block->offset == split->start;

	sets_block_advance(block);
	sets_block_add(block, (size_t)got - back);
	if (piece->last)
		sets_block_finish(block);
	return has_start || !block->length;
}

static void load(struct split *split, struct piece *piece, size_t index)
{
	int64_t base = split->start - split->start % (int64_t)CLASSIC_READ;
	int64_t to = base + (int64_t)((index + 1) * PIECE);
	int64_t from = index ? to - (int64_t)PIECE : split->start;
	size_t most = (size_t)(from - split->start), back = LOOK_BACK;

	while (!load_from(split, piece, from, to, back < most ? back : most))
		back *= 2;
}

static struct piece *take_spare(struct split *split, const void *owner)
{
	struct piece **link = &split->spare;

	while (*link && (*link)->owner != owner && (*link)->next_spare)
		link = &(*link)->next_spare;
	struct piece *piece = *link;

	if (piece)
		*link = piece->next_spare;
	return piece;
}

static void put_spare(struct split *split, struct piece *piece)
{
	piece->next_spare = split->spare;
	split->spare = piece;
}

/* The lock is held, except while a piece is reported. */
static void report_due(struct split *split, struct searcher *searcher)
{
	struct report *report = split->report;
	struct piece *piece;

	while (!split->reporting && split->reported < split->end &&
	       (piece = split->finished[split->reported % split->window])) {
		split->finished[split->reported % split->window] = NULL;
		split->reporting = true;
		pthread_mutex_unlock(&split->lock);
		sets_report_block(report, &piece->block, searcher);
		sets_output_pause(report->output, false);
		pthread_mutex_lock(&split->lock);
		split->reporting = false;
		split->reported++;
		split->wanted = sets_report_wants(report);
		split->failed = piece->failed;
		if (report->done || sets_output_stopped())
			split->end = split->reported;
		put_spare(split, piece);
		pthread_cond_broadcast(&split->moved);
	}
}

static void *work(void *arg)
{
	struct split *split = arg;
	struct searcher *searcher = sets_searcher_new(split->matcher);

	pthread_mutex_lock(&split->lock);
	while (split->taken < split->end) {
		if (split->taken - split->reported == split->window) {
			pthread_cond_wait(&split->moved, &split->lock);
			continue;
		}
		size_t index = split->taken++;
		int64_t wanted = split->wanted;
		struct piece *piece = take_spare(split, searcher);

		pthread_mutex_unlock(&split->lock);
		piece = piece ? piece : sets_must(calloc(1, sizeof(*piece)));
		piece->owner = searcher;
		load(split, piece, index);
		sets_block_search(&piece->block, searcher, wanted);
		if (piece->block.fault) {
			*stpncpy(piece->fault, piece->block.fault, sizeof(piece->fault) - 1) = 0;
			piece->block.fault = piece->fault;
		}
		pthread_mutex_lock(&split->lock);
		if (piece->last && index < split->end)
			split->end = index + 1;
		split->finished[index % split->window] = piece;
		report_due(split, searcher);
	}
	pthread_mutex_unlock(&split->lock);
	sets_searcher_free(searcher);
	return NULL;
}

int sets_split(struct sets_member *file, int64_t offset, unsigned threads, struct matcher *matcher,
	       struct report *report)
{
	struct split split = {.file = file,
			      .start = offset,
			      .matcher = matcher,
			      .report = report,
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .moved = PTHREAD_COND_INITIALIZER,
			      .end = SIZE_MAX,
			      .wanted = sets_report_wants(report)};
	pthread_t helpers[THREADS_MAX];
	unsigned started = 0;

	threads = threads < THREADS_MAX ? threads : THREADS_MAX;
	split.window = threads * PIECES_PER_THREAD;
	while (started + 1 < threads && !sets_thread_start(&helpers[started], work, &split))
		started++;
	work(&split);
	while (started)
		pthread_join(helpers[--started], NULL);
	for (size_t i = 0; i < split.window; i++)
		if (split.finished[i])
			put_spare(&split, split.finished[i]);
	for (struct piece *piece; (piece = take_spare(&split, NULL)); free(piece))
		sets_block_free(&piece->block);
	return split.failed ? -1 : 0;
}
