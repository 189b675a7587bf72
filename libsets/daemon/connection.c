/* One client: reading its requests, running their handlers, and sending the replies. */
#include "config.h"

#include "daemon/daemon.h"

#include "base/task.h"
#include "fetch/share.h"
#include "wire/control.h"
#include "wire/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define GUEST_MAX_AGE (10 * SETS_SECOND)
#define END_PATIENCE (5 * SETS_SECOND)

struct job {
	struct sets_request request;
	LIST_ENTRY(job) link;
	atomic_bool stop;
	_Alignas(16) unsigned char data[]; /* the payload, then the fields */
};

struct sets_connection {
	LIST_ENTRY(sets_connection) link;
	int socket;
	atomic_bool taken;
	struct sets_call asker;
	pid_t pid;
	struct sets_handles *handles;
	pthread_mutex_t sending;

	pthread_mutex_t lock;
	pthread_cond_t finished;
	LIST_HEAD(, job) jobs;
};

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, sets_connection) all = LIST_HEAD_INITIALIZER(all);
static size_t all_count;

static int send_reply(struct sets_request *request, uint32_t op)
{
	struct sets_connection *connection = request->connection;
	struct sets_msg *out = &request->out;

	out->op = op;
	out->id = request->in.id;
	pthread_mutex_lock(&connection->sending);
	int result = connection->taken
			     ? 0
			     : sets_wire_send(connection->socket, out, request->out_payload.data,
					      request->out_payload.length);
	pthread_mutex_unlock(&connection->sending);
	if (result)
		sets_fail_errno(&request->call, errno);
	if (out->fd >= 0)
		close(out->fd);
	sets_msg_init(out, 0, out->data, out->capacity);
	request->out_payload.length = 0;
	return result;
}

int sets_request_part(struct sets_request *request)
{
	if (request->out_payload.failed)
		return sets_fail_errno(&request->call, ENOMEM);
	return send_reply(request, SETS_OP_PART);
}

int sets_request_check(struct sets_request *request)
{
	return request->in.bad ? sets_fail(&request->call, EPROTO, "a malformed request") : 0;
}

int sets_request_take_socket(struct sets_request *request)
{
	pthread_mutex_lock(&all_lock);
	request->connection->taken = true;
	pthread_mutex_unlock(&all_lock);
	return request->connection->socket;
}

struct sets_handles *sets_connection_handles(struct sets_connection *connection)
{
	return connection->handles;
}

static int handle(const struct sets_handler *row, struct sets_request *request)
{
	if (!sets_board_is_threatened(row->op))
		return row->serve(request);
	sets_board_begin_change();
	int result = row->serve(request);
	sets_board_end_change();
	return result;
}

static int dispatch(struct sets_request *request)
{
	for (const struct sets_service *const *service = sets_services; *service; service++)
		for (const struct sets_handler *row = (*service)->handlers; row->serve; row++)
			if (row->op == request->in.op)
				return handle(row, request);
	return sets_fail(&request->call, ENOSYS,
			 "the running setsd, version " PACKAGE_VERSION
			 ", does not know request %u; 'sets stop' makes way for a newer one",
			 request->in.op);
}

static void answer(struct sets_request *request, int (*serve)(struct sets_request *request))
{
	unsigned char fields[SETS_FIELDS_MAX];

	sets_msg_init(&request->out, 0, fields, sizeof(fields));
	int result = serve(request);
	if (!result && request->out_payload.failed)
		result = sets_fail_errno(&request->call, ENOMEM);
	if (result || send_reply(request, SETS_OP_DONE)) {
		if (request->out.fd >= 0)
			close(request->out.fd);
		request->out_payload.length = 0;
		sets_msg_put_failure(&request->out, &request->call);
		if (send_reply(request, SETS_OP_FAIL))
			shutdown(request->connection->socket, SHUT_RDWR);
	}
	if (request->after)
		request->after(request->after_arg);
	request->out.data = NULL;
	sets_buf_free(&request->out_payload);
}

static void free_job(struct job *job)
{
	if (job && job->request.in.fd >= 0)
		close(job->request.in.fd);
	free(job);
}

static void finish_job(struct job *job)
{
	struct sets_connection *connection = job->request.connection;

	pthread_mutex_lock(&connection->lock);
	LIST_REMOVE(job, link);
	pthread_cond_signal(&connection->finished);
	pthread_mutex_unlock(&connection->lock);
	free_job(job);
}

static void run_job(void *job)
{
	answer(job, dispatch);
	finish_job(job);
}

/* For a request whose call has already failed. */
static int refuse(struct sets_request *request)
{
	(void)request;
	return -1;
}

static struct job *receive(struct sets_connection *connection)
{
	unsigned char fields[SETS_FIELDS_MAX];
	struct sets_msg msg;

	sets_msg_init(&msg, 0, fields, sizeof(fields));
	if (connection->taken || TEMP_FAILURE_RETRY(sets_wire_receive(connection->socket, &msg)))
		return NULL;
	struct job *job = malloc(sizeof(*job) + msg.payload + msg.length);
	if (!job) {
		if (msg.fd >= 0)
			close(msg.fd);
		return NULL;
	}
	*job = (struct job){.request = {.call = connection->asker,
					.in = msg,
					.payload = job->data,
					.pid = connection->pid,
					.connection = connection}};
	job->request.in.data = memcpy(job->data + msg.payload, fields, msg.length);
	job->request.in.capacity = msg.length;
	job->request.call.stop = &job->stop;
	job->request.call.fresh_after = sets_wall() - (connection->asker.guest ? GUEST_MAX_AGE : 0);
	if (!sets_wire_read(connection->socket, job->data, msg.payload))
		return job;
	free_job(job);
	return NULL;
}

