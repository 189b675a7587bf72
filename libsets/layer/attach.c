/* The layers that a space keeps attached, so that an index or a key is loaded once. */
#include "config.h"

#include "layer/walk.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define KEPT_MAX 64

struct attached {
	char *id;
	struct sets_store *store; /* NULL while a thread is attaching it */
	struct sets_stat file;
	int64_t when;
	uint64_t used;
};

/* The caller releases the store that this returns, without the lock. */
static struct sets_store *detach(struct sets_space *space, struct attached *entry)
{
	struct sets_store *store = entry->store;

	sets_map_remove(&space->attached, entry->id);
	free(entry->id);
	free(entry);
	return store;
}

static struct sets_store *detach_oldest(struct sets_space *space)
{
	struct attached *oldest = NULL;
	size_t cursor = 0;

	for (struct attached *entry; (entry = sets_map_next(&space->attached, &cursor));)
		if (entry->store && (!oldest || entry->used < oldest->used))
			oldest = entry;
	return oldest ? detach(space, oldest) : NULL;
}

void sets_space_forget(struct sets_store *store)
{
	struct sets_space *space = (struct sets_space *)store;

	for (struct sets_store *dropped = store; dropped; sets_store_release(dropped)) {
		pthread_mutex_lock(&space->lock);
		dropped = detach_oldest(space);
		pthread_mutex_unlock(&space->lock);
	}
}

static bool is_current(const struct attached *entry, const struct sets_call *call,
		       const struct sets_stat *file)
{
	if (!file)
		return true;
	if (!*file->version)
		return entry->when >= call->fresh_after;
	return !strcmp(entry->file.version, file->version);
}

static struct attached *add(struct sets_space *space, const char *id)
{
	struct attached *entry = calloc(1, sizeof(*entry));

	if (entry)
		entry->id = strdup(id);
	if (entry && entry->id && !sets_map_put(&space->attached, entry->id, entry))
		return entry;
	if (entry)
		free(entry->id);
	free(entry);
	return NULL;
}

/* Called and returns with the lock held. */
static struct sets_store *attach_anew(struct sets_space *space, struct sets_call *call,
				      const struct sets_layer *layer,
				      const struct sets_attachment *at, const char *key,
				      const struct sets_stat *file)
{
	struct attached *entry = sets_map_get(&space->attached, key);
	struct sets_store *dropped = entry				 ? detach(space, entry)
				     : space->attached.count >= KEPT_MAX ? detach_oldest(space)
									 : NULL;
	struct sets_store *store = NULL;
	int64_t when = sets_wall();

	entry = add(space, key);
	pthread_mutex_unlock(&space->lock);
	sets_store_release(dropped);
	if (entry)
		store = layer->attach(call, at);
	else
		sets_fail_errno(call, ENOMEM);
	pthread_mutex_lock(&space->lock);
	if (store) {
		entry->store = sets_store_hold(store);
		entry->when = when;
		entry->used = ++space->uses;
		if (file)
			entry->file = *file;
	} else if (entry) {
		detach(space, entry);
	}
	pthread_cond_broadcast(&space->settled);
	return store;
}

struct sets_store *sets_space_attach(struct sets_space *space, struct sets_call *call,
				     const struct sets_layer *layer, struct sets_attachment at,
				     const struct sets_stat *file)
{
	struct sets_store *store = NULL;
	struct attached *entry;
	enum sets_cue cue = file && call->hotspot ? SETS_CUE_HOTSPOT : layer->cue;
	char *id = sets_format("%s/%s//%s%s%s", at.lower->id, at.path,
			       cue == SETS_CUE_NONE ? "" : sets_cues[cue].name, at.value ? "=" : "",
			       at.value ? at.value : "");
	/* An archive goes on reading through the file that its first asker opened, under its cues.
	 */
	bool cued = file && at.lower->remote;
	char *key = id ? sets_format("%" PRId64 " %u %s", cued ? call->max_time : 0,
				     cued ? sets_call_tickets(call) : 0, id)
		       : NULL;

	if (!key) {
		free(id);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	at.id = id;
	pthread_mutex_lock(&space->lock);
	while ((entry = sets_map_get(&space->attached, key)) && !entry->store)
		if (sets_call_wait(call, &space->settled, &space->lock))
			goto out;
	if (entry && is_current(entry, call, file)) {
		entry->used = ++space->uses;
		store = sets_store_hold(entry->store);
	} else {
		store = attach_anew(space, call, layer, &at, key, file);
	}
out:
	pthread_mutex_unlock(&space->lock);
	free(key);
	free(id);
	return store;
}
