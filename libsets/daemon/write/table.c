/* The working copies, by name and by descriptor, and whose turn it is with each. */
#include "config.h"

#include "daemon/write/copy.h"

#include "base/map.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INVENTED (UINT64_C(1) << 62)
#define ALIASES_MAX 200000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unclaimed = PTHREAD_COND_INITIALIZER;
static struct sets_map by_identity; /* each has a reference */
static struct sets_map by_name;
static struct sets_map aliases;
static struct sets_claim *claims;
static atomic_uint writing_count;

void sets_copies_lock(void)
{
	pthread_mutex_lock(&lock);
}

void sets_copies_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

int sets_copy_wait(struct sets_copy *copy, struct sets_call *call)
{
	return sets_call_wait(call, &copy->changed, &lock);
}

/* Names */

static void free_name(struct sets_copy_name *name)
{
	sets_place_free(&name->place);
	free(name);
}

static struct sets_copy_name *new_name(struct sets_copy *copy, const struct sets_place *place)
{
	struct sets_copy_name *name = calloc(1, sizeof(*name));

	if (!name)
		return NULL;
	name->copy = copy;
	name->place = (struct sets_place){.store = sets_store_hold(place->store),
					  .path = strdup(place->path),
					  .name = strdup(place->name),
					  .key = strdup(place->key)};
	if (name->place.path && name->place.name && name->place.key)
		return name;
	free_name(name);
	return NULL;
}

int sets_copy_add_name(struct sets_copy *copy, struct sets_call *call,
		       const struct sets_place *place)
{
	struct sets_copy_name *name = new_name(copy, place), *unused = name;

	sets_copies_lock();
	bool added = name && !sets_map_put(&by_name, name->place.key, name);
	if (added) {
		unused = copy->named ? NULL : copy->names;
		name->next = copy->named ? copy->names : NULL;
		copy->names = name;
		copy->named = true;
	}
	sets_copies_unlock();
	if (unused)
		free_name(unused);
	return added ? 0 : sets_fail_errno(call, ENOMEM);
}

void sets_copy_remove_name(struct sets_copy *copy, const char *key)
{
	struct sets_copy_name *unused = NULL;

	sets_copies_lock();
	for (struct sets_copy_name **at = &copy->names, *name; copy->named && (name = *at);) {
		if (key && strcmp(name->place.key, key)) {
			at = &name->next;
			continue;
		}
		sets_map_remove(&by_name, name->place.key);
		copy->named = name != copy->names || name->next;
		if (copy->named) {
			*at = name->next;
			name->next = unused;
			unused = name;
		}
	}
	sets_copies_unlock();
	for (struct sets_copy_name *next; unused; unused = next) {
		next = unused->next;
		free_name(unused);
	}
}

/* Lifetime */

static void spell(struct sets_identity identity, char key[40])
{
	snprintf(key, 40, "%jx:%jx", (uintmax_t)identity.dev, (uintmax_t)identity.ino);
}

static void destroy(struct sets_copy *copy)
{
	sets_stream_cancel(copy);
	if (copy->names)
		free_name(copy->names);
	if (copy->out >= 0 && copy->out != copy->fd)
		close(copy->out);
	close(copy->fd);
	sets_file_close(copy->base);
	sets_spill_free(copy->spill);
	sets_extents_free(&copy->absent);
	sets_extents_free(&copy->spilt);
	pthread_cond_destroy(&copy->changed);
	pthread_rwlock_destroy(&copy->layout);
	free(copy->sums);
	free(copy->call);
	free(copy);
}

struct sets_copy *sets_copy_new(struct sets_call *call, int fd, const struct sets_place *place)
{
	static uint64_t serial;
	struct stat raw;
	struct sets_copy *copy = fstat(fd, &raw) ? NULL : malloc(sizeof(*copy));

