/* A host's files over SFTP. The root is the host's own, and has a link "~" to the user's home. */
#include "config.h"

#include "base/map.h"
#include "store/sftp/files.h"
#include "store/staged.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define HOME "~"
/* OpenSSH answers each with 100 entries at most. */
#define READDIRS 16

#define SIGHTINGS 8192
#define SIGHTING_LIFE (5 * SETS_SECOND)

/* A regular file in a listing. Reading it soon after needs no look first. */
struct sighting {
	uint64_t key;
	int64_t size, mtime, when;
};

struct sftp {
	struct sets_staged staged;
	const struct sets_address *address;
	pthread_mutex_t lock;
	struct sets_sftp_link *link;
	struct sighting sightings[SIGHTINGS];
};

static uint64_t key_of(const char *dir, size_t dir_length, const char *name)
{
	return 31 * sets_hash(dir, dir_length) + sets_hash(name, strlen(name));
}

static void note_sighting(struct sftp *self, uint64_t key, const struct sets_stat *st)
{
	pthread_mutex_lock(&self->lock);
	self->sightings[key % SIGHTINGS] = (struct sighting){key, st->size, st->mtime, sets_now()};
	pthread_mutex_unlock(&self->lock);
}

static bool recall_sighting(struct sftp *self, const char *path, struct sets_stat *st)
{
	const char *slash = strrchr(path, '/');
	uint64_t key = key_of(path, slash ? (size_t)(slash - path) : 0, slash ? slash + 1 : path);

	pthread_mutex_lock(&self->lock);
	struct sighting seen = self->sightings[key % SIGHTINGS];
	pthread_mutex_unlock(&self->lock);
	sets_stat_init(st, S_IFREG);
	st->size = seen.size;
	st->mtime = seen.mtime;
	sets_rule_version(st);
	return seen.key == key && sets_now() - seen.when < SIGHTING_LIFE;
}

/* A link that is ready, for the caller to release; or NULL. */
static struct sets_sftp_link *get_link(struct sets_store *store, struct sets_call *call)
{
	struct sftp *self = (struct sftp *)store;

	pthread_mutex_lock(&self->lock);
	struct sets_sftp_link *link = self->link ? sets_sftp_reuse(self->link, call) : NULL;
	if (!link) {
		sets_sftp_release(self->link);
		link = self->link = sets_sftp_connect(call, self->address);
	}
	pthread_mutex_unlock(&self->lock);
	if (!link || !sets_sftp_ready(link, call))
		return link;
	sets_sftp_release(link);
	return NULL;
}

static int release(struct sets_sftp_link *link, int result)
{
	sets_sftp_release(link);
	return result;
}

/* Await the status of a link's last request. */
static int finish(struct sets_sftp_link *link, struct sets_call *call, struct sets_sftp_ask *ask)
{
	return release(link, sets_sftp_finish(link, call, ask));
}

static int sftp_stat(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_stat *st)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	(void)flags;
	if (!link)
		return -1;
	if (!strcmp(path, HOME)) {
		sets_stat_init(st, S_IFLNK);
		st->size = 0;
		return release(link, 0);
	}
	sets_sftp_send(link, &ask, SFTP_LSTAT, "p", path);
	return release(link, sets_sftp_finish_stat(link, call, &ask, st));
}

struct lister {
	struct sftp *sftp;
	const char *path;
	unsigned flags;
	sets_entry_fn *each;
	void *arg;
};

static int take_names(struct sets_call *call, struct sets_sftp_ask *ask,
		      const struct lister *lister)
{
	for (uint32_t count = sets_sftp_number(ask); count && !ask->bad; count--) {
		struct sets_span given = sets_sftp_bytes(ask);
		struct sets_stat st;
		char name[PATH_MAX];

		sets_sftp_bytes(ask);
		sets_sftp_stat(ask, &st);
		ask->bad |= given.length >= sizeof(name) || memchr(given.at, '\0', given.length);
		if (ask->bad || sets_span_is(given, ".") || sets_span_is(given, ".."))
			continue;
		*(char *)mempcpy(name, given.at, given.length) = '\0';
		if (S_ISREG(st.mode))
			note_sighting(lister->sftp,
				      key_of(lister->path, strlen(lister->path), name), &st);
		if (!sets_staged_hides(name, lister->flags) &&
		    lister->each(call, name, &st, lister->arg))
			return -1;
	}
	return sets_sftp_check(call, ask);
}

