/*
 * Each level reads enough of its stream to tell what it is, and replays that to a decoder, an
 * archive's reader or the callback. Formats that keep their list of members at the end are opened
 * as the archive layer opens them, so that the names agree.
 */
#include "config.h"

#include "codec/unpack.h"

#include "codec/archive.h"
#include "codec/decoded.h"
#include "codec/reader.h"
#include "codec/seeker.h"
#include "codec/slice.h"
#include "layer/compress/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LINK_NAMES_MAX (64 << 20)
#define ZSTD_RESERVED_BIT 8 /* in the byte after the magic */

struct walk {
	sets_leaf_fn *each;
	void *arg;
	struct sets_identity identity;
	struct sets_buf path;
	struct sets_call reported; /* the failure that the last leaf gave */
};

/* Bytes at one depth of nesting. */
struct level {
	struct sets_stream stream; /* the head, then the rest */
	const char *head;
	size_t head_length, replayed;
	struct sets_stream *rest;
	int status; /* of rest: 1 until it ends or fails */
	struct sets_call failure;

	struct sets_file *file;	   /* the same bytes, if they can be read anywhere */
	const struct level *outer; /* what they were decoded from, or NULL */
	unsigned depth;
};

struct delivery {
	struct sets_stream stream;
	struct level *level;
	struct walk *walk;
};

static int visit(struct walk *walk, struct sets_call *call, struct level *level);

/* Whether more bytes could change what the head says. Text has no NUL; a disc image's start does.
 */
static bool is_short(const void *head, size_t length)
{
	if (length >= SETS_UNPACK_LONG_HEAD)
		return false;
	if (!length || memchr(head, '\0', length))
		return length < SETS_UNPACK_HEAD || !sets_codec_of_content(head, length);
	return length < SETS_UNPACK_HEAD && !memchr(head, '\n', length);
}

bool sets_maybe_packed(const void *head, size_t length, bool whole)
{
	return sets_codec_of_content(head, length) || sets_format_of_content(head, length) ||
	       (!whole && is_short(head, length));
}

static ssize_t read_rest(struct level *level, struct sets_call *call, void *bytes, size_t length)
{
	if (level->status <= 0)
		return level->status ? sets_fail_as(call, &level->failure) : 0;

	ssize_t got = sets_stream_read(level->rest, call, bytes, length);
	level->status = got > 0 ? 1 : (int)got;
	return got < 0 ? sets_fail_as(&level->failure, call) : got;
}

static ssize_t level_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			  size_t length)
{
	struct level *level = (struct level *)stream;

	if (level->replayed == level->head_length)
		return read_rest(level, call, bytes, length);
	length = MIN(length, level->head_length - level->replayed);
	memcpy(bytes, level->head + level->replayed, length);
	level->replayed += length;
	return (ssize_t)length;
}

static struct level level_of(struct sets_stream *rest, struct sets_file *file, unsigned depth)
{
	return (struct level){.stream.read = level_read,
			      .head = "",
			      .rest = rest,
			      .status = 1,
			      .file = file,
			      .depth = depth};
}

static ssize_t delivery_read(struct sets_stream *stream, struct sets_call *call, void *bytes,
			     size_t length)
{
	struct delivery *self = (struct delivery *)stream;
	ssize_t got = level_read(&self->level->stream, call, bytes, length);

	return got < 0 ? sets_fail_as(&self->walk->reported, call) : got;
}

static int deliver(struct walk *walk, struct sets_call *call, struct level *level)
{
	struct delivery content = {.stream.read = delivery_read, .level = level, .walk = walk};
	struct sets_leaf leaf = {.path = walk->path.length ? walk->path.data : "",
				 .plain = !level->depth,
				 .content = &content.stream};

	walk->reported.error = 0;
	return walk->each(call, &leaf, walk->arg);
}

/* Deliver the call's failure under the present path. */
static int deliver_failure(struct walk *walk, struct sets_call *call)
{
	struct level failed = level_of(NULL, NULL, 1);

	failed.status = sets_fail_as(&failed.failure, call);
	return deliver(walk, call, &failed);
}

