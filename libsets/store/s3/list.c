/* Listing keys, a page at a time. */
#include "config.h"

#include "store/s3/bucket.h"

#include "base/map.h"
#include "base/value.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROOT "/ListBucketResult"
#define PAGE_MAX 100000

struct item {
	struct item *next;
	struct sets_stat stat;
	bool decoded;
	char key[];
};

struct listing {
	size_t start; /* of a name in its key */
	const char *prefix;
	enum sets_s3_depth depth;
	sets_entry_fn *each;
	void *arg;
	struct item *items, **end;
	bool found;

	/* Of the page, and of the entry, that is being read. */
	struct sets_buf token, key, tag;
	struct sets_stat stat;
	size_t count;
	bool whole, truncated, encoded;
};

static void set_text(struct sets_buf *buf, const char *text)
{
	sets_buf_truncate(buf, 0);
	sets_buf_puts(buf, text);
}

static int add_item(struct listing *self, struct sets_call *call, const char *key)
{
	if (++self->count > PAGE_MAX)
		return sets_fail(call, EPROTO, "a page of the listing has over %d keys", PAGE_MAX);
	struct item *item = calloc(1, sizeof(*item) + strlen(key) + 1);
	if (!item || self->key.failed || self->tag.failed) {
		free(item);
		return sets_fail_errno(call, ENOMEM);
	}
	item->stat = self->stat;
	memcpy(item->key, key, strlen(key) + 1);
	*self->end = item;
	self->end = &item->next;
	sets_stat_init(&self->stat, S_IFREG);
	set_text(&self->key, "");
	set_text(&self->tag, "");
	return 0;
}

static int take_element(struct sets_call *call, const char *path, const char *text, void *arg)
{
	struct listing *self = arg;

	if (strncmp(path, ROOT, strlen(ROOT)))
		return 0;
	path += strlen(ROOT);
	if (!strcmp(path, "/Contents/Key")) {
		set_text(&self->key, text);
	} else if (!strcmp(path, "/Contents/ETag")) {
		set_text(&self->tag, text);
	} else if (!strcmp(path, "/Contents/Size")) {
		sets_parse_number(text, 0, INT64_MAX, &self->stat.size);
	} else if (!strcmp(path, "/Contents/LastModified")) {
		self->stat.mtime = sets_s3_time(text);
	} else if (!strcmp(path, "/Contents") && self->key.length) {
		sets_http_version(&self->stat, self->tag.length ? self->tag.data : NULL,
				  SETS_NO_TIME);
		return add_item(self, call, self->key.data);
	} else if (!strcmp(path, "/CommonPrefixes/Prefix")) {
		return add_item(self, call, text);
	} else if (!strcmp(path, "/NextContinuationToken")) {
		set_text(&self->token, text);
	}
	self->truncated |= !strcmp(path, "/IsTruncated") && !strcmp(text, "true");
	self->encoded |= !strcmp(path, "/EncodingType") && !strcmp(text, "url");
	self->whole = !*path;
	return 0;
}

/* Only the end of a page says whether its keys are escaped. */
static int decode(struct listing *self, struct sets_call *call, struct item *item)
{
	struct sets_span key = {item->key, strlen(item->key)};

	if (item->decoded)
		return 0;
	item->decoded = self->found = true;
	for (char *plus = item->key; self->encoded && (plus = strchr(plus, '+'));)
		*plus = ' ';
	if ((self->encoded && sets_unescape(key, item->key, key.length + 1) < 0) ||
	    strncmp(item->key, self->prefix, self->start))
		return sets_fail(call, EPROTO, "the listing has a key that was not asked for");
	return 0;
}

/* Whether a later page may still have a directory of this key's name, which would hide it. */
static bool may_be_hidden(const char *key, const char *last)
{
	size_t length = strlen(key);

	return !strncmp(key, last, length) && (unsigned char)last[length] < '/';
}

static int pass_on(struct listing *self, struct sets_call *call, struct item *item)
{
	return self->each ? self->each(call, item->key + self->start, &item->stat, self->arg) : 0;
}

