/*
 * Writing a file as objects. They go into a spool, and a thread commits it to the store, reading as
 * far as the spool has no gaps and waiting there for more.
 */
#include "config.h"

#include "set/object.h"

#include "base/io.h"
#include "base/task.h"
#include "codec/cache.h"
#include "name/cue.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* An object that came before its turn. That of a matrix is in the spool already. */
struct early {
	char key[24];
	size_t length;
	char bytes[];
};

struct sets_writer {
	struct sets_file content;
	struct sets_set *set;
	struct sets_member *target;
	struct sets_structure structure;
	int spool;
	char *matrix; /* the spool, mapped */
	size_t matrix_size;
	pthread_t thread;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct sets_map early;
	int64_t next;  /* the first object that has not been put */
	int64_t whole; /* bytes of the spool before its first gap */
	bool started, closed;
	struct sets_call failure;
};

static int fail(struct sets_writer *self, int error, const char *cause)
{
	if (!self->failure.error && cause)
		sets_fail(&self->failure, error, "%s", cause);
	else if (!self->failure.error)
		sets_fail_errno(&self->failure, error);
	pthread_cond_broadcast(&self->changed);
	return -1;
}

static ssize_t read_spool(struct sets_file *file, struct sets_call *call, void *bytes,
			  size_t length, int64_t offset)
{
	struct sets_writer *self = (struct sets_writer *)file;
	int result = 0;

	pthread_mutex_lock(&self->lock);
	while (!result && offset >= self->whole && !self->closed && !self->failure.error)
		result = sets_call_wait(call, &self->changed, &self->lock);
	if (self->failure.error)
		result = sets_fail_as(call, &self->failure);
	size_t left = offset < self->whole ? (size_t)(self->whole - offset) : 0;
	pthread_mutex_unlock(&self->lock);
	if (result)
		return -1;
	ssize_t got = sets_pread_all(self->spool, bytes, length < left ? length : left, offset);
	return got < 0 ? sets_fail_errno(call, errno) : got;
}

static int ask_commit(struct sets_store *store, struct sets_call *call, const char *address,
		      void *content)
{
	struct sets_change change = sets_change_of(content);
	struct sets_stat st;

	return sets_store_commit(store, call, address, &change, &st);
}

static void *commit(void *arg)
{
	struct sets_writer *self = arg;
	struct sets_call call = self->set->call;

	if (sets_member_ask(self->target, &call, ask_commit, &self->content)) {
		pthread_mutex_lock(&self->lock);
		fail(self, call.error, call.cause);
		pthread_mutex_unlock(&self->lock);
	}
	return NULL;
}

static void place(struct sets_writer *self, int64_t index, const char *bytes)
{
	const struct sets_structure *matrix = &self->structure;
	struct sets_object at = sets_object_place(matrix, index);
	size_t length = (size_t)(at.columns * matrix->bytes);

	for (int64_t row = at.row; row < at.row + at.rows; row++, bytes += length)
		memcpy(self->matrix + (row * matrix->columns + at.column) * matrix->bytes, bytes,
		       length);
}

/* Count the next object in. */
static int extend(struct sets_writer *self, const char *bytes, size_t length)
{
	const struct sets_structure *matrix = &self->structure;

	if (self->matrix) {
		struct sets_object at = sets_object_place(matrix, self->next);

		if (at.column + at.columns == matrix->columns)
			self->whole = (at.row + at.rows) * matrix->columns * matrix->bytes;
	} else if (sets_write_all(self->spool, bytes, length)) {
		return fail(self, errno, NULL);
	} else {
		self->whole += (int64_t)length;
	}
	self->next++;
	return 0;
}

static int set_aside(struct sets_writer *self, const char *key, const char *bytes, size_t length)
{
	struct early *early = malloc(sizeof(*early) + length);

	if (early) {
		snprintf(early->key, sizeof(early->key), "%s", key);
		early->length = length;
		memcpy(early->bytes, bytes, length);
	}
	if (early && !sets_map_put(&self->early, early->key, early))
		return 0;
	free(early);
	return fail(self, ENOMEM, NULL);
}

static int put(struct sets_writer *self, int64_t index, const char *bytes, size_t length)
{
	char key[sizeof(((struct early *)NULL)->key)];

	snprintf(key, sizeof(key), "%" PRId64, index);
	if (index < 0 || (self->matrix && index >= sets_object_count(&self->structure)))
		return fail(self, EINVAL, "it has no object of that index");
	if (index < self->next || sets_map_get(&self->early, key))
		return fail(self, EINVAL, "an object was put twice");
	if (self->matrix && length != sets_object_place(&self->structure, index).length)
		return fail(self, EINVAL, "an object has the wrong length");
	if (self->matrix)
		place(self, index, bytes);
	if (index > self->next)
		return set_aside(self, key, bytes, self->matrix ? 0 : length);

	int result = extend(self, bytes, length);
	while (!result && self->early.count) {
		snprintf(key, sizeof(key), "%" PRId64, self->next);

		struct early *early = sets_map_remove(&self->early, key);
		if (!early)
			break;
		result = extend(self, early->bytes, early->length);
		free(early);
	}
	return result;
}

