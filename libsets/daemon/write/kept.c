/* The writes that could not be stored: keeping them, trying them again, and giving them up. */
#include "config.h"

#include "daemon/write/kept.h"

#include "base/settings.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* So that two requests do not both deliver one write. */
static pthread_mutex_t settling = PTHREAD_MUTEX_INITIALIZER;

static int open_dir(struct sets_call *call, bool create)
{
	char path[PATH_MAX];

	if (create && sets_private_dir(call, SETS_DIR_STATE, path))
		return -1;
	int dir = -1;
	if (!sets_dir_path(NULL, SETS_DIR_STATE, SETS_KEPT_DIR, path, sizeof(path)) &&
	    (!create || !mkdir(path, S_IRWXU) || errno == EEXIST))
		dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? sets_fail_errno(call, errno) : dir;
}

static bool is_id(const char *text)
{
	return *text && !text[strspn(text, "0123456789")];
}

/* Ids are times, in milliseconds, so that they are never used twice and sort oldest first. */
static void make_id(char id[SETS_KEPT_ID])
{
	static int64_t last;

	sets_copies_lock();
	last = sets_wall() / SETS_MS > last ? sets_wall() / SETS_MS : last + 1;
	snprintf(id, SETS_KEPT_ID, "%" PRId64, last);
	sets_copies_unlock();
}

static int save(struct sets_call *call, const struct sets_record *record, bool secret,
		const char *id)
{
	char temporary[SETS_KEPT_ID + 8];
	int dir = open_dir(call, true);

	if (dir < 0)
		return -1;
	snprintf(temporary, sizeof(temporary), ".%s.new", id);
	int fd = openat(dir, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
	int result =
		fd < 0 ? sets_fail_errno(call, errno) : sets_record_write(fd, call, record, secret);
	if (!result && (fsync(fd) || renameat(dir, temporary, dir, id) || fsync(dir)))
		result = sets_fail_errno(call, errno);
	if (fd >= 0) {
		unlinkat(dir, temporary, 0);
		close(fd);
	}
	close(dir);
	return result;
}

int sets_kept_add(struct sets_copy *copy, struct sets_call *call, const struct sets_call *failed,
		  char id[SETS_KEPT_ID])
{
	const struct sets_place *place = sets_copy_place(copy);
	struct sets_revision revision;
	int result = sets_revision_make(&revision, call, copy, true);
	int64_t size = revision.file.stat.size;

	if (result || (copy->exists && !revision.changed.count && size == copy->stored.size)) {
		sets_file_close(&revision.file);
		return result;
	}
	struct sets_record part = {.name = place->name,
				   .cause = failed->cause,
				   .change = sets_revision_change(&revision),
				   .appends = sets_revision_appends(&revision)};
	struct sets_record whole = part;
	part.change.patch = !sets_revision_replaces(&revision);
	part.change.mtime = whole.change.mtime = revision.file.stat.mtime;
	whole.change.patch = false;
	whole.change.extents = &(struct sets_extent){0, size};
	whole.change.extent_count = size > 0;

	/* All of the writer's version is worth more than its changes, if it can be had cheaply. */
	bool cheap = !copy->absent.count || (failed->error == ESTALE && copy->base);
	make_id(id);
	if (part.appends || !cheap || save(call, &whole, place->store->secret, id))
		result = save(call, &part, place->store->secret, id);
	sets_file_close(&revision.file);
	return result;
}

static int deliver(struct sets_record *record, struct sets_call *call, enum sets_settlement how,
		   const char *to)
{
	struct sets_place places[2] = {0};
	struct sets_change change = record->change;
	const struct sets_place *target = &places[how == SETS_SETTLE_SAVE];
	struct sets_stat st;
	int result = 0;

	if (how != SETS_SETTLE_SAVE || change.patch)
		result = sets_space_find(sets_daemon_space(), call, record->name, true, &places[0]);
	if (!result && how == SETS_SETTLE_SAVE)
		result = sets_space_find(sets_daemon_space(), call, to, true, &places[1]);
	if (!result && how == SETS_SETTLE_RETRY && change.base) {
		result = sets_store_stat(target->store, call, target->path, 0, &st);
		if (result ? call->error == ENOENT : !sets_version_agrees(st.version, change.base))
			result = sets_fail_errno(call, ESTALE);
	}
	if (how != SETS_SETTLE_RETRY) {
		change.base = NULL;
		change.exclusive = how == SETS_SETTLE_SAVE;
	}
	bool appends = record->appends && how == SETS_SETTLE_FORCE;
	if (!result)
		result = change.patch || appends ? sets_patch_apply(call, &change, record->appends,
								    places, target, &st)
						 : sets_store_commit(target->store, call,
								     target->path, &change, &st);
	if (result && how == SETS_SETTLE_RETRY && (call->error == ESTALE || call->error == EEXIST))
		sets_fail(call, ESTALE, "it has been changed by someone else");
	for (int i = 0; i < 2; i++)
		if (places[i].store)
			sets_place_free(&places[i]);
	return result;
}

static struct sets_record *open_record(int dir, struct sets_call *call, const char *id)
{
	int fd = openat(dir, id, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		return sets_record_open(fd, call);
	sets_fail_errno(call, errno);
	return NULL;
}

static int forget(int dir, struct sets_call *call, const char *id)
{
	return unlinkat(dir, id, 0) || fsync(dir) ? sets_fail_errno(call, errno) : 0;
}

int sets_kept_settle(struct sets_call *call, const char *id, enum sets_settlement how,
		     const char *to)
{
	int dir = open_dir(call, false), result = -1;
	struct sets_record *record;

	pthread_mutex_lock(&settling);
	if (dir < 0 || !is_id(id) || faccessat(dir, id, F_OK, 0)) {
		sets_fail(call, ENOENT, "no such write is kept");
	} else if (how == SETS_SETTLE_DISCARD) {
		result = forget(dir, call, id);
	} else if ((record = open_record(dir, call, id))) {
		result = deliver(record, call, how, to) ? -1 : forget(dir, call, id);
		sets_file_close(&record->file);
	}
	pthread_mutex_unlock(&settling);
	if (dir >= 0)
		close(dir);
	return result;
}

static int visit(int dir, struct sets_call *call, const char *id, bool retry, sets_failure_fn *each,
		 void *arg)
{
	struct sets_record *record = open_record(dir, call, id);
	int result = 0;

	if (!record)
		return call->error == ENOENT ? 0 : each("a kept write", call->cause, id, arg);
	if (!retry ||
	    (sets_kept_settle(call, id, SETS_SETTLE_RETRY, NULL) && !faccessat(dir, id, F_OK, 0)))
		result = each(record->name, retry ? call->cause : record->cause, id, arg);
	sets_file_close(&record->file);
	return result;
}

int sets_kept_each(struct sets_call *call, bool retry, sets_failure_fn *each, void *arg)
{
	int dir = open_dir(call, false);
	struct dirent **entries = NULL;

	if (dir < 0)
		return call->error == ENOENT ? 0 : -1;
	int count = scandirat(dir, ".", &entries, NULL, versionsort);
	int result = count < 0 ? sets_fail_errno(call, errno) : 0;
	for (int i = 0; i < count; i++) {
		if (!result && is_id(entries[i]->d_name))
			result = visit(dir, call, entries[i]->d_name, retry, each, arg);
		free(entries[i]);
	}
	free(entries);
	close(dir);
	return result;
}
