/*
 * Making an object, from content or from another object: in one request, or in parts that go in
 * parallel. Parts are read from the content as they are sent, so none is held in memory.
 */
#include "config.h"

#include "store/s3/bucket.h"

#include "base/task.h"
#include "store/rules.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PART (INT64_C(16) << 20)
#define COPIED_PART (INT64_C(256) << 20)
#define PARTS_MAX 10000
/* While the size is unknown, the parts double after this many. */
#define PARTS_ALIKE 1000
#define WIDTH 12
#define TAG_MAX 128

struct upload {
	struct sets_bucket *bucket;
	const char *key;
	const struct sets_change *change;
	const char *source; /* or, with no change, the header that names what to copy */
	_Atomic int64_t size;
	int64_t part_size;
	bool growing;
	struct sets_buf id; /* escaped */
	char (*tags)[TAG_MAX];
	char tag[TAG_MAX]; /* of the whole */
};

static int take_tag(struct sets_call *call, const char *path, const char *text, void *tag)
{
	(void)call;
	if (!strcmp(strrchr(path, '/'), "/ETag"))
		snprintf(tag, TAG_MAX, "%s", text);
	return 0;
}

/* The new object's tag comes in a header, or in the XML that ends a long operation. */
static int send_for_tag(struct upload *self, struct sets_call *call, struct sets_s3_request request,
			bool in_xml, char tag[TAG_MAX])
{
	request.key = self->key;
	request.each = in_xml ? take_tag : NULL;
	request.arg = tag;
	struct sets_transfer *reply = sets_s3_send(self->bucket, call, &request);
	if (!reply)
		return -1;
	const char *header = in_xml ? NULL : sets_transfer_header(reply, "ETag");
	if (header)
		snprintf(tag, TAG_MAX, "%s", header);
	sets_transfer_free(reply);
	return *tag ? 0
		    : sets_fail(call, EPROTO,
				"the server did not confirm the upload; check AWS_ENDPOINT_URL");
}

/* Send the request that makes the object appear, on the change's conditions. */
static int conclude(struct upload *self, struct sets_call *call, struct sets_s3_request request,
		    bool in_xml)
{
	const struct sets_change *change = self->change;
	const char *tag = change ? sets_http_tag(change->base) : NULL;
	struct sets_store *store = &self->bucket->store;
	char condition[SETS_VERSION_MAX + 16];

	if (!change || !(change->exclusive || change->base))
		return send_for_tag(self, call, request, in_xml, self->tag);
	/* Some servers ignore a condition, and MinIO one on a key that has gone. */
	if (change->base && sets_rule_commit(store, call, self->key, change) < 0)
		return -1;
	snprintf(condition, sizeof(condition), "If-Match: %s", tag ? tag : "*");
	request.headers[0] = change->exclusive ? "If-None-Match: *" : condition;
	if (!send_for_tag(self, call, request, in_xml, self->tag))
		return 0;
	if (call->error == ESTALE || (call->error == ENOENT && change->base))
		return change->exclusive
			       ? sets_fail_errno(call, EEXIST)
			       : sets_fail(call, ESTALE, "it has been changed by someone else");
	if (call->error != ENOTSUP || sets_rule_commit(store, call, self->key, change) < 0)
		return -1;
	request.headers[0] = NULL;
	return send_for_tag(self, call, request, in_xml, self->tag);
}

/* Wait until content of unknown size reaches past `end`, or ends; and then find where, by halves.
 */
static int await_content(struct upload *self, struct sets_call *call, int64_t end)
{
	char byte;

	if (!self->change)
		return 0;
	for (int64_t start = 0, at = end, beyond = end + 1; self->size == SETS_NO_SIZE;) {
		ssize_t got = sets_file_read(self->change->content, call, &byte, 1, at);

		if (got < 0 || (got && at == end))
			return got < 0 ? -1 : 0;
		start = got ? at + 1 : start;
		beyond = got ? beyond : at;
		at = start + (beyond - start) / 2;
		if (start == beyond)
			self->size = start;
	}
	return 0;
}

static int64_t part_start(const struct upload *self, size_t index)
{
	int64_t start = 0, size = self->part_size;

	for (; self->growing && index > PARTS_ALIKE; index -= PARTS_ALIKE) {
		start += PARTS_ALIKE * size;
		size *= size < (INT64_C(4) << 30) ? 2 : 1;
	}
	return start + (int64_t)index * size;
}

static int send_part(struct sets_call *call, size_t index, void *arg)
{
	struct upload *self = arg;
	int64_t start = part_start(self, index), end = part_start(self, index + 1);
	struct sets_s3_request request = {.method = "PUT", .insistent = true};
	char range[96];

	if (await_content(self, call, end))
		return -1;
	int64_t size = self->size;
	if (size != SETS_NO_SIZE && end > size)
		end = size;
	if (start >= end)
		return 0;
	snprintf(range, sizeof(range), "x-amz-copy-source-range:bytes=%" PRId64 "-%" PRId64, start,
		 end - 1);
	if (self->change) {
		request.upload = (struct sets_upload){self->change->content, start, end - start};
	} else {
		request.headers[0] = self->source;
		request.headers[1] = range;
	}
	char *query = sets_format("partNumber=%zu&%s", index + 1, self->id.data);
	request.query = query;
	int result = query ? send_for_tag(self, call, request, !self->change, self->tags[index])
			   : sets_fail_errno(call, ENOMEM);
	free(query);
	return result;
}

