/* Storing a working copy. */
#include "config.h"

#include "daemon/write/kept.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APPEND_TRIES 20

struct sets_call sets_copy_call(const struct sets_copy *copy)
{
	struct sets_call call = *copy->call;

	call.fresh_after = sets_wall();
	call.deadline = copy->patience ? sets_now() + copy->patience : 0;
	return call;
}

static void set_stored(struct sets_copy *copy, const struct sets_stat *st, int64_t size)
{
	bool existed = copy->exists;

	sets_copies_lock();
	if (st->ino != copy->stored.ino && !copy->adrift)
		sets_inode_moved(copy->ino, copy->stored.ino, st->ino);
	copy->stored = *st;
	copy->stored.size = size;
	copy->exists = true;
	sets_copies_unlock();
	if (!existed)
		sets_copy_publish(copy);
	sets_roster_update(copy);
}

/* Attributes */

static int stat_place(struct sets_copy *copy, struct sets_call *call, struct sets_stat *st)
{
	const struct sets_place *place = sets_copy_place(copy);

	return sets_store_stat(place->store, call, place->path, 0, st);
}

bool sets_copy_is_current(struct sets_copy *copy, struct sets_call *call)
{
	struct sets_stat st;

	return copy->named && copy->exists && !stat_place(copy, call, &st) &&
	       sets_version_agrees(st.version, copy->stored.version);
}

static void drop_base(struct sets_copy *copy)
{
	sets_file_close(copy->base);
	copy->base = NULL;
}

void sets_copy_restat(struct sets_copy *copy, struct sets_call *call)
{
	struct sets_stat st;

	if (!copy->named || stat_place(copy, call, &st))
		return;
	drop_base(copy);
	set_stored(copy, &st, copy->stored.size);
}

static int store_attributes(struct sets_copy *copy, struct sets_call *call,
			    const struct sets_attributes *attributes)
{
	const struct sets_place *place = sets_copy_place(copy);
	bool current = sets_copy_is_current(copy, call);

	if (sets_store_set_attributes(place->store, call, place->path, attributes))
		return -1;
	if (current)
		sets_copy_restat(copy, call);
	return 0;
}

static bool is_other(uint32_t id, uint32_t stored, uint32_t own)
{
	return id != SETS_NO_OWNER && id != (stored == SETS_NO_OWNER ? own : stored);
}

int sets_copy_set_attributes(struct sets_copy *copy, struct sets_call *call,
			     const struct sets_attributes *attributes)
{
	/* A commit carries a mode and a time, but only the store can say who may own a file. */
	bool owner = is_other(attributes->uid, copy->stored.uid, geteuid()) ||
		     is_other(attributes->gid, copy->stored.gid, getegid());
	bool mode = attributes->mode && attributes->mode != copy->mode;

	if (owner && sets_copy_commit(copy, call, SETS_COMMIT_PLAIN))
		return -1;
	if (copy->named && (owner || !copy->writing || (mode && copy->exists && !copy->stream)) &&
	    store_attributes(copy, call, attributes))
		return -1;
	sets_copies_lock();
	if (attributes->mode)
		copy->mode = S_IFREG | (attributes->mode & ALLPERMS);
	sets_copies_unlock();
	if (attributes->mtime != SETS_NO_TIME) {
		sets_copy_set_mtime(copy, attributes->mtime);
		copy->dated = copy->writing;
	}
	return 0;
}

/* Content */

/*
 * O_APPEND means the file's end, whoever else has changed it. From here on the copy's offsets are
 * not the file's, so later openers get a new copy.
 */
static int append_anyway(struct sets_copy *copy, struct sets_call *call,
			 const struct sets_change *change, struct sets_stat *st)
{
	const struct sets_place *place = sets_copy_place(copy);

	for (int tries = 1;; tries++) {
		call->fresh_after = sets_wall();
		if (!sets_patch_apply(call, change, true, place, place, st))
			break;
		if ((call->error != ESTALE && call->error != EEXIST) || tries == APPEND_TRIES)
			return -1;
	}
	copy->adrift = true;
	sets_copy_remove_name(copy, NULL);
	return 0;
}

static int deliver(struct sets_revision *revision, struct sets_call *call,
		   const struct sets_change *change, struct sets_stat *st)
{
	struct sets_copy *copy = revision->copy;
	const struct sets_place *place = sets_copy_place(copy);
	/* A server may have taken a commit that seemed to fail, and must not get its bytes twice.
	 */
	bool doubtful = place->store->remote && copy->sending != SETS_NO_SIZE;

	copy->sending = change->content->stat.size;
	sets_roster_update(copy);
	if (copy->adrift)
		sets_fail_errno(call, ESTALE);
	else if ((!sets_revision_needs_base(revision) || !sets_copy_need_base(copy, call)) &&
		 !sets_store_commit(place->store, call, place->path, change, st))
		return 0;
	if (call->error != ESTALE && call->error != EEXIST)
		return -1;
	if (sets_revision_appends(revision) && !copy->stranded && !doubtful)
		return append_anyway(copy, call, change, st);
	return sets_fail(call, ESTALE, "it was changed by someone else while it was open");
}

