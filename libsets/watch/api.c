/*
 * <sets-watch.h>. It speaks lines, as any handler does, but offers to take reads and writes
 * straight from the program, by a lane with a thread of its own.
 */
#include "config.h"

#include "watch/lines.h"

#include "base/io.h"
#include "base/task.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LANE_NAP SETS_SECOND
#define BULK (32 << 10)

static const char *const number_keys[] = {"pid", "handle", "flags", "offset", "length", "whence"};
static const char *const text_keys[] = {"path", "command", "to", "call"};

struct sets_watch_request {
	unsigned op;
	int64_t numbers[SETS_COUNT(number_keys)];
	const char *texts[SETS_COUNT(text_keys)];
	void *bytes;
	enum sets_verdict verdict;
	int64_t result;
	bool standing;
	json_t *reply; /* NULL in a lane */
};

static struct {
	sets_watch_fn *handler;
	void *context;
	int out;
	pthread_mutex_t lock, writing;
	pthread_cond_t idle;
	size_t running;
	atomic_bool ended;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER,
	    .writing = PTHREAD_MUTEX_INITIALIZER,
	    .idle = PTHREAD_COND_INITIALIZER};

enum sets_watch_op sets_watch_op(const struct sets_watch_request *request)
{
	return request->op;
}

int64_t sets_watch_number(const struct sets_watch_request *request, enum sets_watch_number which)
{
	return which < SETS_COUNT(number_keys) ? request->numbers[which] : 0;
}

const char *sets_watch_text(const struct sets_watch_request *request, enum sets_watch_text which)
{
	return which < SETS_COUNT(text_keys) && request->texts[which] ? request->texts[which] : "";
}

void *sets_watch_bytes(struct sets_watch_request *request)
{
	return request->bytes;
}

void sets_watch_deny(struct sets_watch_request *request, int error)
{
	request->verdict = SETS_DENY;
	request->result = error > 0 ? error : EACCES;
}

void sets_watch_answer(struct sets_watch_request *request, int64_t result)
{
	request->verdict = SETS_ANSWER;
	request->result = result;
}

void sets_watch_supply(struct sets_watch_request *request, const void *bytes, size_t length)
{
	sets_watch_answer(request, (int64_t)length);
	if (request->op == SETS_WATCH_OPEN)
		sets_lines_put_data(request->reply, bytes, length, false);
	else
		request->result = -1;
}

static const char *type_name(mode_t mode)
{
	return S_ISDIR(mode) ? "directory" : "file";
}

void sets_watch_describe(struct sets_watch_request *request, mode_t mode, int64_t size,
			 int64_t mtime)
{
	sets_watch_answer(request, size);
	json_object_update_new(request->reply,
			       json_pack("{s:s,s:i,s:I}", "type", type_name(mode), "mode",
					 (int)(mode & ACCESSPERMS), "mtime", (json_int_t)mtime));
}

void sets_watch_entry(struct sets_watch_request *request, const char *name, mode_t type)
{
	json_t *entry = json_pack("{s:s}", "type", type_name(type));

	sets_watch_answer(request, 0);
	sets_lines_put_text(entry, "name", name);
	if (!json_object_get(request->reply, "entries"))
		json_object_set_new(request->reply, "entries", json_array());
	json_array_append_new(json_object_get(request->reply, "entries"), entry);
}

void sets_watch_stand(struct sets_watch_request *request)
{
	request->standing = true;
}

static int say(json_t *object)
{
	struct sets_buf line = {0};

	sets_lines_add(&line, object);
	pthread_mutex_lock(&server.writing);
	int result = line.failed ? -1 : sets_write_all(server.out, line.data, line.length);
	pthread_mutex_unlock(&server.writing);
	sets_buf_free(&line);
	return result;
}

/*
 * The asker only waits while we work, and bytes pass far quicker through one processor's cache than
 * between two. So this thread moves to the asker's, but is not bound there.
 */
static void join_asker(int processor)
{
	cpu_set_t allowed, only;

	if (processor < 0 || processor == sched_getcpu() ||
	    sched_getaffinity(0, sizeof(allowed), &allowed) || !CPU_ISSET(processor, &allowed))
		return;
	CPU_ZERO(&only);
	CPU_SET(processor, &only);
	sched_setaffinity(0, sizeof(only), &only);
	sched_setaffinity(0, sizeof(allowed), &allowed);
}

static void serve_turn(struct sets_card *card, int64_t handle)
{
	struct sets_lane *lane = &card->lane;
	struct sets_watch_request request = {
		.op = lane->op,
		.numbers = {lane->pid, handle, card->flags, lane->offset, lane->number},
		.texts = {card->path, lane->command},
		.bytes = lane->bytes};

	/* The last verdict is the best guess at this one. */
	if (lane->number >= BULK && lane->verdict == SETS_ANSWER)
		join_asker(lane->processor);
	server.handler(&request, server.context);
	if (request.standing && request.verdict != SETS_ANSWER) {
		lane->ops &= ~request.op;
		sets_card_stand(card, request.op, request.verdict ? (int)request.result : 0);
	}
	lane->verdict = request.verdict;
	lane->number = request.result;
}

