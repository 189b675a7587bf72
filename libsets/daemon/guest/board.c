/*
 * Answering ahead. A program that stats or opens the files of a local layer's directory in the
 * order of its listing would spend most of its time in waiting for us. So the same request is made
 * for the next files, on every processor, and the answers are posted on the board (wire/board.h).
 *
 * Whatever might change an answer first withdraws them all.
 */
#include "config.h"

#include "daemon/guest/guest.h"

#include "base/io.h"
#include "base/task.h"
#include "daemon/write/copy.h"
#include "store/local.h"
#include "wire/board.h"
#include "wire/store.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define WALKS (SETS_SHEETS / 2)
#define WALK_LIFE (2 * SETS_SECOND)
#define GROWTH 8     /* answers to prepare for each entry of the run so far */
#define SKIPS_MAX 4  /* entries that a program may pass over and still be walking */
#define OPENS_MAX 64 /* each holds two descriptors */
#define OPEN_SIZE_MAX (256 << 10)
#define BATCH_TIME (5 * SETS_MS)
#define WIDTH_MAX 4
#define REPLY_MAX 256

/* A directory that was listed lately. It has a sheet for stats and one for opens. */
static struct walk {
	struct sets_given *dir;
	char *name;
	int64_t used;
	bool busy;
	struct cursor {
		pid_t pid;
		/* Entries: where its run began, the last it asked about, and the last answered. */
		size_t first, asked, ahead;
	} cursors[2];
} walks[WALKS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_board *board;
static int board_fd = -1;
static uint64_t serial, changes;
static unsigned changing;

struct batch {
	const struct sets_request *request;
	const struct sets_place *place; /* that it is about */
	sets_guest_fn *serve;
	int64_t end;
	size_t count;
	struct item {
		unsigned char *fields; /* of the request */
		size_t entry, length, reply_length;
		int fd;
		unsigned char reply[REPLY_MAX];
	} items[SETS_ANSWERS_MAX];
};

/* Sheets. These need the lock. */

static bool make_board(void)
{
	int fd = memfd_create("sets-board", MFD_CLOEXEC);
	void *memory =
		fd < 0 || ftruncate(fd, sizeof(*board))
			? MAP_FAILED
			: mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED) {
		if (fd >= 0)
			close(fd);
		return false;
	}
	board = memory;
	board_fd = fd;
	board->format = SETS_BOARD_FORMAT;
	board->daemon = getpid();
	/* A reader must not take a sheet for the one that an earlier daemon had in its place. */
	serial = (uint64_t)sets_now();
	return true;
}

static void withdraw(size_t index)
{
	if (!atomic_load(&board->sheets[index].serial))
		return;
	atomic_store(&board->sheets[index].serial, 0);
	for (size_t i = 0; i < board->sheets[index].count; i++)
		if (board->answers[index].each[i].fd >= 0)
			close(board->answers[index].each[i].fd);
}

static void withdraw_older(int64_t limit)
{
	for (size_t i = 0; board && i < SETS_SHEETS; i++)
		if (board->sheets[i].posted < limit)
			withdraw(i);
}

/* It takes the descriptors of the items that it posts. Returns how many those are. */
static uint32_t post(size_t index, struct batch *batch, struct cursor *cursor)
{
	struct sets_sheet *sheet = &board->sheets[index];
	struct sets_postings *answers = &board->answers[index];
	uint32_t count = 0, at = 0;

	withdraw_older(sets_now() - SETS_SHEET_LIFE);
	withdraw(index);
	for (struct item *item = batch->items; item < batch->items + batch->count; item++) {
		struct stat raw = {0};

		if (!item->reply_length ||
		    at + item->length + item->reply_length > SETS_SHEET_BYTES ||
		    (item->fd >= 0 && (fstat(item->fd, &raw) ||
				       sets_kind_of(raw.st_mode, raw.st_nlink) != SETS_KIND_COPY)))
			continue;
		answers->each[count++] =
			(struct sets_posting){.at = at,
					      .request = (uint16_t)item->length,
					      .reply = (uint16_t)item->reply_length,
					      .fd = item->fd,
					      .flags = item->fd < 0 ? 0 : fcntl(item->fd, F_GETFL),
					      .dev = raw.st_dev,
					      .ino = raw.st_ino};
		memcpy(mempcpy(answers->bytes + at, item->fields, item->length), item->reply,
		       item->reply_length);
		at += item->length + item->reply_length;
		item->fd = -1;
		cursor->ahead = item->entry;
	}
	sheet->pid = batch->request->pid;
	sheet->op = batch->request->in.op;
	sheet->count = count;
	sheet->posted = sets_now();
	atomic_store(&sheet->serial, ++serial);
	return count;
}

/* Changes */