static int report(const struct sets_writer *self, struct sets_error *error)
{
	return self->failure.error ? sets_error_set(error, self->failure.error,
						    sets_name(self->target), self->failure.cause)
				   : 0;
}

int sets_writer_put(struct sets_writer *self, int64_t index, const void *bytes, size_t length,
		    struct sets_error *error)
{
	pthread_mutex_lock(&self->lock);
	/* Not before there is something to send, which a server would tire of waiting for. */
	if (!self->failure.error && !put(self, index, bytes, length) && !self->started &&
	    self->whole)
		self->started = !sets_thread_start(&self->thread, commit, self);
	pthread_cond_broadcast(&self->changed);
	int result = report(self, error);
	pthread_mutex_unlock(&self->lock);
	return result;
}

/* What may be going into a vault must not touch a disk. */
static bool may_be_secret(const struct sets_member *target)
{
	struct sets_name name;
	struct stat st;

	if (strstr(target->text, sets_cues[SETS_CUE_VAULT].name))
		return true;
	if (sets_name_parse(target->text, &name) || name.host.length)
		return false;

	/* Any other way into one is a link, which the kernel finds to lead nowhere. */
	char *path = strndup(name.path.at, name.path.length);
	bool dangles = !path;
	for (char *slash = path ? strchr(path, '\0') : NULL; slash && !dangles;
	     slash = strrchr(path, '/')) {
		*slash = '\0';
		dangles = !lstat(path, &st) && stat(path, &st);
	}
	free(path);
	return dangles || (name.spelling == SETS_SPELT_URL && strchr(target->text, '%'));
}

static int make_spool(struct sets_writer *self, struct sets_call *call)
{
	const struct sets_structure *matrix = &self->structure;

	self->spool = may_be_secret(self->target) ? -1 : sets_cache_scratch();
	if (self->spool < 0)
		self->spool = memfd_create("sets", MFD_CLOEXEC);
	if (self->spool < 0)
		return sets_fail_errno(call, errno);
	if (matrix->type != SETS_STRUCTURE_MATRIX)
		return 0;

	/* With its blocks in hand, a full disk cannot fault a write to the mapping. */
	self->matrix_size = (size_t)(matrix->rows * matrix->columns * matrix->bytes);
	int error = posix_fallocate(self->spool, 0, (off_t)self->matrix_size);
	if (error)
		return sets_fail_errno(call, error);
	char *map =
		mmap(NULL, self->matrix_size, PROT_READ | PROT_WRITE, MAP_SHARED, self->spool, 0);
	if (map == MAP_FAILED)
		return sets_fail_errno(call, errno);
	self->matrix = map;
	return 0;
}

static void destroy(struct sets_writer *self)
{
	if (self->matrix)
		munmap(self->matrix, self->matrix_size);
	if (self->spool >= 0)
		close(self->spool);
	sets_map_free(&self->early, free);
	sets_release(self->target);
	sets_close(self->set);
	free(self);
}

struct sets_writer *sets_writer_open(const char *name, const char *structure,
				     const struct sets_options *options, struct sets_error *error)
{
	static const struct sets_file_ops ops = {.read = read_spool};
	struct sets_writer *self = malloc(sizeof(*self));
	struct sets_options own = options ? *options : (struct sets_options){0};
	struct sets_call call;

	if (!self) {
		sets_error_set(error, ENOMEM, NULL, NULL);
		return NULL;
	}
	own.queued = false;
	*self = (struct sets_writer){.content.ops = &ops,
				     .set = sets_open_list(NULL, 0, &own, NULL),
				     .spool = -1,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .changed = PTHREAD_COND_INITIALIZER};
	sets_stat_init(&self->content.stat, S_IFREG);
	sets_call_init(&call);
	if (self->set)
		self->target = sets_member_new(self->set, sets_route_of(self->set, name), name);
	if (!self->target)
		sets_fail_errno(&call, ENOMEM);
	else if (!sets_object_structure(&call, name, structure, &self->structure) &&
		 !make_spool(self, &call))
		return self;
	sets_error_set(error, call.error, name, call.cause);
	destroy(self);
	return NULL;
}

int sets_writer_close(struct sets_writer *self, bool keep, struct sets_error *error)
{
	pthread_mutex_lock(&self->lock);
	if (!keep)
		fail(self, ECANCELED, NULL);
	if (self->early.count || (self->matrix && self->next < sets_object_count(&self->structure)))
		fail(self, EINVAL, "not written, since some objects were never put");
	self->closed = true;
	pthread_cond_broadcast(&self->changed);
	pthread_mutex_unlock(&self->lock);
	if (self->started)
		pthread_join(self->thread, NULL);
	else if (!self->failure.error)
		commit(self);

	int result = keep ? report(self, error) : 0;
	destroy(self);
	return result;
}
