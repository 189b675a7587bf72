/* An FTP server as a store. Its root is the directory that the login starts in. */
#include "config.h"

#include "store/ftp/line.h"
#include "store/ftp/session.h"
#include "store/staged.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LINE_MAX_LENGTH (2 * SETS_NAME_MAX)
/* How much of a file is held back, from its start or from elsewhere, until it is known to be good.
 */
#define HELD_FIRST (512 << 10)
#define HELD_LATER (16 << 20)

struct ftp {
	struct sets_staged staged;
	struct sets_ftp_pool pool;
	atomic_bool lacks_mlsd;
};

static int run(struct sets_store *store, struct sets_call *call, struct sets_ftp_job *job)
{
	return sets_ftp_run(&((struct ftp *)store)->pool, call, job);
}

/* FTP has one code for a path that is missing, forbidden, or of the other kind. */
static bool is_unavailable(const struct sets_call *call, const struct sets_ftp_job *job)
{
	return job->code == 550 && call->error == EACCES;
}

static int ftp_stat(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st)
{
	bool directory_first = !*path || (flags & SETS_STAT_DIR);

	sets_stat_init(st, S_IFDIR);
	for (int tries = 0; tries < (*path ? 2 : 1); tries++) {
		struct sets_ftp_job job = {.path = path, .directory = directory_first != tries};

		if (run(store, call, &job)) {
			if (!is_unavailable(call, &job))
				return -1;
		} else if (job.directory) {
			return 0;
		} else if (job.stat.size != SETS_NO_SIZE) {
			*st = job.stat;
			return 0;
		}
	}
	return sets_fail_errno(call, ENOENT);
}

/* Listing */

struct listing {
	struct sets_ftp_job job;
	bool (*read)(char *line, struct sets_ftp_entry *entry);
	int (*each)(struct sets_call *call, const struct sets_ftp_entry *entry, void *arg);
	void *arg;
	struct sets_buf line;
};

static int end_line(struct listing *self, struct sets_call *call)
{
	struct sets_buf *line = &self->line;
	struct sets_ftp_entry entry = {0};

	if (line->failed)
		return sets_fail_errno(call, ENOMEM);
	if (line->length && line->data[line->length - 1] == '\r')
		sets_buf_truncate(line, line->length - 1);
	if (line->length && !self->read(line->data, &entry))
		return sets_fail(call, EPROTO,
				 "the server's listing is in a form that is not known");
	if (entry.target)
		entry.stat.size = (int64_t)strlen(entry.target);
	int result = entry.name && strcmp(entry.name, ".") && strcmp(entry.name, "..")
			     ? self->each(call, &entry, self->arg)
			     : 0;
	sets_buf_truncate(line, 0);
	return result;
}

