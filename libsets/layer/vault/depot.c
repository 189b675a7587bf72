#include "config.h"

#include "layer/vault/depot.h"

#include "base/task.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define FULL_MAX (PATH_MAX + SETS_STORED_MAX)
#define REMOTE_WIDTH 32

int sets_depot_init(struct sets_depot *depot, struct sets_call *call, struct sets_store *lower,
		    const char *path)
{
	struct sets_stat st = {.mode = S_IFDIR | 0755};

	*depot = (struct sets_depot){0};
	if (strlen(path) >= PATH_MAX)
		return sets_fail_errno(call, ENAMETOOLONG);
	if (!lower->remote && sets_store_stat(lower, call, path, SETS_STAT_DIR, &st))
		return -1;
	if (!S_ISDIR(st.mode))
		return sets_fail_errno(call, ENOTDIR);
	depot->path = strdup(path);
	if (!depot->path)
		return sets_fail_errno(call, ENOMEM);
	depot->lower = sets_store_hold(lower);
	depot->mode = (st.mode & 02777) | 0700;
	return 0;
}

void sets_depot_free(struct sets_depot *depot)
{
	sets_store_release(depot->lower);
	free(depot->path);
}

static const char *full_path(const struct sets_depot *depot, const char *name, char out[FULL_MAX])
{
	stpcpy(stpcpy(stpcpy(out, depot->path), *depot->path && *name ? "/" : ""), name);
	return out;
}

const char *sets_stored_name(const char *area, const uint8_t folder[SETS_ID],
			     const uint8_t file[SETS_ID], char name[SETS_STORED_MAX])
{
	char *end = stpcpy(stpcpy(name, area), "/");

	sets_id_text(folder, end);
	if (file) {
		end[SETS_ID_TEXT - 1] = '/';
		sets_id_text(file, end + SETS_ID_TEXT);
	}
	return name;
}

int sets_blame(struct sets_call *call, const char *name)
{
	return sets_fail(call, call->error, "%s (stored as %s)", call->cause, name);
}

unsigned sets_depot_width(const struct sets_depot *depot)
{
	return depot->lower->remote ? REMOTE_WIDTH : sets_processors() < 8 ? sets_processors() : 8;
}

/* These errors would be taken for something about the plaintext's path. */
static int refuse_odd_types(struct sets_call *call)
{
	if (call->error == ELOOP || call->error == EISDIR || call->error == ENOTDIR ||
	    call->error == ENXIO)
		sets_fail(call, EIO, "damaged: replaced by a link or another kind of file");
	return -1;
}

int sets_depot_stat(const struct sets_depot *depot, struct sets_call *call, const char *name,
		    struct sets_stat *st)
{
	char full[FULL_MAX];

	return sets_store_stat(depot->lower, call, full_path(depot, name, full), 0, st)
		       ? refuse_odd_types(call)
		       : 0;
}

static int check_folder(const struct sets_depot *depot, struct sets_call *call, const char *folder)
{
	struct sets_stat st;

	if (sets_depot_stat(depot, call, folder, &st))
		return -1;
	return S_ISDIR(st.mode)
		       ? 0
		       : sets_fail(call, EIO, "damaged: the stored %s is not a directory", folder);
}

static int make_folder(const struct sets_depot *depot, struct sets_call *call, const char *folder)
{
	char full[FULL_MAX];

	if (!depot->lower->remote && !check_folder(depot, call, folder))
		return 0;
	return sets_store_mkdir(depot->lower, call, full_path(depot, folder, full), depot->mode) &&
			       call->error != EEXIST
		       ? refuse_odd_types(call)
		       : 0;
}

static int each_folder(const struct sets_depot *depot, struct sets_call *call, const char *name,
		       int (*act)(const struct sets_depot *, struct sets_call *, const char *))
{
	char folder[SETS_STORED_MAX];

	for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
		*(char *)mempcpy(folder, name, (size_t)(slash - name)) = '\0';
		if (act(depot, call, folder))
			return -1;
	}
	return 0;
}

/* A server's links stay on the server, and asking would cost round trips. */
int sets_depot_check(const struct sets_depot *depot, struct sets_call *call, const char *name)
{
	return depot->lower->remote ? 0 : each_folder(depot, call, name, check_folder);
}

int sets_depot_open(const struct sets_depot *depot, struct sets_call *call, const char *name,
		    unsigned flags, struct sets_file **file)
{
	char full[FULL_MAX];

	return sets_store_open(depot->lower, call, full_path(depot, name, full), flags, file)
		       ? refuse_odd_types(call)
		       : 0;
}

int sets_depot_list(const struct sets_depot *depot, struct sets_call *call, const char *folder,
		    sets_entry_fn *each, void *arg)
{
	bool remote = depot->lower->remote;
	char full[FULL_MAX];

	if (!sets_depot_check(depot, call, folder) &&
	    (remote || !check_folder(depot, call, folder)) &&
	    !sets_store_list(depot->lower, call, full_path(depot, folder, full), NULL,
			     remote ? 0 : SETS_LIST_DETAILS, each, arg))
		return 0;
	return call->error == ENOENT ? 0 : refuse_odd_types(call);
}

