#include "config.h"

#include "group/find.h"

#include "base/map.h"
#include "fetch/cache.h"
#include "fetch/fetch.h"
#include "group/jobs.h"
#include "store/local.h"
#include "wire/group.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GROUPS_KEPT 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map groups; /* by id */

/* The caller frees the root's path, and releases its store, on failure too. */
static int find_root(struct sets_call *call, const char *address, struct sets_root *root)
{
	struct sets_span component;
	struct sets_buf path = {0};
	struct sets_name name;

	if (sets_name_parse(address, &name))
		return sets_fail_errno(call, EINVAL);
	root->store =
		name.host.at ? sets_fetch_origin(call, &name) : sets_store_hold(sets_store_local());
	if (!root->store)
		return -1;
	for (struct sets_span rest = name.path; sets_path_next(&rest, &component);) {
		if (sets_span_is(component, "."))
			continue;
		sets_buf_puts(&path, path.length ? "/" : "");
		sets_buf_add(&path, component.at, component.length);
	}
	sets_buf_add(&path, "", 0);
	struct sets_span spelt = {path.data, path.length};
	char *plain = path.failed ? NULL : strdup(path.data);
	root->path = plain;
	int result = !plain ? sets_fail_errno(call, ENOMEM)
		     : sets_name_escapes(&name) && sets_unescape(spelt, plain, path.length + 1) < 0
			     ? sets_fail(call, EINVAL, "a store's address cannot hold %%00")
			     : 0;
	sets_buf_free(&path);
	return result;
}

static char *make_id(const char *name, const struct sets_group_settings *settings,
		     const struct sets_root *roots, size_t count)
{
	struct sets_buf identity = {0};
	char digest[SETS_DIGEST_TEXT];

	sets_buf_printf(&identity, "%" PRId64 " %" PRId64 " %" PRId64 " %" PRId64,
			settings->rep_level, settings->rep_sites, settings->sync_level,
			settings->keep_removed);
	for (size_t i = 0; i < count; i++)
		sets_buf_printf(&identity, "\n%s %s %s", settings->stores[i].site,
				roots[i].store->id, roots[i].path);
	bool failed = identity.failed;
	if (!failed)
		sets_digest_text(identity.data, identity.length, digest);
	sets_buf_free(&identity);
	return failed ? NULL : sets_format("group:%s:%s", name, digest);
}

static void release(void *group)
{
	sets_store_release(group);
}

/* With the lock. It takes id. */
static struct sets_store *make_group(struct sets_call *call, char *id, const char *name,
				     const struct sets_group_settings *settings,
				     const struct sets_root *stores)
{
	struct sets_root roots[SETS_GROUP_STORES_MAX + 1];
	char state[PATH_MAX], journal[2 * PATH_MAX];

	if (sets_private_dir(call, SETS_DIR_STATE, state)) {
		free(id);
		return NULL;
	}
	snprintf(journal, sizeof(journal), "%s/" SETS_JOURNALS_DIR "/%s", state + 1, name);
	memcpy(roots, stores, settings->count * sizeof(*roots));
	roots[settings->count] = (struct sets_root){sets_store_local(), journal};
	if (groups.count == GROUPS_KEPT)
		sets_map_free(&groups, release);
	struct sets_store *group = sets_group_new(call, id, name, settings, roots, &sets_job_hooks);

	if (!group || !sets_map_put(&groups, group->id, group))
		return group;
	sets_store_release(group);
	sets_fail_errno(call, ENOMEM);
	return NULL;
}

struct sets_store *sets_group_named(struct sets_call *call, const char *name)
{
	struct sets_root roots[SETS_GROUP_STORES_MAX] = {0};
	struct sets_group_settings settings;
	struct sets_store *group = NULL;
	bool failed = false;

	if (sets_settings_group(call, name, &settings))
		return NULL;
	size_t count = settings.count;
	for (size_t i = 0; i < count && !failed; i++)
		failed = find_root(call, settings.stores[i].address, &roots[i]) || !roots[i].store;
	if (!failed) {
		char *id = make_id(name, &settings, roots, count);

		pthread_mutex_lock(&lock);
		group = id ? sets_map_get(&groups, id) : NULL;
		if (group)
			free(id);
		else
			group = make_group(call, id, name, &settings, roots);
		if (group)
			sets_store_hold(group);
		pthread_mutex_unlock(&lock);
	}
	for (size_t i = 0; i < count; i++) {
		sets_store_release(roots[i].store);
		free((char *)roots[i].path);
	}
	sets_group_settings_free(&settings);
	return group;
}

struct sets_store *sets_any_origin(struct sets_call *call, const struct sets_name *name)
{
	if (!name->scheme->group)
		return sets_fetch_origin(call, name);
	if (name->user.at) {
		sets_fail(call, EINVAL, "a group's name takes no user");
		return NULL;
	}
	char *text = strndup(name->host.at, name->host.length);
	struct sets_store *group = text ? sets_group_named(call, text) : NULL;

	if (!text)
		sets_fail_errno(call, ENOMEM);
	if (group)
		sets_jobs_offer(group, call);
	free(text);
	return group;
}

void sets_groups_status(struct sets_buf *text)
{
	size_t cursor = 0;

	pthread_mutex_lock(&lock);
	for (struct sets_store_group *group; (group = sets_map_next(&groups, &cursor));)
		sets_group_status(group, text);
	pthread_mutex_unlock(&lock);
}

void sets_groups_forget(void)
{
	size_t cursor = 0;

	pthread_mutex_lock(&lock);
	for (struct sets_store_group *group; (group = sets_map_next(&groups, &cursor));)
		sets_group_forget(group);
	pthread_mutex_unlock(&lock);
}