static int take_lines(struct sets_ftp_job *job, struct sets_call *call, const char *bytes,
		      size_t length)
{
	struct listing *self = (struct listing *)job;
	const char *end = bytes + length;

	for (const char *at; (at = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = at + 1) {
		sets_buf_add(&self->line, bytes, (size_t)(at - bytes));
		if (end_line(self, call))
			return -1;
	}
	sets_buf_add(&self->line, bytes, (size_t)(end - bytes));
	return self->line.length > LINE_MAX_LENGTH ? sets_fail_errno(call, ENAMETOOLONG) : 0;
}

static int read_listing(struct sets_store *store, struct sets_call *call, const char *path,
			const char *command, struct listing *self)
{
	self->job = (struct sets_ftp_job){
		.path = path, .directory = true, .list = command, .take = take_lines};
	self->read = strcmp(command, "MLSD") ? sets_ftp_read_listed : sets_ftp_read_facts;
	int result = run(store, call, &self->job) ? -1 : end_line(self, call);
	sets_buf_free(&self->line);
	return result;
}

/* With the best command that the server takes. Most hide dot files from a plain LIST. */
static int list_entries(struct sets_store *store, struct sets_call *call, const char *path,
			bool as_ls, struct listing *listing)
{
	struct ftp *self = (struct ftp *)store;

	if (!as_ls && !self->lacks_mlsd) {
		if (!read_listing(store, call, path, "MLSD", listing))
			return 0;
		if (call->error != ENOTSUP)
			return -1;
		self->lacks_mlsd = true;
	}
	if (!read_listing(store, call, path, "LIST -a", listing))
		return 0;
	return call->error == ENOTSUP ? read_listing(store, call, path, "LIST", listing) : -1;
}

struct lister {
	unsigned flags;
	sets_entry_fn *each;
	void *arg;
	bool failed;
};

static int pass_entry(struct sets_call *call, const struct sets_ftp_entry *entry, void *arg)
{
	struct lister *lister = arg;

	lister->failed = !sets_staged_hides(entry->name, lister->flags) &&
			 lister->each(call, entry->name, &entry->stat, lister->arg);
	return lister->failed ? -1 : 0;
}

static int ftp_list(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct lister lister = {flags, each, arg, false};
	struct listing listing = {.each = pass_entry, .arg = &lister};
	struct sets_stat st;

	(void)prefix;
	if (!list_entries(store, call, path, false, &listing))
		return 0;
	if (lister.failed || !is_unavailable(call, &listing.job))
		return -1;
	struct sets_call probe = *call;
	if (ftp_stat(store, &probe, path, 0, &st))
		return sets_fail_as(call, &probe);
	return S_ISDIR(st.mode) ? sets_fail(call, EACCES, "cannot be listed: %s", call->cause)
				: sets_fail_errno(call, ENOTDIR);
}

/* What only a listing tells of one entry. */
struct lookup {
	const char *name;
	struct sets_buf *target; /* or NULL */
	uint32_t mode;		 /* 0 until it is found */
};

static int match_entry(struct sets_call *call, const struct sets_ftp_entry *entry, void *arg)
{
	struct lookup *lookup = arg;

	(void)call;
	if (lookup->mode || strcmp(entry->name, lookup->name))
		return 0;
	lookup->mode = (entry->stat.mode & S_IFMT) | entry->permissions;
	if (lookup->target && entry->target)
		sets_buf_puts(lookup->target, entry->target);
	return 0;
}

static int look_up(struct sets_store *store, struct sets_call *call, const char *path,
		   struct lookup *lookup)
{
	char *parent = sets_rule_parent(call, path);
	struct listing listing = {.each = match_entry, .arg = lookup};

	if (!parent)
		return -1;
	lookup->name = path + strlen(parent) + !!*parent;
	int result = list_entries(store, call, parent, !lookup->target, &listing);
	free(parent);
	return result;
}

static int ftp_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			struct sets_buf *target)
{
	struct lookup lookup = {.target = target};

	if (*path && look_up(store, call, path, &lookup))
		return -1;
	return S_ISLNK(lookup.mode)
		       ? 0
		       : sets_fail_errno(call, lookup.mode || !*path ? EINVAL : ENOENT);
}

/*
 * Reading. The server describes a file and opens it in separate commands, so it may be replaced in
 * between. A read from the start shows that by its length; any other asks again before it answers.
 */

struct reading {
	struct sets_ftp_job job;
	struct sets_store *store;
	struct sets_get *get;
	struct sets_buf held;
	int64_t at; /* after what is held */
	bool ranged, answered;
};

static int fail_changed(struct reading *self, struct sets_call *call)
{
	sets_fail(call, ESTALE, "the file changed on the server while it was being read");
	call->transient = !self->answered;
	return -1;
}

static int pass_held(struct reading *self, struct sets_call *call)
{
	struct sets_answer answer = {.stat = self->job.stat, .ranged = self->ranged};
	struct sets_stat now;

	if (!self->answered && self->job.offset) {
		if (ftp_stat(self->store, call, self->job.path, 0, &now))
			return -1;
		if (now.size != answer.stat.size || now.mtime != answer.stat.mtime)
			return fail_changed(self, call);
	}
	if (!self->answered && self->get->answered(self->get, call, &answer))
		return -1;
	self->answered = true;
	size_t length = self->held.length;
	self->held.length = 0;
	return length ? self->get->data(self->get, call, self->held.data, length) : 0;
}

static int take_content(struct sets_ftp_job *job, struct sets_call *call, const char *bytes,
			size_t length)
{
	struct reading *self = (struct reading *)job;
	int64_t size = job->stat.size, end = self->get->offset + self->get->length;

	if (size != SETS_NO_SIZE && self->at + (int64_t)length > size)
		return fail_changed(self, call);
	/* Stopping early costs the connection, and the parts could not be matched with no version.
	 */
	if (!job->offset && (size <= HELD_FIRST || !*job->stat.version))
		self->ranged = false;
	if (self->held.length >= (self->answered ? 1
				  : job->offset	 ? HELD_LATER
						 : HELD_FIRST) &&
	    pass_held(self, call))
		return -1;
	bool enough = self->ranged && end < size && self->at + (int64_t)length >= end;
	if (enough)
		length = (size_t)(end - self->at);
	sets_buf_add(&self->held, bytes, length);
	self->at += (int64_t)length;
	return self->held.failed ? sets_fail_errno(call, ENOMEM) : enough;
}