static int complete(struct upload *self, struct sets_call *call)
{
	struct sets_buf xml = {0};

	if (self->size == SETS_NO_SIZE)
		return sets_fail(call, EFBIG, "it is too large for %d parts", PARTS_MAX);
	sets_buf_puts(&xml, "<CompleteMultipartUpload>");
	for (size_t i = 0; i < PARTS_MAX && *self->tags[i]; i++) {
		sets_buf_printf(&xml, "<Part><PartNumber>%zu</PartNumber><ETag>", i + 1);
		for (const char *at = self->tags[i]; *at; at++)
			sets_buf_printf(&xml, strchr("<>&", *at) ? "&#%d;" : "%c", *at);
		sets_buf_puts(&xml, "</ETag></Part>");
	}
	sets_buf_puts(&xml, "</CompleteMultipartUpload>");

	struct sets_file *body = xml.failed ? NULL : sets_file_of_bytes(call, xml.data, xml.length);
	int result =
		body ? conclude(self, call,
				(struct sets_s3_request){.method = "POST",
							 .query = self->id.data,
							 .upload = {body, 0, (int64_t)xml.length},
							 .insistent = true},
				true)
		     : sets_fail_errno(call, ENOMEM);
	sets_file_close(body);
	sets_buf_free(&xml);
	return result;
}

static int take_id(struct sets_call *call, const char *path, const char *text, void *id)
{
	(void)call;
	if (!strcmp(path, "/InitiateMultipartUploadResult/UploadId")) {
		sets_buf_puts(id, "uploadId=");
		sets_s3_escape(id, text, "");
	}
	return 0;
}

static int send_parts(struct upload *self, struct sets_call *call)
{
	struct sets_s3_request begin = {.method = "POST",
					.key = self->key,
					.query = "uploads=",
					.each = take_id,
					.arg = &self->id};
	size_t count = PARTS_MAX;

	self->growing = self->size == SETS_NO_SIZE;
	if (!self->growing) {
		while (self->part_size * PARTS_MAX < self->size)
			self->part_size += PART;
		count = (size_t)((self->size - 1) / self->part_size + 1);
	}
	if (sets_s3_run(self->bucket, call, &begin))
		return -1;
	if (!self->id.length || self->id.failed)
		return sets_fail(call, EPROTO, "the server did not begin the upload");
	self->tags = calloc(PARTS_MAX, TAG_MAX);
	if (!self->tags)
		sets_fail_errno(call, ENOMEM);
	else if (!sets_task_each(call, count, WIDTH, send_part, self) && !complete(self, call))
		return 0;

	/* Parts that are left behind are charged for. */
	struct sets_call tidying = sets_rule_tidying(call);
	sets_s3_run(self->bucket, &tidying,
		    &(struct sets_s3_request){
			    .method = "DELETE", .key = self->key, .query = self->id.data});
	return -1;
}

/*
 * Content may come from the object that it replaces, which MinIO locks for as long as a conditional
 * upload lasts. Reading it through first brings that into the cache.
 */
static int gather(struct upload *self, struct sets_call *call)
{
	char bytes[64 << 10];
	ssize_t got = 1;

	for (int64_t at = 0; at < self->size && got > 0; at += got)
		got = sets_file_read(self->change->content, call, bytes, sizeof(bytes), at);
	return got < 0 ? -1 : 0;
}

static int make_object(struct upload *self, struct sets_call *call)
{
	struct sets_s3_request request = {.method = "PUT", .headers = {self->source}};

	if (await_content(self, call, self->part_size))
		return -1;
	if (self->size != SETS_NO_SIZE && self->size <= self->part_size) {
		if (self->change && self->change->base && gather(self, call))
			return -1;
		if (self->change)
			request.upload = (struct sets_upload){self->change->content, 0, self->size};
		/* A second try of a conditional request could trip over the first. */
		request.insistent =
			!self->change || !(self->change->exclusive || self->change->base);
		return conclude(self, call, request, !self->change);
	}
	int result = send_parts(self, call);
	sets_buf_free(&self->id);
	free(self->tags);
	return result;
}

int sets_s3_commit(struct sets_store *store, struct sets_call *call, const char *key,
		   const struct sets_change *change, struct sets_stat *st)
{
	struct upload self = {.bucket = (struct sets_bucket *)store,
			      .key = key,
			      .change = change,
			      .size = change->content->stat.size,
			      .part_size = PART};
	struct sets_call probe = *call;
	struct sets_stat now;

	if (make_object(&self, call))
		return -1;
	sets_stat_init(st, S_IFREG);
	st->size = self.size;
	st->mtime = sets_wall() / SETS_SECOND * SETS_SECOND;
	sets_http_version(st, self.tag, SETS_NO_TIME);
	/* The reply does not give the time that the server recorded. */
	if (!change->own_name && !sets_s3_head(self.bucket, &probe, key, &now) &&
	    !strcmp(now.version, st->version))
		*st = now;
	return 0;
}

int sets_s3_copy(struct sets_bucket *bucket, struct sets_call *call, const char *from,
		 const char *to, int64_t size)
{
	struct upload self = {.bucket = bucket, .key = to, .size = size, .part_size = COPIED_PART};
	struct sets_buf source = {0};

	if (size == SETS_NO_SIZE)
		return sets_fail(call, EPROTO, "the server does not give the object's size");
	sets_buf_printf(&source, "x-amz-copy-source:/%s/", bucket->name);
	sets_s3_escape(&source, from, "/");
	self.source = source.data;
	int result = source.failed ? sets_fail_errno(call, ENOMEM) : make_object(&self, call);
	sets_buf_free(&source);
	return result;
}