/* The revision is now the stored version. */
static int absorb(struct sets_revision *revision, struct sets_call *call,
		  const struct sets_stat *st)
{
	struct sets_copy *copy = revision->copy;
	int64_t size = revision->file.stat.size, end = sets_page_floor(size);

	drop_base(copy);
	copy->sending = SETS_NO_SIZE;
	set_stored(copy, st, size);
	free(copy->sums);
	copy->sums = revision->sums;
	copy->sum_count = revision->sum_count;
	revision->sums = NULL;
	if (!copy->sparse)
		return 0;
	int result = sets_copy_evict(copy, call, 0, end, false);
	sets_spill_free(copy->spill);
	copy->spill = NULL;
	return result ? -1 : sets_copy_sum(copy, call, end, size);
}

static int store(struct sets_revision *revision, struct sets_call *call, bool durable)
{
	struct sets_copy *copy = revision->copy;
	const struct sets_place *place = sets_copy_place(copy);
	struct sets_change change = sets_revision_change(revision);
	struct sets_attributes attributes = {change.mode, SETS_NO_OWNER, SETS_NO_OWNER,
					     change.mtime};
	int64_t size = revision->file.stat.size;
	struct sets_stat st;

	/* sync(2), which is how `sets sync` makes the rest durable, does not reach a server. */
	change.durable = durable || place->store->remote;
	if (copy->stream) {
		copy->sending = size;
		sets_roster_update(copy);
	}
	bool streamed = sets_stream_finish(copy, size, &st);
	bool changed = !copy->exists || revision->changed.count || size != copy->stored.size;
	if (changed && !streamed && deliver(revision, call, &change, &st))
		return -1;
	if (changed) {
		copy->durable = change.durable;
		if (absorb(revision, call, &st))
			return -1;
	}
	if (streamed && copy->mode == st.mode)
		attributes.mode = 0;
	if ((streamed || !changed) && copy->named &&
	    (attributes.mode || attributes.mtime != SETS_NO_TIME) &&
	    store_attributes(copy, call, &attributes))
		return -1;
	copy->mtime = revision->file.stat.mtime;
	copy->dated = false;

	/* What a store cannot record is not sent again. */
	sets_copies_lock();
	copy->mode = copy->stored.mode;
	sets_copies_unlock();
	return 0;
}

static void set_error(struct sets_copy *copy, const struct sets_call *failed)
{
	sets_copies_lock();
	copy->error = failed ? failed->error : 0;
	if (failed)
		memcpy(copy->cause, failed->cause, sizeof(copy->cause));
	sets_copies_unlock();
	copy->committed_at = sets_now();
}

int sets_copy_commit(struct sets_copy *copy, struct sets_call *call, enum sets_commit how)
{
	if (!sets_copy_is_bound(copy))
		return 0;
	if (copy->writing) {
		struct sets_call own = sets_copy_call(copy);
		struct sets_revision revision;
		if (how != SETS_COMMIT_LAST)
			sets_copy_make_sparse(copy);
		bool failed = sets_revision_make(&revision, &own, copy, how == SETS_COMMIT_LAST) ||
			      store(&revision, &own, how == SETS_COMMIT_DURABLE);
		sets_file_close(&revision.file);
		set_error(copy, failed ? &own : NULL);
		if (failed)
			return sets_fail_as(call, &own);
	}
	if (how == SETS_COMMIT_PLAIN)
		return 0;
	sets_copy_check_holes(copy);
	if (copy->spoilt)
		return sets_fail(call, EIO, "a write that bypassed the shim was lost");
	if (how == SETS_COMMIT_DURABLE && !copy->durable && copy->named) {
		if (sets_store_sync(sets_copy_place(copy)->store, call,
				    sets_copy_place(copy)->path))
			return -1;
		copy->durable = true;
	}
	return 0;
}

int sets_copy_relieve(struct sets_copy *copy, struct sets_call *call)
{
	if (!sets_copy_make_sparse(copy))
		return 0;
	/* On a server, nobody may see half a file. */
	if (sets_copy_is_bound(copy) && !sets_copy_place(copy)->store->remote)
		return sets_copy_commit(copy, call, SETS_COMMIT_PLAIN);
	sets_stream_advance(copy);
	if (sets_copy_memory(copy) < SETS_COPY_AHEAD / 2)
		return 0;
	int result = sets_copy_spill(copy, call);
	set_error(copy, result ? call : NULL);
	return result;
}

/* Keep what a last commit failed to store, and see that the failure is reported. */
static void keep(struct sets_copy *copy, struct sets_call *failed)
{
	struct sets_call own = sets_copy_call(copy);
	char id[SETS_KEPT_ID] = "";

	own.deadline = 0;
	copy->stuck = sets_kept_add(copy, &own, failed, id);
	if (copy->stuck) {
		sets_fail(failed, failed->error, "%s; it is held only in memory (%s)",
			  failed->cause, own.cause);
		set_error(copy, failed);
		return;
	}
	sets_failure_note(copy->identity, sets_copy_place(copy)->name, copy->run, failed, id);
	sets_copy_remove_name(copy, NULL);
}

int sets_copy_finish(struct sets_copy *copy, struct sets_call *call)
{
	if (!copy->writing || sets_copy_has_writers(copy))
		return 0;
	copy->stuck = false;
	int result = sets_copy_commit(copy, call, SETS_COMMIT_LAST);
	if (result)
		keep(copy, call);
	if (copy->stuck)
		return -1;
	sets_stream_cancel(copy);
	sets_copy_set_writing(copy, false);
	sets_copy_reap(copy);
	return result;
}