/* The same for an archive, unless its last member has just said so. */
static int deliver_damage(struct walk *walk, struct sets_call *call)
{
	if (walk->reported.error && !strcmp(walk->reported.cause, call->cause))
		return 0;
	return deliver_failure(walk, call);
}

/* Visit a member, or with no content deliver the call's failure under its name. */
static int visit_member(struct walk *walk, struct sets_call *call, const char *path,
			struct sets_stream *content, struct sets_file *file, unsigned depth)
{
	struct level level = level_of(content, file, depth);
	size_t before = walk->path.length;

	sets_buf_printf(&walk->path, "%s%s", before ? "/" : "", path);
	if (walk->path.failed)
		sets_fail_errno(call, ENOMEM);
	int result = content && !walk->path.failed ? visit(walk, call, &level)
						   : deliver_failure(walk, call);
	sets_buf_truncate(&walk->path, before);
	return result;
}

static int visit_inode(struct walk *walk, struct sets_call *call, struct sets_archive *archive,
		       const char *path, const struct sets_inode *inode, unsigned depth)
{
	if (!inode || !S_ISREG(inode->member.mode))
		return 0;

	struct sets_file *file = sets_archive_read(archive, call, &inode->member);
	struct sets_file_stream content = sets_stream_of_file(file, 0);
	int result = visit_member(walk, call, path, file ? &content.stream : NULL, file, depth);
	sets_file_close(file);
	return result;
}

/* Visit every member of the archive in a file, or only those in `names`, each with its NUL. */
static int visit_catalog(struct walk *walk, struct sets_call *call, struct sets_file *file,
			 unsigned depth, const struct sets_buf *names)
{
	struct sets_archive *archive =
		file ? sets_archive_open(call, file, &walk->identity, &depth) : NULL;
	const struct sets_call *damage = NULL;
	const struct sets_catalog *catalog =
		archive ? sets_archive_catalog(archive, call, &damage) : NULL;
	const struct sets_inode *inode = catalog && !names ? STAILQ_FIRST(&catalog->inodes) : NULL;
	bool failed = !catalog;
	int result = 0;

	for (; inode && !result && !(failed = sets_call_check(call));
	     inode = STAILQ_NEXT(inode, next))
		result = visit_inode(walk, call, archive, inode->path, inode, depth);
	for (size_t at = 0; names && at < names->length && !result && !failed;
	     at += strlen(names->data + at) + 1) {
		const struct sets_node *node = sets_map_get(&catalog->nodes, names->data + at);

		result =
			node ? visit_inode(walk, call, archive, node->path, node->inode, depth) : 0;
		failed = sets_call_check(call);
	}
	if (damage && !failed && !result)
		failed = sets_fail_as(call, damage);
	sets_archive_close(archive);
	return failed && !result ? deliver_damage(walk, call) : result;
}

static int visit_in_order(struct walk *walk, struct sets_call *call, struct level *level,
			  enum sets_format format)
{
	const struct level *origin = level;
	unsigned depth = level->depth;
	struct sets_reader *reader = sets_nest(call, &depth)
					     ? NULL
					     : sets_reader_of_stream(call, format, &level->stream);
	struct sets_buf links = {0};
	struct sets_entry entry;
	int found = reader ? 1 : -1, result = 0;

	/* The bytes of a hard link have gone by. Only a file can give them again, in a second pass.
	 */
	while (origin->outer)
		origin = origin->outer;
	while (found > 0 && !result && (found = sets_reader_next(reader, call, &entry)) > 0) {
		if (!entry.elsewhere && S_ISREG(entry.member.mode))
			result = visit_member(walk, call, entry.path, sets_reader_content(reader),
					      NULL, depth);
		else if (entry.elsewhere && origin->file)
			sets_buf_add(&links, entry.path, strlen(entry.path) + 1);
		if (links.failed || links.length > LINK_NAMES_MAX)
			found = sets_fail(
				call, EFBIG,
				"the names of its hard links are over the limit of %d MiB",
				LINK_NAMES_MAX >> 20);
	}
	sets_reader_free(reader);
	if (!found && level->depth && sets_stream_drain(&level->stream, call) < 0)
		found = -1;
	if (found < 0)
		result = deliver_damage(walk, call);
	else if (!result && links.length)
		result = visit_catalog(walk, call, origin->file, origin->depth, &links);
	sets_buf_free(&links);
	return result;
}

