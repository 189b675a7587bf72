#include "config.h"

#include "store/ftp/session.h"

#include "base/value.h"
#include "store/ftp/line.h"
#include "store/rules.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sets_ftp_session {
	struct sets_ftp_session *next;
	CURL *handle;
	char error_text[CURL_ERROR_SIZE];

	/* Of the transfer that is running. */
	struct sets_call *call;
	struct sets_ftp_job *job;
	int64_t sent, active, moved;
	int outcome; /* of the callback that ended it, or 0 */
	char refusal[200];
};

static size_t take_reply(char *bytes, size_t size, size_t count, void *arg)
{
	struct sets_ftp_session *self = arg;
	char line[sizeof(self->refusal)], *text;

	if (!self->job)
		return size * count;
	self->active = sets_now();
	snprintf(line, sizeof(line), "%.*s", (int)(size * count), bytes);
	line[strcspn(line, "\r\n")] = '\0';
	long code = strtol(line, &text, 10);
	if (text != line + 3 || *text++ != ' ')
		return size * count;
	if (code >= 400) {
		self->job->code = code;
		memcpy(self->refusal, line, sizeof(line));
		sets_remote_make_printable(self->refusal);
	} else if (code == 213) {
		/* MDTM and SIZE share the code, but no file has a size of 14 digits. */
		struct sets_stat *st = &self->job->stat;
		int64_t time = sets_ftp_time(text);

		if (time != SETS_NO_TIME)
			st->mtime = time;
		else
			sets_parse_number(text, 0, INT64_MAX, &st->size);
		sets_rule_version(st);
	}
	return size * count;
}

static size_t take_data(char *bytes, size_t size, size_t count, void *arg)
{
	struct sets_ftp_session *self = arg;

	if (self->job && self->job->take)
		self->outcome = self->job->take(self->job, self->call, bytes, size * count);
	self->active = sets_now();
	return self->outcome ? 0 : size * count;
}

static size_t give_data(char *bytes, size_t size, size_t count, void *arg)
{
	struct sets_ftp_session *self = arg;
	ssize_t got =
		sets_file_read(self->job->content, self->call, bytes, size * count, self->sent);

	self->active = sets_now();
	if (got < 0) {
		self->outcome = -1;
		return CURL_READFUNC_ABORT;
	}
	self->sent += got;
	return (size_t)got;
}

static int check_progress(void *arg, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
			  curl_off_t sent)
{
	struct sets_ftp_session *self = arg;
	struct sets_call *call = self->call;

	(void)to_get, (void)to_send;
	if (!self->job || self->outcome)
		return !self->job;
	if (got + sent != self->moved)
		self->active = sets_now();
	self->moved = got + sent;
	self->outcome = call->timeout && sets_now() - self->active >= call->timeout
				? sets_fail(call, ETIMEDOUT, "the server sent nothing for %g s",
					    (double)call->timeout / SETS_SECOND)
				: sets_call_check(call);
	return self->outcome;
}

static void free_session(struct sets_ftp_session *self)
{
	/* Do not wait long for the answer to QUIT. */
	curl_easy_setopt(self->handle, CURLOPT_FTP_RESPONSE_TIMEOUT, 1L);
	curl_easy_cleanup(self->handle);
	free(self);
}

static struct sets_ftp_session *new_session(struct sets_ftp_pool *pool, struct sets_call *call,
					    const char *url)
{
	struct sets_ftp_session *self = calloc(1, sizeof(*self));
	CURL *handle = self ? sets_curl_new(call, url) : NULL;

	if (!handle || (*pool->address->user && !sets_curl_set_user(handle, pool->address->user))) {
		curl_easy_cleanup(handle);
		free(self);
		return NULL;
	}
	self->handle = handle;
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, self->error_text);
	curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_reply);
	curl_easy_setopt(handle, CURLOPT_HEADERDATA, self);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_data);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, self);
	curl_easy_setopt(handle, CURLOPT_READFUNCTION, give_data);
	curl_easy_setopt(handle, CURLOPT_READDATA, self);
	curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, check_progress);
	curl_easy_setopt(handle, CURLOPT_XFERINFODATA, self);
	curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(handle, CURLOPT_HTTPPROXYTUNNEL, 1L);
	curl_easy_setopt(handle, CURLOPT_MAXCONNECTS, 1L);
	return self;
}

static struct sets_ftp_session *take_idle(struct sets_ftp_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	struct sets_ftp_session *self = pool->idle;
	if (self)
		pool->idle = self->next;
	pthread_mutex_unlock(&pool->lock);
	return self;
}

/* One that has lost its connection must not be preferred to those that have theirs. */
static void give_back(struct sets_ftp_pool *pool, struct sets_ftp_session *self)
{
	curl_socket_t socket = CURL_SOCKET_BAD;

	self->job = NULL;
	curl_easy_getinfo(self->handle, CURLINFO_ACTIVESOCKET, &socket);
	if (socket == CURL_SOCKET_BAD) {
		free_session(self);
		return;
	}
	pthread_mutex_lock(&pool->lock);
	self->next = pool->idle;
	pool->idle = self;
	pthread_mutex_unlock(&pool->lock);
}

void sets_ftp_drain(struct sets_ftp_pool *pool)
{
	for (struct sets_ftp_session *self; (self = take_idle(pool));)
		free_session(self);
}