bool sets_board_is_threatened(uint32_t op)
{
	return !(op >= SETS_OPS_GUEST && op < SETS_OPS_GUEST_CHANGES) &&
	       !(op >= SETS_OP_STAT && op <= SETS_OP_CLOSE);
}

void sets_board_begin_change(void)
{
	pthread_mutex_lock(&lock);
	changing++;
	changes++;
	withdraw_older(INT64_MAX);
	pthread_mutex_unlock(&lock);
}

void sets_board_end_change(void)
{
	pthread_mutex_lock(&lock);
	changing--;
	pthread_mutex_unlock(&lock);
}

/* Walks */

/* With the lock. Returns the directory, for the caller to release. */
static struct sets_given *end_walk(struct walk *walk)
{
	struct sets_given *dir = walk->dir;

	free(walk->name);
	*walk = (struct walk){0};
	return dir;
}

static struct walk *find_walk(const char *name, size_t length)
{
	for (struct walk *walk = walks; walk < walks + WALKS; walk++)
		if (walk->name && !strncmp(walk->name, name, length) && !walk->name[length])
			return walk;
	return NULL;
}

void sets_board_listed(const struct sets_aim *aim)
{
	size_t length = strlen(aim->place.name);
	struct sets_given *old = NULL;

	if (aim->place.store->remote || aim->place.store == sets_store_local())
		return;
	length -= aim->place.name[length - 1] == '/';
	pthread_mutex_lock(&lock);
	struct walk *walk = find_walk(aim->place.name, length), *oldest = walks;
	for (struct walk *other = walks; other < walks + WALKS; other++)
		oldest = other->used < oldest->used ? other : oldest;
	walk = walk ? walk : oldest;
	if (!walk->busy) {
		old = end_walk(walk);
		*walk = (struct walk){.dir = sets_given_hold(aim->given),
				      .name = strndup(aim->place.name, length),
				      .used = sets_now()};
	}
	pthread_mutex_unlock(&lock);
	sets_given_release(old);
}

void sets_board_sweep(bool all)
{
	int64_t limit = all ? INT64_MAX : sets_now() - WALK_LIFE;
	struct sets_given *ended[WALKS] = {0};
	bool idle = true;

	pthread_mutex_lock(&lock);
	withdraw_older(all ? INT64_MAX : sets_now() - SETS_SHEET_LIFE);
	for (size_t i = 0; i < WALKS; i++) {
		if (!walks[i].busy && walks[i].used < limit)
			ended[i] = end_walk(&walks[i]);
		idle = idle && !walks[i].dir;
	}
	/* The names of a vault's files are not left lying there. */
	if (board && idle)
		fallocate(board_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  offsetof(struct sets_board, answers), sizeof(board->answers));
	pthread_mutex_unlock(&lock);
	for (size_t i = 0; i < WALKS; i++)
		sets_given_release(ended[i]);
}

/* Batches */

/* Add the request that differs from the batch's own in the last component of its path. */
static void add_item(struct batch *batch, const struct sets_listing *listing, size_t entry,
		     const char *asked)
{
	struct sets_msg in = batch->request->in, out;
	const char *name = listing->entries[entry].name;
	char sibling[PATH_MAX];

	in.at = 0;
	int64_t dev = sets_msg_get(&in), ino = sets_msg_get(&in);
	const char *path = sets_msg_get_text(&in), *slash = strrchr(path, '/');
	size_t kept = slash ? (size_t)(slash + 1 - path) : 0, size = in.length + strlen(name);
	if (strcmp(path + kept, asked) || kept + strlen(name) >= sizeof(sibling))
		return;
	unsigned char *fields = malloc(size);
	if (!fields)
		return;
	stpcpy(mempcpy(sibling, path, kept), name);
	sets_msg_init(&out, 0, fields, size);
	sets_msg_put(&out, dev);
	sets_msg_put(&out, ino);
	sets_msg_put_text(&out, sibling);
	memcpy(fields + out.length, in.data + in.at, in.length - in.at);
	batch->items[batch->count++] = (struct item){.fields = fields,
						     .entry = entry,
						     .length = out.length + in.length - in.at,
						     .fd = -1};
}

static int is_named(const void *name, const void *entry)
{
	return strcmp(name, ((const struct sets_listed *)entry)->name);
}