/* A level's bytes as a file of known size, set aside if they are not one already. */
static struct sets_file *as_file(struct walk *walk, struct sets_call *call, struct level *level)
{
	struct sets_file *file =
		level->file ? sets_file_lend(call, level->file)
			    : sets_seeker_of_stream(call, &level->stream, walk->identity.secret);

	if (file)
		file->stat.size = sets_decoded_size(file, call);
	return file;
}

static int visit_decoded(struct walk *walk, struct sets_call *call, struct level *level,
			 const struct sets_codec *codec)
{
	struct level inner = level_of(NULL, NULL, level->depth);
	struct sets_stream *decoder = NULL;
	struct sets_file_stream whole;

	inner.outer = level;
	if (sets_nest(call, &inner.depth))
		return deliver_failure(walk, call);
	/* One of our layouts that is not valid zstd can be read only by the table at its end. */
	if (sets_layout_marked(level->head, level->head_length) &&
	    (level->file || level->head[4] & ZSTD_RESERVED_BIT)) {
		inner.file = sets_decoded_open_as(call, codec, as_file(walk, call, level),
						  &walk->identity);
		whole = sets_stream_of_file(inner.file, 0);
		inner.rest = inner.file ? &whole.stream : NULL;
	} else {
		inner.rest = decoder = sets_decode(call, codec, &level->stream);
	}

	int result = inner.rest ? visit(walk, call, &inner) : deliver_failure(walk, call);
	sets_stream_close(decoder);
	sets_file_close(inner.file);
	return result;
}

static int dispatch(struct walk *walk, struct sets_call *call, struct level *level)
{
	enum sets_format format = sets_format_of_content(level->head, level->head_length);
	const struct sets_codec *codec = sets_codec_of_content(level->head, level->head_length);

	if (format == SETS_FORMAT_ZIP || format == SETS_FORMAT_7Z) {
		struct sets_file *file = as_file(walk, call, level);
		int result = visit_catalog(walk, call, file, level->depth, NULL);

		sets_file_close(file);
		return result;
	}
	if (format)
		return visit_in_order(walk, call, level, format);
	return codec ? visit_decoded(walk, call, level, codec) : deliver(walk, call, level);
}

static int visit(struct walk *walk, struct sets_call *call, struct level *level)
{
	char *head = NULL;

	if (is_short(level->head, level->head_length)) {
		head = malloc(SETS_UNPACK_LONG_HEAD);
		if (!head) {
			sets_fail_errno(call, ENOMEM);
			return deliver_failure(walk, call);
		}
		level->head = memcpy(head, level->head, level->head_length);
		while (level->status > 0 && is_short(head, level->head_length)) {
			ssize_t got = read_rest(level, call, head + level->head_length,
						SETS_UNPACK_LONG_HEAD - level->head_length);

			level->head_length += (size_t)MAX(got, 0);
		}
	}

	int result = dispatch(walk, call, level);
	free(head);
	return result;
}

int sets_unpack(struct sets_call *call, const struct sets_packed *input, sets_leaf_fn *each,
		void *arg)
{
	struct walk walk = {.each = each, .arg = arg, .identity.secret = !input->may_spill};
	struct level level = level_of(input->rest, input->file, 0);

	if (input->head_length) {
		level.head = input->head;
		level.head_length = input->head_length;
	}

	int result = visit(&walk, call, &level);
	sets_buf_free(&walk.path);
	return result;
}