	if (!copy) {
		sets_fail_errno(call, errno);
		close(fd);
		return NULL;
	}
	*copy = (struct sets_copy){.fd = fd,
				   .out = fd,
				   .identity = {raw.st_dev, raw.st_ino},
				   .references = 2,
				   .taken = true,
				   .changed = PTHREAD_COND_INITIALIZER,
				   .layout = PTHREAD_RWLOCK_INITIALIZER,
				   .names = new_name(copy, place),
				   .sending = SETS_NO_SIZE,
				   .slot = -1};
	spell(copy->identity, copy->key);
	sets_copies_lock();
	copy->serial = ++serial;
	bool added = copy->names && !sets_map_get(&by_identity, copy->key) &&
		     !sets_map_put(&by_identity, copy->key, copy);
	sets_tending_wake();
	sets_copies_unlock();
	if (added)
		return copy;
	destroy(copy);
	sets_fail_errno(call, ENOMEM);
	return NULL;
}

void sets_copy_release(struct sets_copy *copy)
{
	sets_copies_lock();
	bool last = !--copy->references;
	sets_copies_unlock();
	if (last)
		destroy(copy);
}

int sets_copy_take(struct sets_copy *copy, struct sets_call *call)
{
	int result = 0;

	sets_copies_lock();
	while (copy->taken && !result)
		result = sets_copy_wait(copy, call);
	if (!result) {
		copy->taken = true;
		copy->references++;
	}
	sets_copies_unlock();
	return result;
}

bool sets_copy_try(struct sets_copy *copy)
{
	sets_copies_lock();
	bool free_to_take = !copy->taken;
	copy->taken = true;
	copy->references += free_to_take;
	sets_copies_unlock();
	return free_to_take;
}

void sets_copy_give(struct sets_copy *copy)
{
	if (!copy)
		return;
	sets_copies_lock();
	copy->taken = false;
	pthread_cond_broadcast(&copy->changed);
	sets_copies_unlock();
	sets_copy_release(copy);
}

void sets_copy_reap(struct sets_copy *copy)
{
	if (!copy->writing && !sets_copy_has_readers(copy))
		sets_copy_forget(copy);
}

void sets_copy_forget(struct sets_copy *copy)
{
	sets_copy_remove_name(copy, NULL);
	sets_copies_lock();
	if (sets_map_remove(&by_identity, copy->key))
		copy->references--;
	sets_copies_unlock();
}

void sets_copy_set_writing(struct sets_copy *copy, bool writing)
{
	sets_copies_lock();
	writing_count += writing - copy->writing;
	copy->writing = writing;
	sets_copies_unlock();
	sets_copy_publish(copy);
	sets_roster_update(copy);
}

bool sets_copies_writing(void)
{
	return writing_count;
}

/* Finding */

struct sets_copy *sets_copy_named(const char *key)
{
	struct sets_copy_name *name = sets_map_get(&by_name, key);

	return name ? name->copy : NULL;
}

struct sets_copy *sets_copy_identified(struct sets_identity identity)
{
	char key[40];

	spell(identity, key);
	return sets_map_get(&by_identity, key);
}

struct sets_copy *sets_copy_next(size_t *cursor)
{
	return sets_map_next(&by_identity, cursor);
}

/* By the time that a copy is ours, its last taker may have renamed or reaped it. */
static int take_found(struct sets_call *call, const char *key, struct sets_identity identity,
		      struct sets_copy **taken)
{
	for (struct sets_copy *copy = NULL;;) {
		sets_copies_lock();
		struct sets_copy *found =
			key ? sets_copy_named(key) : sets_copy_identified(identity);
		if (found && found != copy)
			found->references++;
		sets_copies_unlock();
		if (found == copy) {
			*taken = copy;
			return 0;
		}
		sets_copy_give(copy);
		*taken = NULL;
		if (!found)
			return 0;
		if (sets_copy_take(found, call)) {
			sets_copy_release(found);
			return -1;
		}
		sets_copies_lock();
		found->references--;
		sets_copies_unlock();
		copy = found;
	}
}

int sets_copy_take_named(struct sets_call *call, const char *key, struct sets_copy **copy)
{
	return take_found(call, key, (struct sets_identity){0}, copy);
}

int sets_copy_take_identified(struct sets_call *call, struct sets_identity identity,
			      struct sets_copy **copy)
{
	return take_found(call, NULL, identity, copy);
}

struct sets_copy *sets_copy_linked(const struct sets_place *place, const struct sets_stat *st)
{
	size_t cursor = 0;

	if (st->nlink < 2 || !st->ino || !S_ISREG(st->mode))
		return NULL;
	for (struct sets_copy *copy; (copy = sets_copy_next(&cursor));)
		if (copy->named && copy->stored.ino == st->ino &&
		    !strcmp(sets_copy_place(copy)->store->id, place->store->id))
			return copy;
	return NULL;
}