/* Only what the listing shows to be cheap: the size of a compressed file may take reading it. */
static void plan(struct batch *batch, const struct sets_listing *listing, struct cursor *cursor,
		 const char *asked, bool opening)
{
	const struct sets_listed *entry =
		listing->count
			? bsearch(asked, listing->entries, listing->count, sizeof(*entry), is_named)
			: NULL;
	size_t at = entry ? (size_t)(entry - listing->entries) : 0;

	/* Every walker stats directories, which says nothing of whether it will stat the files. */
	if (!entry || entry->type == DT_DIR ||
	    (cursor->pid == batch->request->pid && at == cursor->asked))
		return;
	bool walking = cursor->pid == batch->request->pid && at > cursor->asked &&
		       at <= cursor->ahead + 1 + SKIPS_MAX;
	size_t first = walking ? cursor->first : at;
	size_t wanted = MIN(GROWTH * (at - first), opening ? OPENS_MAX : SETS_ANSWERS_MAX);
	*cursor = (struct cursor){batch->request->pid, first, at, at};
	for (size_t next = at + 1; next < listing->count && next <= at + wanted; next++) {
		entry = &listing->entries[next];
		/* While the program is in there, what follows would expire. */
		if (opening && entry->type == DT_DIR)
			break;
		if (!entry->partial && entry->type != DT_LNK &&
		    (!opening || (entry->type == DT_REG && entry->size <= OPEN_SIZE_MAX)))
			add_item(batch, listing, next, asked);
	}
}

/* A failure is not posted: the program meets it when it asks. */
static int answer_item(struct sets_call *call, size_t index, void *arg)
{
	struct batch *batch = arg;
	struct item *item = &batch->items[index];

	if (sets_now() > batch->end)
		return 0;
	struct sets_request request = {.call = *call,
				       .pid = batch->request->pid,
				       .connection = batch->request->connection};
	sets_msg_init(&request.in, batch->request->in.op, item->fields, item->length);
	request.in.length = item->length;
	sets_msg_init(&request.out, 0, item->reply, sizeof(item->reply));
	struct sets_aim aim = {.neighbour = batch->place};
	if (!batch->serve(&request, &aim) && !request.out.bad)
		item->reply_length = request.out.length;
	sets_aim_free(&aim);
	item->fd = request.out.fd;
	return 0;
}

/* Beside a link are other names than beside its target. */
static bool is_own_place(struct sets_call call, const struct sets_aim *aim)
{
	struct sets_place place;

	if (sets_space_find(sets_daemon_space(), &call, aim->name, false, &place))
		return false;
	bool same = !strcmp(place.name, aim->place.name);
	sets_place_free(&place);
	return same;
}

static void send_board(const struct sets_request *request)
{
	struct sets_request part = {
		.call = request->call, .in = request->in, .connection = request->connection};

	part.out.fd = sets_reopen(board_fd, O_RDONLY);
	if (part.out.fd >= 0)
		sets_request_part(&part);
}

/* The walk that a name is in, made busy; or NULL. A file that is being written changes unseen. */
static struct walk *join_walk(const char *name, const char *slash, uint64_t *era)
{
	pthread_mutex_lock(&lock);
	struct walk *walk = changing ? NULL : find_walk(name, (size_t)(slash - name));
	if (walk && (walk->busy || sets_copies_writing()))
		walk = NULL;
	if (walk) {
		walk->busy = true;
		walk->used = sets_now();
	}
	*era = changes;
	pthread_mutex_unlock(&lock);
	return walk;
}

void sets_board_answer_ahead(struct sets_request *request, const struct sets_aim *aim,
			     sets_guest_fn *serve)
{
	bool opening = request->in.op == SETS_OP_GUEST_OPEN, posted = false;
	struct sets_call quiet = request->call;
	uint64_t era;

	/* The members of an archive may have to be read in its own order. */
	if (aim->is_descriptor || !aim->place.store || !*aim->place.path ||
	    (opening && !aim->place.store->ops->commit))
		return;
	const char *slash = strrchr(aim->place.name, '/');
	struct walk *walk = slash ? join_walk(aim->place.name, slash, &era) : NULL;
	if (!walk)
		return;
	struct batch batch;
	batch.request = request;
	batch.place = &aim->place;
	batch.serve = serve;
	quiet.peer = NULL;
	batch.end = sets_now() + BATCH_TIME;
	batch.count = 0;
	pthread_mutex_lock(&walk->dir->lock);
	plan(&batch, &walk->dir->listing, &walk->cursors[opening], slash + 1, opening);
	pthread_mutex_unlock(&walk->dir->lock);
	if (batch.count && is_own_place(quiet, aim))
		sets_task_each(&quiet, batch.count, MIN(sets_processors(), WIDTH_MAX), answer_item,
			       &batch);

	pthread_mutex_lock(&lock);
	if (batch.count && era == changes && (board || make_board()))
		posted =
			post(2 * (size_t)(walk - walks) + opening, &batch, &walk->cursors[opening]);
	walk->busy = false;
	pthread_mutex_unlock(&lock);
	for (struct item *item = batch.items; item < batch.items + batch.count; item++) {
		if (item->fd >= 0)
			close(item->fd);
		free(item->fields);
	}
	if (posted)
		send_board(request);
}
