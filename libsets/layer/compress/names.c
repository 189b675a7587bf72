/*
 * The names of a view. There is one rule: a regular file with a codec's suffix appears without it,
 * unless an entry that appears under its own name has that one. So x.gz.zst is the view's x.gz,
 * even beside a stored x.gz, which is the view's x.
 */
#include "config.h"

#include "layer/compress/view.h"

#include "base/map.h"
#include "base/task.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define CANDIDATES_MAX 16 /* the bare name, and each codec's */
#define REMOTE_WIDTH 32

/* The codec whose suffix would come off a path's last component, or NULL. */
static const struct sets_codec *suffix_of(const char *path, size_t length)
{
	const char *slash = memrchr(path, '/', length), *name = slash ? slash + 1 : path;
	struct sets_span span = {name, length - (size_t)(name - path)};
	const struct sets_codec *codec = sets_codec_of_name(span);

	if (!codec)
		return NULL;
	span.length -= strlen(codec->suffix);
	return sets_span_is(span, ".") || sets_span_is(span, "..") ? NULL : codec;
}

/* Gives the type of the stored entry that a path's first `length` bytes name: 0 for none, or -1. */
typedef int type_fn(const char *path, size_t length, void *arg);

/* 1 if a stored entry of this type appears under its own name; or 0 or -1. */
static int keeps_name(const char *path, int type, type_fn *type_of, void *arg)
{
	size_t length = strlen(path);

	for (const struct sets_codec *codec; type > 0; type = type_of(path, length, arg)) {
		if (!S_ISREG(type) || !(codec = suffix_of(path, length)))
			return 1;
		length -= strlen(codec->suffix);
	}
	return type;
}

struct search {
	struct sets_view *view;
	struct sets_call *call;
	const char *path;
	unsigned flags;
	struct sets_stat found[CANDIDATES_MAX]; /* with mode 0 where there is nothing */
};

static int probe(struct search *search, struct sets_call *call, size_t length, const char *suffix,
		 unsigned flags, struct sets_stat *st)
{
	char path[PATH_MAX + 8];

	snprintf(path, sizeof(path), "%.*s%s", (int)length, search->path, suffix);
	if (!sets_store_stat(search->view->lower, call, path, flags, st))
		return 0;
	st->mode = 0;
	/* Some servers forbid what they do not have. */
	return call->error == ENOENT ||
			       (*suffix && (call->error == ENAMETOOLONG || call->error == EACCES))
		       ? 0
		       : -1;
}

static int probe_candidate(struct sets_call *call, size_t number, void *arg)
{
	struct search *search = arg;

	return probe(search, call, strlen(search->path), sets_codecs[number]->suffix,
		     search->flags & SETS_STAT_TYPE, &search->found[number + 1]);
}

static int stored_type(const char *path, size_t length, void *arg)
{
	struct search *search = arg;
	struct sets_stat st;

	(void)path;
	return probe(search, search->call, length, "", SETS_STAT_TYPE, &st) ? -1 : (int)st.mode;
}

static unsigned place_bit(const struct sets_codec *codec)
{
	unsigned number = 0;

	while (codec && sets_codecs[number++] != codec)
		;
	return 1U << number;
}

bool sets_found_as(struct sets_found *found, const struct sets_codec *codec, bool regular)
{
	snprintf(found->path + found->bare, sizeof(found->path) - found->bare, "%s",
		 codec ? codec->suffix : "");
	found->stored.codec = codec;
	return !(found->taken & place_bit(codec)) &&
	       (codec || !regular || !suffix_of(found->path, found->bare));
}

int sets_view_find(struct sets_view *view, struct sets_call *call, const char *path, unsigned flags,
		   struct sets_found *found)
{
	struct search search = {.view = view, .call = call, .path = found->path, .flags = flags};
	const struct sets_codec *codec = NULL;
	size_t count = 0;

	found->stored = (struct sets_stored){view->lower, found->path, NULL};
	found->exists = false;
	found->taken = 0;
	found->bare = (size_t)snprintf(found->path, sizeof(found->path), "%s%s%s", view->root,
				       *view->root && *path ? "/" : "", path);
	if (found->bare + sizeof(".lz4") > sizeof(found->path))
		return sets_fail_errno(call, ENAMETOOLONG);
	if (probe(&search, call, found->bare, "", flags, &found->st))
		return -1;

	int own = keeps_name(found->path, (int)found->st.mode, stored_type, &search);
	if (own || !*path) {
		found->exists = own > 0;
		return MIN(own, 0);
	}
	found->taken = found->st.mode ? place_bit(NULL) : 0;
	while (sets_codecs[count])
		count++;
	if (sets_task_each(call, count, view->lower->remote ? (unsigned)count : 1, probe_candidate,
			   &search))
		return -1;
	for (size_t i = 0; i < count; i++) {
		const struct sets_stat *st = &search.found[i + 1];
		const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

		if (!S_ISREG(st->mode)) {
			found->taken |= st->mode ? place_bit(sets_codecs[i]) : 0;
		} else if (codec) {
			return sets_fail(call, ENOTUNIQ, "both %s%s and %s%s exist", name,
					 codec->suffix, name, sets_codecs[i]->suffix);
		} else {
			codec = sets_codecs[i];
			found->st = *st;
			found->exists = true;
		}
	}
	sets_found_as(found, codec, true);
	return 0;
}