/* Pass on the directories, and note them and the page's last key. */
static int pass_directories(struct listing *self, struct sets_call *call, struct sets_map *names,
			    struct sets_buf *last)
{
	for (struct item *item = self->items; item; item = item->next) {
		if (decode(self, call, item))
			return -1;
		if (!last->length || strcmp(item->key, last->data) > 0)
			set_text(last, item->key);
		char *slash = strchr(item->key + self->start, '/');
		if (!slash || self->depth != SETS_S3_CHILDREN)
			continue;
		*slash = '\0';
		sets_stat_init(&item->stat, S_IFDIR);
		if (sets_map_get(names, item->key))
			continue;
		if (sets_map_put(names, item->key, item))
			return sets_fail_errno(call, ENOMEM);
		if (pass_on(self, call, item))
			return -1;
	}
	return 0;
}

static int pass_page(struct listing *self, struct sets_call *call)
{
	struct sets_map directories = {0};
	struct sets_buf last = {0};
	struct item *done = NULL;
	int result = pass_directories(self, call, &directories, &last);
	bool more = self->truncated && self->depth == SETS_S3_CHILDREN && last.length;

	self->end = &self->items;
	for (struct item *item; (item = *self->end);) {
		bool shown = !result && !sets_map_get(&directories, item->key);

		if (shown && more && may_be_hidden(item->key, last.data)) {
			self->end = &item->next;
			continue;
		}
		if (shown)
			result = pass_on(self, call, item);
		*self->end = item->next;
		item->next = done;
		done = item;
	}
	sets_map_free(&directories, NULL);
	sets_buf_free(&last);
	for (struct item *next; done; done = next) {
		next = done->next;
		free(done);
	}
	return result;
}

static int read_page(struct sets_bucket *bucket, struct listing *self, struct sets_call *call)
{
	struct sets_buf query = {0};

	if (self->token.length) {
		sets_buf_puts(&query, "continuation-token=");
		sets_s3_escape(&query, self->token.data, "");
		sets_buf_puts(&query, "&");
	}
	sets_buf_printf(&query, "%sencoding-type=url&list-type=2&%sprefix=",
			self->depth == SETS_S3_ALL ? "" : "delimiter=%2F&",
			self->depth == SETS_S3_FIRST ? "max-keys=1&" : "");
	sets_s3_escape(&query, self->prefix, "");
	sets_buf_truncate(&self->token, 0);
	sets_stat_init(&self->stat, S_IFREG);
	self->count = 0;
	self->whole = self->truncated = self->encoded = false;
	int result = query.failed ? sets_fail_errno(call, ENOMEM)
				  : sets_s3_run(bucket, call,
						&(struct sets_s3_request){.key = "",
									  .query = query.data,
									  .each = take_element,
									  .arg = self});
	sets_buf_free(&query);
	if (!result && (!self->whole || (self->truncated && !self->token.length)))
		return sets_fail(call, EPROTO,
				 "the server's reply is not an S3 listing; check AWS_ENDPOINT_URL");
	return result;
}

int sets_s3_list(struct sets_bucket *bucket, struct sets_call *call, const char *path,
		 const char *prefix, enum sets_s3_depth depth, sets_entry_fn *each, void *arg)
{
	char *whole = sets_format("%s%s%s", path, *path ? "/" : "", prefix);
	struct listing self = {.start = strlen(path) + !!*path,
			       .prefix = whole,
			       .depth = depth,
			       .each = each,
			       .arg = arg,
			       .truncated = true};
	int result = whole ? 0 : sets_fail_errno(call, ENOMEM);

	self.end = &self.items;
	while (!result && self.truncated && !(self.found && depth == SETS_S3_FIRST))
		result = read_page(bucket, &self, call) ? -1 : pass_page(&self, call);
	for (struct item *next; self.items; self.items = next) {
		next = self.items->next;
		free(self.items);
	}
	sets_buf_free(&self.token);
	sets_buf_free(&self.key);
	sets_buf_free(&self.tag);
	free(whole);
	return result ? -1 : self.found;
}