static int read_directory(struct sets_sftp_link *link, struct sets_call *call,
			  struct sets_span handle, const struct lister *lister)
{
	struct sets_sftp_ask asks[READDIRS] = {0};
	int result = 0;

	for (unsigned sent = 0, taken = 0; !result; taken++) {
		struct sets_sftp_ask *ask = &asks[taken % READDIRS];

		while (sent - taken < (taken ? READDIRS : READDIRS / 2))
			sets_sftp_send(link, &asks[sent++ % READDIRS], SFTP_READDIR, "b", handle);
		if (sets_sftp_await(link, call, ask, SFTP_NAME)) {
			result = call->error == SFTP_END ? 0 : -1;
			break;
		}
		result = take_names(call, ask, lister);
		sets_sftp_drop(link, ask);
	}
	for (size_t i = 0; i < READDIRS; i++)
		sets_sftp_drop(link, &asks[i]);
	return result;
}

static int sftp_list(struct sets_store *store, struct sets_call *call, const char *path,
		     const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask opening = {0};
	struct sets_stat st;

	(void)prefix;
	if (!link)
		return -1;
	sets_sftp_send(link, &opening, SFTP_OPENDIR, "p", path);
	int result = sets_sftp_await(link, call, &opening, SFTP_HANDLE);
	/* OpenSSH has one status for a missing directory and for a file. */
	if (result && call->error == ENOENT && !sftp_stat(store, call, path, 0, &st))
		sets_fail_errno(call, S_ISLNK(st.mode) ? ELOOP : ENOTDIR);
	if (!result && !*path)
		result = sftp_stat(store, call, HOME, 0, &st) ? -1 : each(call, HOME, &st, arg);
	if (!result)
		result = read_directory(
			link, call, sets_sftp_bytes(&opening),
			&(struct lister){(struct sftp *)store, path, flags, each, arg});
	sets_sftp_drop(link, &opening);
	return release(link, result);
}

static int sftp_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			 struct sets_buf *target)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	if (!link)
		return -1;
	sets_sftp_send(link, &ask, strcmp(path, HOME) ? SFTP_READLINK : SFTP_REALPATH, "p", path);
	int result = sets_sftp_await(link, call, &ask, SFTP_NAME);
	if (!result) {
		sets_sftp_number(&ask);
		struct sets_span text = sets_sftp_bytes(&ask);
		sets_buf_add(target, text.at, text.length);
		result = sets_sftp_check(call, &ask);
	}
	sets_sftp_drop(link, &ask);
	return release(link, result);
}

static int sftp_get(struct sets_store *store, struct sets_call *call, const char *path,
		    struct sets_get *get)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_stat st;
	bool seen = recall_sighting((struct sftp *)store, path, &st);

	return link ? release(link, sets_sftp_get(link, call, path, seen ? &st : NULL, get)) : -1;
}

static int sftp_put(struct sets_store *store, struct sets_call *call, const char *temporary,
		    const char *path, const struct sets_change *change, struct sets_stat *st)
{
	struct sets_sftp_link *link = get_link(store, call);

	return link ? release(link, sets_sftp_put(link, call, temporary, path, change, st)) : -1;
}

/* The status of most failures is a bare "Failure". */
static int explain(struct sets_store *store, struct sets_call *call, const char *path)
{
	return call->error == EIO && !call->transient ? sets_rule_explain(store, call, path) : -1;
}