struct entry {
	struct sets_stat st;
	const struct sets_codec *codec; /* if its suffix comes off */
	bool ambiguous;
	char *shown; /* follows the name; "" if another entry shows it */
	char name[];
};

struct listing {
	struct sets_view *view;
	const char *dir;
	struct sets_map stored;
	struct sets_buf entries; /* pointers, in the lower store's order */
};

static int collect(struct sets_call *call, const char *name, const struct sets_stat *st, void *arg)
{
	struct listing *listing = arg;
	size_t size = strlen(name) + 1;
	struct entry *entry = malloc(sizeof(*entry) + 2 * size);

	if (entry) {
		*entry = (struct entry){.st = *st};
		entry->shown = memcpy(entry->name + size, name, size);
		memcpy(entry->name, name, size);
		sets_buf_add(&listing->entries, &entry, sizeof(struct entry *));
	}
	if (!entry || listing->entries.failed) {
		free(entry);
		return sets_fail_errno(call, ENOMEM);
	}
	return sets_map_put(&listing->stored, entry->name, entry) ? sets_fail_errno(call, ENOMEM)
								  : 0;
}

static int listed_type(const char *name, size_t length, void *arg)
{
	char stem[PATH_MAX];

	snprintf(stem, sizeof(stem), "%.*s", (int)length, name);
	const struct entry *entry = sets_map_get(&((struct listing *)arg)->stored, stem);
	return entry ? (int)entry->st.mode : 0;
}

static struct entry *entry_at(const struct listing *listing, size_t number)
{
	return ((struct entry **)listing->entries.data)[number];
}

static int name_entries(struct listing *listing, struct sets_call *call, size_t count,
			const char *prefix)
{
	struct sets_map shown = {0};
	int result = 0;

	for (size_t i = 0; i < count && !result; i++) {
		struct entry *entry = entry_at(listing, i), *twin;
		size_t length = strlen(entry->name);

		if (!keeps_name(entry->name, (int)entry->st.mode, listed_type, listing)) {
			entry->codec = suffix_of(entry->name, length);
			entry->shown[length - strlen(entry->codec->suffix)] = '\0';
		}
		if ((twin = sets_map_get(&shown, entry->shown)))
			twin->ambiguous = true;
		if (twin || strncmp(entry->shown, prefix, strlen(prefix)))
			*entry->shown = '\0';
		else if (sets_map_put(&shown, entry->shown, entry))
			result = sets_fail_errno(call, ENOMEM);
	}
	sets_map_free(&shown, NULL);
	return result;
}

static int size_entry(struct listing *listing, struct sets_call *call, struct entry *entry,
		      unsigned flags)
{
	if (!entry->codec || !*entry->shown)
		return 0;

	char *path = sets_path_join(listing->dir, entry->name);
	struct sets_stored stored = {listing->view->lower, path, entry->codec};
	if (!path)
		return sets_fail_errno(call, ENOMEM);
	/* What goes wrong with one entry is for its own stat to report. */
	if (entry->ambiguous || sets_stored_stat(&stored, call, flags, &entry->st))
		entry->st.size = SETS_NO_SIZE;
	entry->st.partial |= entry->st.size == SETS_NO_SIZE;
	free(path);
	return sets_call_check(call);
}

static int size_fully(struct sets_call *call, size_t number, void *arg)
{
	return size_entry(arg, call, entry_at(arg, number), 0);
}

int sets_view_list(struct sets_store *store, struct sets_call *call, const char *path,
		   const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_view *view = (struct sets_view *)store;
	bool details = flags & SETS_LIST_DETAILS;
	char *dir = sets_path_join(view->root, path);
	/* A name depends on the entries that have it without some suffixes. */
	char *stem = strndup(prefix, strcspn(prefix, "."));
	struct listing listing = {.view = view, .dir = dir};
	struct sets_found found;
	int result = dir && stem ? sets_store_list(view->lower, call, dir, stem, flags, collect,
						   &listing)
				 : sets_fail_errno(call, ENOMEM);
	size_t count = listing.entries.length / sizeof(struct entry *);

	if (result && call->error == ENOENT &&
	    !sets_view_find(view, call, path, SETS_STAT_TYPE, &found))
		sets_fail_errno(call, found.stored.codec ? ENOTDIR : ENOENT);
	if (!result)
		result = name_entries(&listing, call, count, prefix);
	if (!result && details && count)
		result = sets_task_each(call, count,
					store->remote ? REMOTE_WIDTH : sets_processors(),
					size_fully, &listing);
	for (size_t i = 0; i < count; i++) {
		struct entry *entry = entry_at(&listing, i);

		if (!result && !details)
			result = size_entry(&listing, call, entry, SETS_STAT_TYPE);
		if (!result && *entry->shown)
			result = each(call, entry->shown, &entry->st, arg);
		free(entry);
	}
	sets_map_free(&listing.stored, NULL);
	sets_buf_free(&listing.entries);
	free(stem);
	free(dir);
	return result;
}