static int ftp_get(struct sets_store *store, struct sets_call *call, const char *path,
		   struct sets_get *get)
{
	struct reading self = {.job = {.path = path, .offset = get->offset, .take = take_content},
			       .store = store,
			       .get = get,
			       .at = get->offset,
			       .ranged = get->length != SETS_NO_SIZE &&
					 (get->offset || !(get->flags & SETS_OPEN_SEQUENTIAL))};
	struct sets_stat st;

	if (!*path)
		return sets_fail_errno(call, EISDIR);
	if (get->unless && ftp_stat(store, call, path, 0, &st))
		return -1;
	if (get->unless && !strcmp(st.version, get->unless))
		return get->answered(get, call, &(struct sets_answer){.unchanged = true});

	int result = run(store, call, &self.job);
	if (!result) {
		result = pass_held(&self, call);
	} else if (is_unavailable(call, &self.job) || self.job.stat.size == SETS_NO_SIZE) {
		struct sets_call probe = *call;

		if (self.job.code == 550 && ftp_stat(store, &probe, path, 0, &st))
			sets_fail_as(call, &probe);
		else if (self.job.code == 550 && S_ISDIR(st.mode))
			sets_fail_errno(call, EISDIR);
	} else if (get->offset > self.job.stat.size) {
		fail_changed(&self, call);
	}
	sets_buf_free(&self.held);
	return result;
}

/* Changes */

/* A command on one path, and perhaps a second on another. */
static int command(struct sets_store *store, struct sets_call *call, const char *verb,
		   const char *path, const char *next_verb, const char *next_path)
{
	char *lines[] = {sets_format("%s ./%s", verb, path),
			 next_verb ? sets_format("%s ./%s", next_verb, next_path) : NULL};
	struct sets_ftp_job job = {.path = "", .directory = true, .commands = {lines[0], lines[1]}};
	int result = !lines[0] || (next_verb && !lines[1]) ? sets_fail_errno(call, ENOMEM)
							   : run(store, call, &job);

	free(lines[0]);
	free(lines[1]);
	return result;
}

/* A new file would otherwise show a private one's content to all. */
static void keep_permissions(struct sets_store *store, const struct sets_call *call,
			     const char *temporary, const char *path)
{
	struct sets_ftp_job visit = {.path = path};
	struct sets_call probe = *call;
	struct lookup lookup = {0};

	if (run(store, &probe, &visit) || look_up(store, &probe, path, &lookup) ||
	    !S_ISREG(lookup.mode) || !(lookup.mode & ALLPERMS))
		return;
	char *verb = sets_format("SITE CHMOD %03o", lookup.mode & ALLPERMS);
	if (verb)
		command(store, &probe, verb, temporary, NULL, NULL);
	free(verb);
}

static int ftp_put(struct sets_store *store, struct sets_call *call, const char *temporary,
		   const char *path, const struct sets_change *change, struct sets_stat *st)
{
	if (run(store, call, &(struct sets_ftp_job){.path = temporary, .content = change->content}))
		return -1;
	if (!change->exclusive)
		keep_permissions(store, call, temporary, path);
	return ftp_stat(store, call, temporary, 0, st);
}

static int ftp_move(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to, bool directory, bool replace)
{
	(void)directory;
	(void)replace;
	if (!command(store, call, "RNFR", from, "RNTO", to))
		return 0;
	return call->error == EACCES ? sets_rule_explain(store, call, to) : -1;
}

static int ftp_erase(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory)
{
	return command(store, call, directory ? "RMD" : "DELE", path, NULL, NULL);
}

static int ftp_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode)
{
	(void)mode;
	return command(store, call, "MKD", path, NULL, NULL) ? sets_rule_explain(store, call, path)
							     : 0;
}

static void ftp_destroy(struct sets_store *store)
{
	sets_ftp_drain(&((struct ftp *)store)->pool);
	free(store);
}

static struct sets_store *ftp_open(struct sets_call *call, const struct sets_address *address,
				   char *id)
{
	static const struct sets_stager stager = {ftp_put, ftp_move, ftp_erase};
	static const struct sets_store_ops ops = {
		.stat = ftp_stat,
		.list = ftp_list,
		.readlink = ftp_readlink,
		.get = ftp_get,
		.commit = sets_staged_commit,
		.mkdir = ftp_mkdir,
		.remove = sets_staged_remove,
		.rename = sets_staged_rename,
		.destroy = ftp_destroy,
	};
	struct ftp *self = sets_store_new(call, sizeof(*self), &ops, id);

	if (!self)
		return NULL;
	self->staged.stager = &stager;
	self->pool.address = address;
	pthread_mutex_init(&self->pool.lock, NULL);
	return &self->staged.store;
}

const struct sets_remote sets_remote_ftp = {.scheme = "ftp",
					    .width = 16,
					    .lists_all = true,
					    .identify = sets_transfer_identify,
					    .open = ftp_open};
