/* Listing a directory for a program, and expanding a set for its arguments. */
#include "config.h"

#include "daemon/guest/guest.h"

#include "expand/expand.h"
#include "name/name.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define DOTS 2
#define PART_SIZE (256 << 10)

struct collector {
	const struct sets_place *dir;
	struct sets_listing *listing;
	size_t capacity;
	struct sets_buf key;
};

static int collect(struct sets_call *call, const char *name, const struct sets_stat *st, void *arg)
{
	struct collector *collector = arg;
	struct sets_listing *listing = collector->listing;
	const struct sets_place *dir = collector->dir;

	/* Or `rm -r /sets` would be `rm -r /`. */
	if (!strcmp(dir->name, SETS_ROOT) && !strcmp(name, "file"))
		return 0;
	if (listing->count == collector->capacity) {
		size_t capacity = 2 * collector->capacity + 64;
		void *entries = reallocarray(listing->entries, capacity, sizeof(*listing->entries));

		if (!entries)
			return sets_fail_errno(call, ENOMEM);
		listing->entries = entries;
		collector->capacity = capacity;
	}
	sets_buf_truncate(&collector->key, 0);
	sets_buf_printf(&collector->key, "%s%s%s", dir->key, *dir->path ? "/" : "", name);
	char *copy = collector->key.failed ? NULL : strdup(name);
	if (!copy)
		return sets_fail_errno(call, ENOMEM);
	listing->entries[listing->count++] = (struct sets_listed){
		.name = copy,
		.ino = sets_guest_inode(dir->store, collector->key.data, st->ino),
		.size = st->size,
		.type = IFTODT(st->mode),
		.partial = st->partial || st->size == SETS_NO_SIZE};
	return 0;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct sets_listed *)a)->name, ((const struct sets_listed *)b)->name);
}

/* In order, so that a position means the same to the next daemon, and a walk can be foreseen. */
int sets_listing_get(struct sets_call *call, const struct sets_place *dir,
		     struct sets_listing *listing)
{
	struct collector collector = {.dir = dir, .listing = listing};
	int result =
		sets_store_list(sets_daemon_view(), call, dir->name, NULL, 0, collect, &collector);

	sets_buf_free(&collector.key);
	if (result)
		sets_listing_free(listing);
	else if (listing->count)
		qsort(listing->entries, listing->count, sizeof(*listing->entries), by_name);
	return result;
}

void sets_listing_free(struct sets_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entries[i].name);
	free(listing->entries);
	*listing = (struct sets_listing){0};
}

static bool put_record(struct sets_buf *out, size_t room, const struct sets_listed *entry,
		       size_t next)
{
	size_t head = offsetof(struct dirent, d_name), name_length = strlen(entry->name);
	size_t length = (head + name_length + 8) & ~(size_t)7;
	struct dirent record = {.d_ino = entry->ino,
				.d_off = (off_t)next,
				.d_reclen = (unsigned short)length,
				.d_type = entry->type};

	if (name_length >= PATH_MAX || out->length + length > room)
		return false;
	sets_buf_add(out, &record, head);
	sets_buf_add(out, entry->name, name_length);
	sets_buf_add(out, (char[8]){0}, length - head - name_length);
	return true;
}

static int refresh(struct sets_request *request, struct sets_aim *aim)
{
	struct sets_listing listing = {0};

	if (sets_aim_find(request, aim, false) || sets_ahead_check_depth(request, aim))
		return -1;
	sets_ahead_notice(request, aim, SETS_WANT_LISTING);
	if (sets_listing_get(&request->call, &aim->place, &listing))
		return -1;
	sets_ahead_listed(request, aim, &listing);
	pthread_mutex_lock(&aim->given->lock);
	sets_listing_free(&aim->given->listing);
	aim->given->listing = listing;
	aim->given->is_listed = true;
	pthread_mutex_unlock(&aim->given->lock);
	sets_board_listed(aim);
	return 0;
}

int sets_guest_list(struct sets_request *request, struct sets_aim *aim)
{
	size_t at = (size_t)sets_msg_get(&request->in), room = (size_t)sets_msg_get(&request->in);
	struct sets_given *given = aim->given;

	if (!aim->is_descriptor || !given || given->kind != SETS_KIND_DIRECTORY ||
	    room > SETS_PAYLOAD_MAX)
		return sets_fail_errno(&request->call, ENOTDIR);
	if ((!at || !given->is_listed) && refresh(request, aim))
		return -1;

	pthread_mutex_lock(&given->lock);
	size_t end = given->listing.count + DOTS;
	for (; at < end; at++) {
		struct sets_listed dot = {at ? ".." : ".", aim->st.st_ino, .type = DT_DIR};

		if (!put_record(&request->out_payload, room,
				at < DOTS ? &dot : &given->listing.entries[at - DOTS], at + 1))
			break;
	}
	pthread_mutex_unlock(&given->lock);
	sets_msg_put(&request->out, (int64_t)at);
	sets_msg_put(&request->out, at >= end);
	if (at < end && !request->out_payload.length)
		return sets_fail(&request->call, EINVAL, "a name in it is too long");
	return 0;
}

/* No member may be taken for an option, nor for another set. */
static int put_member(struct sets_call *call, const char *name, const struct sets_stat *st,
		      void *arg)
{
	struct sets_request *request = arg;
	struct sets_name parsed;
	char path[SETS_NAME_MAX];

	(void)st;
	if (!sets_name_parse(name, &parsed) && parsed.spelling == SETS_SPELT_URL) {
		if (sets_name_rooted(name, path, sizeof(path)) < 0)
			return sets_fail(call, ENAMETOOLONG, "a member's name is too long");
		name = path;
	}
	if (*name == '-' || !strncmp(name, SETS_GUEST_PREFIX, strlen(SETS_GUEST_PREFIX)))
		sets_buf_puts(&request->out_payload, "./");
	sets_buf_add(&request->out_payload, name, strlen(name) + 1);
	if (request->out_payload.length >= PART_SIZE && sets_request_part(request))
		return sets_fail_as(call, &request->call);
	return 0;
}

int sets_guest_expand(struct sets_request *request, struct sets_aim *aim)
{
	const char *spec = sets_msg_get_text(&request->in);

	if (!*spec)
		return sets_fail(&request->call, ENOENT, SETS_GUEST_PREFIX " needs a set after it");
	if (sets_request_check(request) ||
	    sets_expand(sets_daemon_view(), &request->call, aim->name ? aim->name : "", spec,
			put_member, request))
		return -1;
	return sets_request_part(request);
}
