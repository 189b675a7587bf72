/* Opening a file: finding or making its working copy, and giving out a descriptor of that. */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/io.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LABEL_MAX 250

static bool changes(int flags)
{
	return (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
}

static bool is_exclusive(int flags)
{
	return (flags & O_CREAT) && (flags & O_EXCL);
}

/* Descriptors */

static void handed(void *arg)
{
	struct sets_copy *copy = arg;

	sets_copies_lock();
	copy->handing--;
	pthread_cond_broadcast(&copy->changed);
	sets_copies_unlock();
	sets_copy_release(copy);
}

int sets_copy_hand(struct sets_copy *copy, struct sets_request *request, int flags)
{
	struct flock mark = {.l_type = F_RDLCK, .l_start = SETS_WRITE_MARK, .l_len = 1};
	bool reads = (flags & O_ACCMODE) != O_WRONLY;

	if (reads && sets_copy_make_whole(copy, &request->call))
		return -1;
	flags &= O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | SETS_WRITE_READS;
	if (!copy->writing)
		sets_copy_publish(copy);
	int fd = sets_reopen(copy->fd, flags | O_CLOEXEC);
	if (fd < 0)
		return sets_fail_errno(&request->call, errno);
	/* Only a lock that the shim did not see can be in the way. */
	if (reads && fcntl(fd, F_OFD_SETLK, &mark))
		copy->unguarded = true;
	request->out.fd = fd;
	if ((flags & O_ACCMODE) != O_RDONLY) {
		sets_copies_lock();
		copy->handing++;
		copy->references++;
		sets_copies_unlock();
		request->after = handed;
		request->after_arg = copy;
	}
	return 0;
}

/*
 * A descriptor that can read keeps all of the file in memory. So where the file is big, or may well
 * become so, a writer gets one that cannot, and the shim reads for it.
 */
static int status_flags(const struct sets_copy *copy, const struct sets_opening *opening)
{
	int flags = opening->flags & ~SETS_WRITE_READS;
	bool may_grow = (flags & (O_TRUNC | O_EXCL | O_APPEND)) || copy->temporary;

	if ((flags & O_ACCMODE) == O_RDWR && !opening->whole && !sets_copy_has_readers(copy) &&
	    (may_grow || sets_copy_size(copy) > SETS_COPY_SMALL))
		return (flags & ~O_ACCMODE) | O_WRONLY | SETS_WRITE_READS;
	return flags;
}

/* Copies */

/* A copy of the stored version, which it takes if that is open; or, with no st, of a new file. */
static struct sets_copy *make(struct sets_call *call, const struct sets_opening *opening,
			      const struct sets_stat *st, struct sets_file *base)
{
	char label[LABEL_MAX];

	/* The label is how a later daemon learns a name that may not be written to a disk. */
	if (snprintf(label, sizeof(label), SETS_COPY_LABEL "%s",
		     opening->place->store->secret ? opening->place->name : "") >= LABEL_MAX)
		strcpy(label, SETS_COPY_LABEL);
	int fd = memfd_create(label, MFD_CLOEXEC);
	if (fd < 0)
		sets_fail_errno(call, errno);
	struct sets_copy *copy = fd < 0 ? NULL : sets_copy_new(call, fd, opening->place);
	if (!copy) {
		sets_file_close(base);
		return NULL;
	}
	copy->base = base;
	sets_copies_lock();
	copy->exists = st;
	if (st) {
		copy->stored = *st;
		copy->ino = sets_inode_shown(st->ino);
	} else {
		sets_stat_init(&copy->stored, S_IFREG);
		copy->stored.size = 0;
		copy->stored.mode = S_IFREG | (opening->mode & ALLPERMS);
		copy->ino = sets_inode_invent();
	}
	copy->mode = copy->stored.mode;
	sets_copies_unlock();
	return copy;
}

static int create(struct sets_call *call, const struct sets_opening *opening,
		  struct sets_copy **copy)
{
	const struct sets_place *place = opening->place;
	const char *slash = strrchr(place->path, '/');
	char *parent = strndup(place->path, slash ? slash - place->path : 0);
	struct sets_stat st;

	if (!parent)
		return sets_fail_errno(call, ENOMEM);
	int result = sets_store_stat(place->store, call, parent, SETS_STAT_TYPE, &st);
	free(parent);
	if (result)
		return -1;
	if (!S_ISDIR(st.mode))
		return sets_fail_errno(call, ENOTDIR);
	if (sets_store_may_write(place->store, call, place->path) ||
	    !(*copy = make(call, opening, NULL, NULL)))
		return -1;
	/* Where the store has no inode numbers, a file's comes from its name. */
	if (!st.ino)
		(*copy)->ino = 0;
	return sets_copy_add_name(*copy, call, place);
}

/* What is stored at the place: opened, unless its content is not wanted. */
static int inspect(struct sets_call *call, const struct sets_opening *opening, struct sets_stat *st,
		   struct sets_file **base)
{
	const struct sets_place *place = opening->place;

	if (!(opening->flags & O_TRUNC) && !is_exclusive(opening->flags)) {
		if (sets_store_open(place->store, call, place->path, 0, base))
			return -1;
		*st = (*base)->stat;
		return 0;
	}
	if (sets_store_stat(place->store, call, place->path, 0, st))
		return -1;
	if (S_ISREG(st->mode))
		return 0;
	return sets_fail_errno(call, is_exclusive(opening->flags) ? EEXIST
				     : S_ISDIR(st->mode)	  ? EISDIR
				     : S_ISLNK(st->mode)	  ? ELOOP
								  : ENXIO);
}

/* Whether a file is small, without reading all of one whose size is not known. */
static bool is_small(struct sets_file *base, struct sets_call *call)
{
	char byte;

	return base->stat.size == SETS_NO_SIZE
		       ? !sets_file_read(base, call, &byte, 1, SETS_COPY_SMALL)
		       : base->stat.size <= SETS_COPY_SMALL;
}

/* Make a copy of a stored file, and take its open version. A reader of a big file gets none. */
static int load(struct sets_call *call, const struct sets_opening *opening, struct sets_stat *st,
		struct sets_file *base, struct sets_copy **copy)
{
	const struct sets_place *place = opening->place;
	bool wanted = !base || changes(opening->flags) || is_small(base, call);
	struct sets_stat exact;

	if (wanted && base && st->size == SETS_NO_SIZE) {
		if (sets_store_stat(place->store, call, place->path, SETS_STAT_EXACT, &exact) ||
		    (exact.size == SETS_NO_SIZE && sets_fail(call, EIO, "it is damaged"))) {
			sets_file_close(base);
			return -1;
		}
		st->size = exact.size;
	}
	if (!wanted) {
		sets_file_close(base);
		return 0;
	}
	if (!(*copy = make(call, opening, st, base)) || (base && sets_copy_load(*copy, call)))
		return -1;
	sets_copy_set_mtime(*copy, st->mtime);
	return sets_copy_add_name(*copy, call, place);
}

/* Take the place's copy, made if need be. Returns 1 if the file is new. */
static int find(struct sets_call *call, const struct sets_opening *opening, struct sets_copy **copy)
{
	const struct sets_place *place = opening->place;
	struct sets_file *base = NULL;
	struct sets_stat st;

	if (sets_copy_take_named(call, place->key, copy))
		return -1;
	if (*copy && !(*copy)->writing && !sets_copy_is_current(*copy, call)) {
		sets_copy_remove_name(*copy, NULL);
		sets_copy_give(*copy);
		*copy = NULL;
	}
	/* The cache serves readers of a remote file better than a copy would. */
	if (*copy ||
	    (place->store->remote && !changes(opening->flags) && !(opening->flags & O_CREAT)))
		return 0;
	if (inspect(call, opening, &st, &base)) {
		if (call->error != ENOENT || !(opening->flags & O_CREAT))
			return -1;
		return create(call, opening, copy) ? -1 : 1;
	}
	if (is_exclusive(opening->flags))
		return sets_fail_errno(call, EEXIST);
	int result = sets_copy_take_linked(call, place, &st, copy);
	if (*copy && !(*copy)->writing && strcmp((*copy)->stored.version, st.version)) {
		sets_copy_remove_name(*copy, NULL);
		sets_copy_give(*copy);
		*copy = NULL;
	}
	if (!result && !*copy)
		return load(call, opening, &st, base, copy);
	sets_file_close(base);
	return result;
}

/* Writers */

static int check_rights(struct sets_copy *copy, struct sets_call *call)
{
	const struct sets_place *place = sets_copy_place(copy);

	if (copy->exists)
		return sets_store_may_write(place->store, call, place->path);
	return (copy->mode & S_IWUSR) || !geteuid() ? 0 : sets_fail_errno(call, EACCES);
}

static int begin_writing(struct sets_copy *copy, struct sets_call *call, int flags)
{
	struct sets_stat st;

	copy->sum_count = 0;
	if (!copy->sparse && !(flags & O_TRUNC) &&
	    sets_copy_sum(copy, call, 0, sets_copy_size(copy)))
		return -1;
	copy->appended = copy->rewritten = copy->unguarded = copy->spoilt = copy->streamed = false;
	copy->committed_at = sets_now();
	sets_copy_set_writing(copy, true);
	sets_copy_stat(copy, &st);
	copy->mtime = st.mtime;
	return 0;
}

static int add_writer(struct sets_copy *copy, struct sets_call *call,
		      const struct sets_opening *opening)
{
	struct sets_call *kept = sets_call_keep(call);
	int flags = opening->flags;

	if (!kept)
		return sets_fail_errno(call, ENOMEM);
	free(copy->call);
	copy->call = kept;
	copy->patience = call->deadline ? call->deadline - sets_now() : 0;
	copy->stuck = false;
	const char *run = sets_call_getenv(call, SETS_RUN_VARIABLE);
	sets_copies_lock();
	snprintf(copy->run, sizeof(copy->run), "%s", run ? run : "");
	sets_copies_unlock();
	if (!copy->writing && begin_writing(copy, call, flags))
		return -1;
	copy->appended |= (flags & (O_APPEND | O_TRUNC | O_EXCL)) == O_APPEND;
	if ((flags & O_TRUNC) && sets_copy_resize(copy, call, 0))
		return -1;
	copy->rewritten |= !(flags & O_APPEND);
	copy->unguarded |= opening->whole && !(flags & O_APPEND);
	sets_roster_update(copy);
	if (!(flags & O_APPEND) && (opening->whole || sets_copy_size(copy) <= SETS_COPY_SMALL))
		return sets_copy_make_whole(copy, call);
	return sets_copy_fill_end(copy, call);
}

static int open_temporary(struct sets_call *call, const struct sets_opening *opening,
			  struct sets_copy **copy)
{
	const struct sets_place *place = opening->place;
	struct sets_stat st;

	if (sets_store_stat(place->store, call, place->path, SETS_STAT_TYPE, &st))
		return -1;
	if (!S_ISDIR(st.mode) || (opening->flags & O_ACCMODE) == O_RDONLY)
		return sets_fail_errno(call, S_ISDIR(st.mode) ? EINVAL : ENOTDIR);
	char *child = sets_path_join(place->path, "#temporary");
	int result = child ? sets_store_may_write(place->store, call, child)
			   : sets_fail_errno(call, ENOMEM);
	free(child);
	if (result || !(*copy = make(call, opening, NULL, NULL)))
		return -1;
	(*copy)->temporary = !(opening->flags & O_EXCL);
	return 1;
}

static int open_claimed(struct sets_request *request, const struct sets_opening *opening,
			struct sets_copy **copy)
{
	struct sets_call *call = &request->call;
	int flags = opening->flags;
	int created = (flags & O_TMPFILE) == O_TMPFILE ? open_temporary(call, opening, copy)
						       : find(call, opening, copy);

	if (created < 0 || !*copy)
		return created;
	if (!created && is_exclusive(flags))
		return sets_fail_errno(call, EEXIST);
	if (!created && changes(flags) && check_rights(*copy, call))
		return -1;
	if (created || changes(flags)) {
		if (add_writer(*copy, call, opening))
			return -1;
	} else if (sets_copy_size(*copy) > SETS_COPY_SMALL && !sets_copy_has_readers(*copy)) {
		return 0;
	}
	return sets_copy_hand(*copy, request, status_flags(*copy, opening)) ? -1 : 1;
}

int sets_copy_open(struct sets_request *request, const struct sets_opening *opening)
{
	struct sets_claim claim = {.keys = {opening->place->key}};
	struct sets_call *call = &request->call;
	struct sets_copy *copy = NULL;
	bool reader = !changes(opening->flags) && !(opening->flags & O_CREAT);

	if (!opening->place->store->ops->commit)
		return 0;
	/* A version from the cache would make a conflict out of an old change. */
	if (!reader)
		call->fresh_after = sets_wall();
	if (sets_claim(&claim, call))
		return -1;
	int result = open_claimed(request, opening, &copy);
	if (copy && result != 1)
		sets_copy_reap(copy);
	sets_copy_give(copy);
	sets_unclaim(&claim);
	/* A directory is not ours to open, and a damaged file gives its good bytes first. */
	return result < 0 && reader && call->error != ENOENT ? 0 : result;
}