static void cancel(struct sets_connection *connection, const uint32_t *id)
{
	struct job *job;

	pthread_mutex_lock(&connection->lock);
	LIST_FOREACH (job, &connection->jobs, link)
		if (!id || job->request.in.id == *id)
			atomic_store(&job->stop, true);
	while (!id && !LIST_EMPTY(&connection->jobs))
		pthread_cond_wait(&connection->finished, &connection->lock);
	pthread_mutex_unlock(&connection->lock);
}

static void start_job(struct sets_connection *connection, struct job *job)
{
	struct sets_request *request = &job->request;

	if (request->in.op == SETS_OP_CANCEL) {
		cancel(connection, &request->in.id);
		sets_handles_revoke(connection->handles, request->in.id);
		free_job(job);
		return;
	}
	pthread_mutex_lock(&connection->lock);
	LIST_INSERT_HEAD(&connection->jobs, job, link);
	pthread_mutex_unlock(&connection->lock);
	/* With no thread to spare, the client's next requests wait for this one. */
	if (!request->in.id || request->in.op == SETS_OP_STOP || sets_task_start(run_job, job)) {
		request->call.peer = &connection->socket;
		run_job(job);
	}
}

/* The asker's environment points into the HELLO's payload. */
static int read_hello(struct sets_connection *connection, struct job *hello)
{
	struct sets_request *request = &hello->request;
	int64_t version = sets_msg_get(&request->in);
	char *text = (char *)hello->data, *end = text + request->in.payload;
	size_t count = 0;

	if (request->in.op == SETS_OP_HELLO && version != SETS_WIRE_VERSION)
		return sets_fail(
			&request->call, EPROTO,
			"this program speaks protocol %lld, and the running setsd (process "
			"%d) speaks %d",
			(long long)version, getpid(), SETS_WIRE_VERSION);
	connection->asker.guest = sets_msg_get(&request->in) & SETS_HELLO_GUEST;
	connection->asker.cwd = sets_msg_get_text(&request->in);
	request->in.bad |= request->in.op != SETS_OP_HELLO || (end > text && end[-1]);
	if (sets_request_check(request))
		return -1;

	for (char *at = text; at < end; at += strlen(at) + 1)
		count++;
	char **env = calloc(count + 1, sizeof(*env));
	if (!env)
		return sets_fail_errno(&request->call, ENOMEM);
	for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
		env[i] = text;
	connection->asker.env = env;
	return 0;
}

static void end_connection(struct sets_connection *connection)
{
	sets_handles_free(connection->handles);
	pthread_mutex_lock(&all_lock);
	LIST_REMOVE(connection, link);
	all_count--;
	pthread_cond_signal(&all_changed);
	pthread_mutex_unlock(&all_lock);
	if (!connection->taken)
		close(connection->socket);
	free(connection);
}

void sets_connection_serve(struct sets_connection *connection)
{
	struct job *hello = receive(connection);

	if (hello && read_hello(connection, hello))
		answer(&hello->request, refuse);
	else if (hello)
		for (struct job *job; (job = receive(connection));)
			start_job(connection, job);
	if (!connection->taken)
		shutdown(connection->socket, SHUT_RDWR);
	cancel(connection, NULL);
	void *env = (void *)connection->asker.env;
	end_connection(connection);
	free(env);
	free_job(hello);
}

struct sets_connection *sets_connection_new(int socket)
{
	struct sets_connection *connection = calloc(1, sizeof(*connection));
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (!connection || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) ||
	    peer.uid != geteuid()) {
		free(connection);
		close(socket);
		return NULL;
	}
	connection->socket = socket;
	connection->asker.job = connection->pid = peer.pid;
	errno = 0;
	int nice = getpriority(PRIO_PROCESS, (id_t)peer.pid);
	connection->asker.tickets = sets_share_tickets(errno ? 0 : nice);
	connection->handles = sets_handles_new();
	pthread_mutex_init(&connection->sending, NULL);
	pthread_mutex_init(&connection->lock, NULL);
	pthread_cond_init(&connection->finished, NULL);
	pthread_mutex_lock(&all_lock);
	LIST_INSERT_HEAD(&all, connection, link);
	all_count++;
	pthread_mutex_unlock(&all_lock);
	if (connection->handles)
		return connection;
	end_connection(connection);
	return NULL;
}

size_t sets_connection_count(void)
{
	pthread_mutex_lock(&all_lock);
	size_t count = all_count;
	pthread_mutex_unlock(&all_lock);
	return count;
}

void sets_connections_end(void)
{
	struct sets_call patience = {.deadline = sets_now() + END_PATIENCE};
	struct sets_connection *connection;

	pthread_mutex_lock(&all_lock);
	LIST_FOREACH (connection, &all, link)
		if (!connection->taken)
			shutdown(connection->socket, SHUT_RDWR);
	while (all_count && !sets_call_wait(&patience, &all_changed, &all_lock))
		;
	pthread_mutex_unlock(&all_lock);
}