/* A long sleep is only so as to notice the end of a watch that was killed. */
static void serve_lane(const json_t *offer)
{
	const char *path = json_string_value(json_object_get(offer, "card"));
	int64_t handle = json_integer_value(json_object_get(offer, "handle"));
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	struct stat st;
	bool right = fd >= 0 && !fstat(fd, &st) && st.st_size == sizeof(struct sets_card) &&
		     (json_int_t)st.st_ino == json_integer_value(json_object_get(offer, "inode"));
	struct sets_card *card =
		right ? mmap(NULL, sizeof(*card), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
		      : MAP_FAILED;

	if (fd >= 0)
		close(fd);
	if (card == MAP_FAILED)
		return;
	struct sets_lane *lane = &card->lane;
	lane->ops = card->asked & ~card->seen & (SETS_WATCH_READ | SETS_WATCH_WRITE);
	for (unsigned turn = 0; !card->ended && !server.ended;) {
		if (lane->asked.count == turn) {
			sets_signal_sleep(&lane->asked, turn, LANE_NAP);
		} else if (!card->ended) {
			serve_turn(card, handle);
			sets_signal_raise(&lane->answered, ++turn);
			sets_signal_spin(&lane->asked, turn);
		}
	}
	munmap(card, sizeof(*card));
}

static void complete(struct sets_watch_request *request)
{
	static const char *const verdicts[] = {"allow", "deny", "answer"};
	const char *key = request->verdict == SETS_DENY	    ? "errno"
			  : request->op == SETS_WATCH_LSEEK ? "offset"
			  : request->op == SETS_WATCH_WRITE ? "length"
							    : "size";

	json_object_set_new(request->reply, "verdict", json_string(verdicts[request->verdict]));
	if (request->verdict != SETS_ALLOW)
		json_object_set_new(request->reply, key, json_integer(request->result));
	if (request->standing && request->verdict != SETS_ANSWER)
		json_object_set_new(request->reply, "standing", json_true());
	if (request->verdict == SETS_ANSWER && request->op == SETS_WATCH_READ &&
	    (uint64_t)request->result <= (uint64_t)request->numbers[SETS_WATCH_LENGTH])
		sets_lines_put_data(request->reply, request->bytes, (size_t)request->result, false);
}

static void serve_request(const json_t *asked, unsigned op)
{
	struct sets_buf texts[SETS_COUNT(text_keys)] = {0}, bytes = {0};
	struct sets_watch_request request = {
		.op = op, .reply = json_pack("{s:O}", "id", json_object_get(asked, "id"))};

	for (size_t i = 0; i < SETS_COUNT(number_keys); i++)
		request.numbers[i] = json_integer_value(json_object_get(asked, number_keys[i]));
	for (size_t i = 0; i < SETS_COUNT(text_keys); i++)
		if (sets_lines_get(asked, text_keys[i], &texts[i]) > 0)
			request.texts[i] = texts[i].data;
	if (op == SETS_WATCH_READ)
		sets_buf_room(&bytes, (size_t)request.numbers[SETS_WATCH_LENGTH] + 1);
	else
		sets_lines_get(asked, "data", &bytes);
	request.bytes = bytes.data;
	if (bytes.failed)
		sets_watch_deny(&request, ENOMEM);
	else
		server.handler(&request, server.context);
	complete(&request);
	say(request.reply);
	for (size_t i = 0; i < SETS_COUNT(text_keys); i++)
		sets_buf_free(&texts[i]);
	sets_buf_free(&bytes);
}

static void count_running(int more)
{
	pthread_mutex_lock(&server.lock);
	server.running += (size_t)more;
	if (!server.running)
		pthread_cond_signal(&server.idle);
	pthread_mutex_unlock(&server.lock);
}

static void serve_line(void *asked)
{
	const json_t *name = json_object_get(asked, "op");
	unsigned op = sets_lines_op(json_string_value(name), json_string_length(name));

	if (op)
		serve_request(asked, op);
	else
		serve_lane(asked);
	json_decref(asked);
	count_running(-1);
}

/* Whatever else the handler reads or prints must not get into the conversation. */
static int take_streams(struct sets_lines *lines)
{
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

	lines->fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	server.out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	bool taken = null >= 0 && lines->fd >= 0 && server.out >= 0 &&
		     dup2(null, STDIN_FILENO) >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
	if (null >= 0)
		close(null);
	return taken ? 0 : -1;
}

int sets_watch_serve(unsigned ops, sets_watch_fn *handler, void *context)
{
	struct sets_lines lines = {0};

	errno = EINVAL;
	if (!handler || server.handler || (ops & ~SETS_WATCH_ALL) || take_streams(&lines))
		return -1;
	server.handler = handler;
	server.context = context;
	json_t *names = json_array();
	for (unsigned op = 1; op <= ops; op <<= 1)
		if (ops & op)
			json_array_append_new(names, json_string(sets_lines_op_name(op)));
	if (say(json_pack("{s:i,s:o,s:I}", "version", SETS_LINES_VERSION, "ops", names, "x-lanes",
			  (json_int_t)sizeof(struct sets_card))))
		return -1;

	for (const char *line; (line = sets_lines_next(&lines, 0));) {
		json_t *asked = json_loads(line, 0, NULL);

		count_running(1);
		/* With no thread to spare, a lane is not opened, and a request is served in turn.
		 */
		if (sets_task_start(serve_line, asked)) {
			json_object_del(asked, "card");
			serve_line(asked);
		}
	}
	int error = errno;
	server.ended = true;
	pthread_mutex_lock(&server.lock);
	while (server.running)
		pthread_cond_wait(&server.idle, &server.lock);
	pthread_mutex_unlock(&server.lock);
	sets_buf_free(&lines.buf);
	close(lines.fd);
	close(server.out);
	errno = error;
	return error == EPIPE ? 0 : -1;
}