int sets_copy_take_linked(struct sets_call *call, const struct sets_place *place,
			  const struct sets_stat *st, struct sets_copy **copy)
{
	sets_copies_lock();
	const struct sets_copy *found = sets_copy_linked(place, st);
	struct sets_identity identity = found ? found->identity : (struct sets_identity){0};
	sets_copies_unlock();
	if (sets_copy_take_identified(call, identity, copy))
		return -1;
	bool same = *copy && (*copy)->named;
	int result = same ? sets_copy_add_name(*copy, call, place) : 0;
	if (result || !same) {
		sets_copy_give(*copy);
		*copy = NULL;
	}
	return result;
}

static int by_age(const void *a, const void *b)
{
	const struct sets_copy *const *left = a, *const *right = b;

	return (*left)->serial < (*right)->serial ? -1 : 1;
}

struct sets_copy **sets_copies_pick(struct sets_call *call,
				    bool (*wanted)(const struct sets_copy *copy, const void *arg),
				    const void *arg, size_t *count)
{
	size_t cursor = 0;

	*count = 0;
	sets_copies_lock();
	struct sets_copy **picked = malloc((by_identity.count + 1) * sizeof(void *));
	for (struct sets_copy *copy; picked && (copy = sets_copy_next(&cursor));) {
		if (wanted(copy, arg)) {
			copy->references++;
			picked[(*count)++] = copy;
		}
	}
	sets_copies_unlock();
	if (picked)
		qsort(picked, *count, sizeof(void *), by_age);
	else
		sets_fail_errno(call, ENOMEM);
	return picked;
}

/* Claims */

bool sets_key_within(const char *key, const char *top)
{
	size_t length = strlen(top);

	return !strncmp(key, top, length) && (!key[length] || key[length] == '/');
}

static bool contested(const struct sets_claim *claim)
{
	for (const struct sets_claim *other = claims; other; other = other->next) {
		for (int pair = 0; pair < 4; pair++) {
			const char *a = claim->keys[pair / 2], *b = other->keys[pair % 2];
			if (a && b && (sets_key_within(a, b) || sets_key_within(b, a)))
				return true;
		}
	}
	return false;
}

int sets_claim(struct sets_claim *claim, struct sets_call *call)
{
	int result = 0;

	sets_copies_lock();
	while (!result && contested(claim))
		result = sets_call_wait(call, &unclaimed, &lock);
	if (!result) {
		claim->next = claims;
		claims = claim;
	}
	sets_copies_unlock();
	return result;
}

void sets_unclaim(struct sets_claim *claim)
{
	sets_copies_lock();
	struct sets_claim **at = &claims;
	while (*at != claim)
		at = &(*at)->next;
	*at = claim->next;
	pthread_cond_broadcast(&unclaimed);
	sets_copies_unlock();
}

/* Inode numbers */

struct alias {
	uint64_t shown;
	char key[17];
};

uint64_t sets_inode_invent(void)
{
	static uint64_t last;

	if (!last)
		last = INVENTED | (uint64_t)sets_wall() >> 2;
	return ++last;
}

void sets_inode_moved(uint64_t shown, uint64_t from, uint64_t to)
{
	struct alias *alias = malloc(sizeof(*alias));

	if (!alias)
		return;
	snprintf(alias->key, sizeof(alias->key), "%" PRIx64, from);
	free(sets_map_remove(&aliases, alias->key));
	snprintf(alias->key, sizeof(alias->key), "%" PRIx64, to);
	free(sets_map_remove(&aliases, alias->key));
	if (aliases.count >= ALIASES_MAX)
		sets_map_free(&aliases, free);
	alias->shown = shown;
	/* A store's own number cannot go on being shown: it will be given to another file. */
	if (!to || shown == to || shown >> 62 != 1 || sets_map_put(&aliases, alias->key, alias))
		free(alias);
}

uint64_t sets_inode_shown(uint64_t stored)
{
	char key[17];

	if (!aliases.count)
		return stored;
	snprintf(key, sizeof(key), "%" PRIx64, stored);
	const struct alias *alias = sets_map_get(&aliases, key);
	return alias ? alias->shown : stored;
}