static int sftp_move(struct sets_store *store, struct sets_call *call, const char *from,
		     const char *to, bool directory, bool replace)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	(void)directory;
	if (!link)
		return -1;
	if (replace && sets_sftp_offers(link, SFTP_POSIX_RENAME)) {
		sets_sftp_send(link, &ask, SFTP_EXTENDED, "spp", SFTP_POSIX_RENAME, from, to);
		return finish(link, call, &ask);
	}
	sets_sftp_send(link, &ask, SFTP_RENAME, "pp", from, to);
	return finish(link, call, &ask) ? explain(store, call, to) : 0;
}

static int sftp_erase(struct sets_store *store, struct sets_call *call, const char *path,
		      bool directory)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	if (!link)
		return -1;
	sets_sftp_send(link, &ask, directory ? SFTP_RMDIR : SFTP_REMOVE, "p", path);
	return finish(link, call, &ask);
}

static int sftp_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		      uint32_t mode)
{
	struct sets_attributes attributes = {S_IFDIR | mode, SETS_NO_OWNER, SETS_NO_OWNER,
					     SETS_NO_TIME};
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	if (!link)
		return -1;
	sets_sftp_send(link, &ask, SFTP_MKDIR, "pa", path, &attributes);
	return finish(link, call, &ask) ? sets_rule_explain(store, call, path) : 0;
}

static int sftp_symlink(struct sets_store *store, struct sets_call *call, const char *target,
			const char *path)
{
	struct sets_sftp_link *link = get_link(store, call);
	struct sets_sftp_ask ask = {0};

	if (!link)
		return -1;
	/* OpenSSH takes these in the reverse of the draft's order, and other servers follow it. */
	sets_sftp_send(link, &ask, SFTP_SYMLINK, "sp", target, path);
	return finish(link, call, &ask) ? explain(store, call, path) : 0;
}

static int sftp_set_attributes(struct sets_store *store, struct sets_call *call, const char *path,
			       const struct sets_attributes *attributes)
{
	struct sets_sftp_ask ask = {0};
	struct sets_stat st;

	if (sftp_stat(store, call, path, 0, &st))
		return -1;
	struct sets_sftp_link *link = get_link(store, call);
	if (!link)
		return -1;
	if (!S_ISLNK(st.mode))
		sets_sftp_send(link, &ask, SFTP_SETSTAT, "pa", path, attributes);
	else if (sets_sftp_offers(link, SFTP_LSETSTAT) && !attributes->mode && strcmp(path, HOME))
		sets_sftp_send(link, &ask, SFTP_EXTENDED, "spa", SFTP_LSETSTAT, path, attributes);
	else
		return release(link, 0);
	return finish(link, call, &ask) && call->error != ENOTSUP ? -1 : 0;
}

static void sftp_destroy(struct sets_store *store)
{
	sets_sftp_release(((struct sftp *)store)->link);
	free(store);
}

static struct sets_store *sftp_open(struct sets_call *call, const struct sets_address *address,
				    char *id)
{
	static const struct sets_stager stager = {sftp_put, sftp_move, sftp_erase};
	static const struct sets_store_ops ops = {
		.stat = sftp_stat,
		.list = sftp_list,
		.readlink = sftp_readlink,
		.get = sftp_get,
		.commit = sets_staged_commit,
		.mkdir = sftp_mkdir,
		.remove = sets_staged_remove,
		.rename = sets_staged_rename,
		.symlink = sftp_symlink,
		.set_attributes = sftp_set_attributes,
		.destroy = sftp_destroy,
	};
	struct sftp *self = sets_store_new(call, sizeof(*self), &ops, id);

	if (!self)
		return NULL;
	self->staged.stager = &stager;
	self->address = address;
	pthread_mutex_init(&self->lock, NULL);
	return &self->staged.store;
}

/* More at once costs more in switching threads than it saves in round trips. */
const struct sets_remote sets_remote_sftp = {.scheme = "sftp",
					     .width = 128,
					     .lists_all = true,
					     .identify = sets_ssh_identify,
					     .open = sftp_open};