static char *make_url(const struct sets_address *address, const struct sets_ftp_job *job)
{
	struct sets_span path = {job->path, strlen(job->path)};
	struct sets_buf url = {0};

	/* A server may drop the blanks that begin a command's argument. */
	sets_buf_printf(&url, "ftp://%s/%s", address->host, *path.at == ' ' ? ".%2F" : "");
	char *room = sets_buf_room(&url, 3 * path.length + 1);
	if (room)
		url.length += (size_t)sets_escape(path, "/", room, 3 * path.length + 1);
	sets_buf_puts(&url, job->directory && path.length ? "/" : "");
	return sets_buf_take(&url);
}

static int fail(struct sets_ftp_session *self, struct sets_call *call, CURLcode result)
{
	long code = self->job->code, os_error = 0;

	if (code == 421 || (code == 530 && strcasestr(self->refusal, "maximum"))) {
		sets_fail(call, EAGAIN, "the server answered \"%s\"", self->refusal);
		call->transient = true;
		return -1;
	}
	if (result == CURLE_LOGIN_DENIED || code == 530)
		return sets_fail(
			call, EKEYREJECTED,
			"the server answered \"%s\"; put a login for this host in ~/.netrc, "
			"or correct it",
			self->refusal);
	curl_easy_getinfo(self->handle, CURLINFO_OS_ERRNO, &os_error);
	sets_curl_fail(call, result, self->error_text, os_error);
	if (!code || (call->error != EIO && call->error != ENOENT && call->error != EACCES &&
		      call->error != ENOSPC))
		return -1;
	sets_fail(call,
		  code == 452 || code == 552   ? ENOSPC
		  : code == 550 || code == 553 ? EACCES
		  : code / 10 == 50	       ? ENOTSUP
					       : EIO,
		  "the server answered \"%s\"", self->refusal);
	call->transient = code < 500 && code != 452;
	return -1;
}

static CURLcode perform(struct sets_ftp_session *self, const char *url, struct curl_slist *commands,
			bool secure)
{
	struct sets_ftp_job *job = self->job;
	CURL *handle = self->handle;

	sets_stat_init(&job->stat, S_IFREG);
	job->code = 0;
	self->sent = self->moved = self->outcome = 0;
	self->active = sets_now();
	*self->refusal = '\0';
	curl_easy_setopt(handle, CURLOPT_URL, url);
	curl_easy_setopt(handle, CURLOPT_USE_SSL,
			 (long)(secure ? CURLUSESSL_ALL : CURLUSESSL_NONE));
	/* An argument of LIST is a wildcard to some servers, and need not exist. */
	curl_easy_setopt(handle, CURLOPT_FTP_FILEMETHOD,
			 (long)(job->directory ? CURLFTPMETHOD_SINGLECWD : CURLFTPMETHOD_NOCWD));
	curl_easy_setopt(handle, CURLOPT_NOBODY, (long)(!job->take && !job->content));
	curl_easy_setopt(handle, CURLOPT_UPLOAD, (long)!!job->content);
	curl_easy_setopt(handle, CURLOPT_FILETIME, (long)!job->content);
	curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, job->list);
	curl_easy_setopt(handle, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)job->offset);
	curl_easy_setopt(handle, CURLOPT_POSTQUOTE, commands);
	curl_easy_setopt(handle, CURLOPT_FTP_RESPONSE_TIMEOUT,
			 (long)(self->call->timeout / SETS_SECOND + 1));
	return curl_easy_perform(handle);
}

static int run(struct sets_ftp_pool *pool, struct sets_ftp_session *self, const char *url,
	       struct curl_slist *commands)
{
	bool secure = pool->secure;
	CURLcode result = perform(self, url, commands, secure);

	if (result == CURLE_LOGIN_DENIED && !secure &&
	    (strstr(self->refusal, "TLS") || strstr(self->refusal, "SSL") ||
	     strcasestr(self->refusal, "encrypt"))) {
		pool->secure = true;
		result = perform(self, url, commands, true);
	}
	if (self->outcome)
		return self->outcome < 0 ? -1 : 0;
	return result ? fail(self, self->call, result) : 0;
}

int sets_ftp_run(struct sets_ftp_pool *pool, struct sets_call *call, struct sets_ftp_job *job)
{
	struct curl_slist *commands = NULL, *more;
	bool unfit = strpbrk(job->path, "\r\n");
	char *url = make_url(pool->address, job);
	bool failed = !url;

	for (size_t i = 0; i < SETS_COUNT(job->commands) && job->commands[i]; i++) {
		unfit |= !!strpbrk(job->commands[i], "\r\n");
		failed |= !(more = curl_slist_append(commands, job->commands[i]));
		commands = more ? more : commands;
	}
	struct sets_ftp_session *self = unfit || failed ? NULL : take_idle(pool);
	if (!self && !unfit && !failed)
		self = new_session(pool, call, url);
	int result = -1;
	if (self) {
		self->call = call;
		self->job = job;
		result = run(pool, self, url, commands);
		give_back(pool, self);
	} else if (unfit) {
		sets_fail(call, EINVAL, "FTP cannot carry a name with a line break");
	} else {
		sets_fail_errno(call, ENOMEM);
	}
	curl_slist_free_all(commands);
	free(url);
	return result;
}
