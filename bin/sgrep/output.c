#include "config.h"

#include "sgrep/output.h"

#include "base/call.h"
#include "base/io.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define HELD_MAX ((size_t)1 << 20) /* by a member that has not ended */
#define QUEUED_MAX ((size_t)16 << 20)
#define QUEUE_LENGTH 4096
#define PATIENCE (100 * SETS_MS) /* text this old goes out at the next chance */
#define PIPE_SIZE (1 << 20)

struct destination sets_destination;

/* The text of a member that has ended. */
struct queued {
	char *text;
	size_t length;
	bool ready, has_group, owes_separator;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t moved;
	uint64_t turn, tickets;
	struct queued queue[QUEUE_LENGTH]; /* by ticket */
	size_t queued;
	atomic_bool stopped;

	const char *separator;
	bool had_group, eager, widened;
	char unwritten[OUTPUT_BATCH];
	size_t length;
	int64_t written_at;
} shared;

/* These few need the lock. */

static void write_out(const char *text, size_t length)
{
	if (!length)
		return;
	/* A wider pipe wakes its reader less often. */
	if (length >= OUTPUT_BATCH / 2 && S_ISFIFO(sets_destination.status.st_mode) &&
	    !shared.widened) {
		shared.widened = true;
		fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_SIZE);
	}
	sets_tool_hush();
	if (sets_write_all(STDOUT_FILENO, text, length)) {
		sets_tool.flush = NULL;
		sets_tool_die("write error: %s", strerror(errno));
	}
	shared.written_at = sets_now();
}

static void flush(void)
{
	write_out(shared.unwritten, shared.length);
	shared.length = 0;
}

static void put(const char *text, size_t length)
{
	if (length >= OUTPUT_BATCH / 2 || shared.length + length > OUTPUT_BATCH)
		flush();
	if (length >= OUTPUT_BATCH / 2) {
		write_out(text, length);
	} else if (length) {
		memcpy(shared.unwritten + shared.length, text, length);
		shared.length += length;
	}
}

static void put_piece(const struct queued *piece)
{
	if (piece->owes_separator && shared.had_group)
		put(shared.separator, strlen(shared.separator));
	shared.had_group |= piece->has_group;
	put(piece->text, piece->length);
}

static struct queued piece_of(const struct output *output)
{
	if (output->text.failed) {
		sets_tool.flush = NULL;
		sets_must(NULL);
	}
	return (struct queued){output->text.data, output->text.length, true, output->has_group,
			       output->owes_separator};
}

static void put_collected(struct output *output)
{
	struct queued piece = piece_of(output);

	put_piece(&piece);
	output->text.length = 0;
	output->owes_separator = false;
	output->held_since = 0;
}

static void take_ticket(struct output *output)
{
	if (!output->has_ticket)
		output->ticket = shared.tickets++;
	output->has_ticket = true;
}

static bool take_turn(struct output *output, bool wait)
{
	if (wait || shared.tickets == shared.turn)
		take_ticket(output);
	while (wait && shared.turn != output->ticket && !shared.stopped)
		pthread_cond_wait(&shared.moved, &shared.lock);
	output->has_turn = output->has_ticket && shared.turn == output->ticket && !shared.stopped;
	return output->has_turn;
}

static void pass_turn(void)
{
	for (struct queued *next; (next = &shared.queue[++shared.turn % QUEUE_LENGTH])->ready;) {
		put_piece(next);
		shared.queued -= next->length;
		free(next->text);
		*next = (struct queued){0};
	}
	pthread_cond_broadcast(&shared.moved);
}

void sets_output_open(const char *separator)
{
	struct destination *to = &sets_destination;
	struct stat null;

	pthread_mutex_init(&shared.lock, NULL);
	pthread_cond_init(&shared.moved, NULL);
	if (!fstat(STDOUT_FILENO, &to->status) && S_ISCHR(to->status.st_mode)) {
		to->null = !stat("/dev/null", &null) && null.st_rdev == to->status.st_rdev;
		to->terminal = !to->null && isatty(STDOUT_FILENO);
	}
	shared.separator = separator;
	shared.eager = to->terminal || sets_grep.line_buffered;
	shared.written_at = sets_now();
	sets_tool.flush = sets_output_flush;
}

void sets_output_flush(void)
{
	pthread_mutex_lock(&shared.lock);
	flush();
	pthread_mutex_unlock(&shared.lock);
}

void sets_output_begin(struct output *output, uint64_t position, bool remote)
{
	output->text.length = 0;
	*output = (struct output){.text = output->text,
				  .remote = remote,
				  .has_ticket = sets_tool.ordered,
				  .ticket = position};
}

void sets_output_end(struct output *output)
{
	struct queued piece = piece_of(output);

	if (!output->has_ticket && !piece.length && !piece.has_group)
		return;
	pthread_mutex_lock(&shared.lock);
	take_ticket(output);
	while (output->ticket != shared.turn && !shared.stopped &&
	       (output->ticket - shared.turn >= QUEUE_LENGTH || shared.queued > QUEUED_MAX))
		pthread_cond_wait(&shared.moved, &shared.lock);
	if (output->ticket == shared.turn) {
		put_piece(&piece);
		pass_turn();
		if (shared.length &&
		    (shared.eager || output->remote || sets_now() - shared.written_at > PATIENCE))
			flush();
	} else if (!shared.stopped) {
		piece.text = piece.length ? malloc(piece.length) : NULL;
		if (piece.text)
			memcpy(piece.text, output->text.data, piece.length);
		output->text.failed = piece.length && !piece.text;
		shared.queued += piece_of(output).length;
		shared.queue[output->ticket % QUEUE_LENGTH] = piece;
	}
	pthread_mutex_unlock(&shared.lock);
}

void sets_output_group(struct output *output, bool apart, bool shown)
{
	if (!shared.separator)
		return;
	if (shown && !output->has_group)
		output->owes_separator = true;
	else if (shown && apart)
		sets_buf_puts(&output->text, shared.separator);
	output->has_group = true;
}

static bool deliver(struct output *output, bool wait, bool now)
{
	pthread_mutex_lock(&shared.lock);
	if (take_turn(output, wait)) {
		put_collected(output);
		if (now)
			flush();
	} else if (shared.stopped) {
		output->text.length = 0;
	}
	pthread_mutex_unlock(&shared.lock);
	return output->has_turn;
}

void sets_output_pass(struct output *output)
{
	bool full = output->text.length >= HELD_MAX;

	if (full || output->has_turn)
		deliver(output, true, false);
}

void sets_output_pause(struct output *output, bool may_wait_long)
{
	if (!output->text.length && !may_wait_long && !(output->has_turn && output->remote))
		return;
	if (!output->text.length && !output->has_ticket) {
		sets_output_flush();
		return;
	}
	int64_t now = sets_now();

	if (!output->held_since)
		output->held_since = now;
	bool urgent = may_wait_long || now - output->held_since > PATIENCE ||
		      (output->remote ? output->has_ticket : shared.eager);

	if (urgent || (!output->remote && output->text.length >= OUTPUT_BATCH))
		deliver(output, false, urgent);
}

bool sets_output_sync(struct output *output)
{
	return (!output->has_ticket && !output->text.length) || deliver(output, true, true);
}

void sets_output_stop(void)
{
	pthread_mutex_lock(&shared.lock);
	shared.stopped = true;
	pthread_cond_broadcast(&shared.moved);
	pthread_mutex_unlock(&shared.lock);
}

bool sets_output_stopped(void)
{
	return shared.stopped;
}