static int add_listed(struct sets_call *call, const char *name, const struct sets_stat *st,
		      void *arg)
{
	struct sets_listed listed = {.stat = *st};
	const char *rest = sets_id_parse(name, listed.id);
	struct sets_buf *all = arg;

	if (rest && !*rest)
		sets_buf_add(all, &listed, sizeof(listed));
	return all->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

int sets_depot_list_ids(const struct sets_depot *depot, struct sets_call *call, const char *folder,
			struct sets_buf *listed)
{
	return sets_depot_list(depot, call, folder, add_listed, listed);
}

static int add_head(struct sets_call *call, const char *name, const struct sets_stat *st, void *all)
{
	struct sets_listed listed = {.stat = *st};
	const char *rest = sets_id_parse(name, listed.id);

	if (rest && strlen(rest) == SETS_LOST_TEXT - 1 &&
	    !strncmp(rest, SETS_LOST, strlen(SETS_LOST))) {
		memcpy(listed.lost, rest, SETS_LOST_TEXT);
		sets_buf_add(all, &listed, sizeof(listed));
	}
	return add_listed(call, name, st, all);
}

int sets_depot_list_heads(const struct sets_depot *depot, struct sets_call *call,
			  const char *folder, struct sets_buf *listed)
{
	return sets_depot_list(depot, call, folder, depot->replicated ? add_head : add_listed,
			       listed);
}

int sets_depot_prepare(const struct sets_depot *depot, struct sets_call *call, const char *name)
{
	return each_folder(depot, call, name, make_folder);
}

int sets_depot_write(const struct sets_depot *depot, struct sets_call *call, const char *name,
		     const struct sets_buf *bytes, struct sets_change how, struct sets_stat *st)
{
	char full[FULL_MAX];
	struct sets_stat unwanted;

	if (bytes->failed)
		return sets_fail_errno(call, ENOMEM);
	how.content = sets_file_of_bytes(call, bytes->data, bytes->length);
	how.mode = S_IFREG | (depot->mode & 0666);
	if (!how.content)
		return -1;
	st = st ? st : &unwanted;
	full_path(depot, name, full);
	int result = sets_depot_check(depot, call, name) ||
		     sets_store_commit(depot->lower, call, full, &how, st);
	/* FTP cannot tell a refusal from a folder that another thread has made since. */
	if (result && (call->error == ENOENT || (call->error == EACCES && depot->lower->remote)))
		result = sets_depot_prepare(depot, call, name) ||
			 sets_store_commit(depot->lower, call, full, &how, st);
	sets_file_close(how.content);
	return result ? refuse_odd_types(call) : 0;
}

int sets_depot_remove(const struct sets_depot *depot, struct sets_call *call, const char *name,
		      bool folder)
{
	char full[FULL_MAX];

	if (!sets_depot_check(depot, call, name) &&
	    !sets_store_remove(depot->lower, call, full_path(depot, name, full), folder))
		return 0;
	return call->error == ENOENT ? 0 : refuse_odd_types(call);
}

int sets_depot_sync(const struct sets_depot *depot, struct sets_call *call, const char *name)
{
	char full[FULL_MAX];

	if (!sets_store_sync(depot->lower, call, full_path(depot, name, full)))
		return 0;
	return call->error == ENOENT ? 0 : refuse_odd_types(call);
}

int sets_depot_may_write(const struct sets_depot *depot, struct sets_call *call)
{
	char full[FULL_MAX];

	/* A name that no file has, so that it is the directory which is asked about. */
	return sets_store_may_write(depot->lower, call, full_path(depot, "new", full));
}

int sets_depot_mark(const struct sets_depot *depot, struct sets_call *call)
{
	static char text[] = "This directory is an encrypted vault: see sets-vault(1).\n"
			     "Get its fingerprint from a member, then run\n\n"
			     "    sets vault join THIS_DIRECTORY FINGERPRINT LINK\n"
			     "    sets run ls LINK/\n\n"
			     "Keep this file. It stops a directory from being made in its place.\n";
	struct sets_change how = sets_change_of(NULL);
	struct sets_stat st;

	if (!sets_depot_stat(depot, call, SETS_MARKER, &st))
		return S_ISREG(st.mode)
			       ? 0
			       : sets_fail(call, EISDIR,
					   "the stored " SETS_MARKER " is not a plain file, "
					   "and could catch plaintext: remove it");
	how.exclusive = true;
	return call->error != ENOENT
		       ? -1
		       : sets_depot_write(depot, call, SETS_MARKER,
					  &(struct sets_buf){text, strlen(text), 0, false}, how,
					  NULL);
}
