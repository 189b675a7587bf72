#include "config.h"

#include "store/sftp/files.h"

#include <stdlib.h>
#include <string.h>

#define FOR_READING 0x01U
#define FOR_CREATING 0x2aU /* write, create, exclusive */

/* Together these fill ssh's window of 2 MiB. */
#define DEPTH 32
#define PIECE_MAX (64 << 10)
#define PIECE_SAFE (32 << 10)
#define OVERLAP 64
#define COPY_PIECE (4 << 20)
#define PATCH_MIN (1 << 20)
/* A file that was written this lately may be a log that is still growing. */
#define LIVE (3600 * SETS_SECOND)

static const struct sets_attributes no_attributes = {0, SETS_NO_OWNER, SETS_NO_OWNER, SETS_NO_TIME};

static int64_t least(int64_t one, int64_t other)
{
	return one < other ? one : other;
}

static int64_t piece_size(const struct sets_sftp_link *link)
{
	return sets_sftp_offers(link, SFTP_LIMITS) ? PIECE_MAX : PIECE_SAFE;
}

static bool same_version(const struct sets_stat *st, const char *version)
{
	return sets_version_agrees(st->version, version);
}

static int await_handle(struct sets_sftp_link *link, struct sets_call *call,
			struct sets_sftp_ask *opening, struct sets_span *handle)
{
	if (sets_sftp_await(link, call, opening, SFTP_HANDLE))
		return -1;
	*handle = sets_sftp_bytes(opening);
	return sets_sftp_check(call, opening);
}

/*
 * Reading. Each piece is followed by a stat of the open file, and is passed on only if that shows
 * the same version, or a longer file in which the piece still joins the one before.
 */

struct piece {
	struct sets_sftp_ask data, after;
	int64_t start, end;
};

struct reading {
	struct sets_sftp_link *link;
	struct sets_get *get;
	struct sets_sftp_ask opening, before;
	struct sets_span handle;
	struct sets_answer answer;
	int64_t first, next, asked, end; /* where it began, is delivered, is requested, will end */
	char joint[OVERLAP];		 /* the bytes before `next` */
	struct piece pieces[DEPTH];
	unsigned sent, taken;
	bool answered;
};

static int64_t overlap_at(const struct reading *self, int64_t offset)
{
	return least(OVERLAP, offset - self->first);
}

static void drop_piece(struct reading *self, struct piece *piece)
{
	sets_sftp_drop(self->link, &piece->data);
	sets_sftp_drop(self->link, &piece->after);
}

static void ask_piece(struct reading *self, struct piece *piece, int64_t start, int64_t end)
{
	int64_t from = start - overlap_at(self, start);

	drop_piece(self, piece);
	piece->start = start;
	piece->end = end;
	sets_sftp_send(self->link, &piece->data, SFTP_READ, "bqu", self->handle, from,
		       (uint32_t)(end - from));
	sets_sftp_send(self->link, &piece->after, SFTP_FSTAT, "b", self->handle);
}

static void ask_ahead(struct reading *self, unsigned depth)
{
	int64_t size = piece_size(self->link) - OVERLAP;

	while (self->asked < self->end && self->sent - self->taken < depth) {
		int64_t start = self->asked;

		self->asked += least(size, self->end - start);
		ask_piece(self, &self->pieces[self->sent++ % DEPTH], start, self->asked);
	}
}

static int fail_changed(struct reading *self, struct sets_call *call)
{
	sets_fail(call, ESTALE, SETS_CHANGED_MIDWAY);
	call->transient = !self->answered;
	return -1;
}

static int deliver(struct reading *self, struct sets_call *call, struct sets_span bytes)
{
	if (!self->answered && self->get->answered(self->get, call, &self->answer))
		return -1;
	self->answered = true;
	return bytes.length ? self->get->data(self->get, call, bytes.at, bytes.length) : 0;
}

/* Files such as those of /proc have content, though their size is 0. They are read to their end. */
static bool is_unsized(const struct reading *self)
{
	return self->answer.stat.size <= 0 && !self->first;
}

static int take_piece(struct reading *self, struct sets_call *call, struct piece *piece)
{
	struct sets_stat *st = &self->answer.stat, now;
	size_t overlap = (size_t)overlap_at(self, piece->start);
	struct sets_span bytes = {"", 0};

	if (sets_sftp_finish_stat(self->link, call, &piece->after, &now))
		return -1;
	if (!sets_sftp_await(self->link, call, &piece->data, SFTP_DATA))
		bytes = sets_sftp_bytes(&piece->data);
	else if (call->error != SFTP_END)
		return -1;
	piece->data.bad |= (int64_t)bytes.length > piece->end - piece->start + (int64_t)overlap;
	if (sets_sftp_check(call, &piece->data))
		return -1;
	if (st->size != SETS_NO_SIZE && !same_version(&now, st->version) &&
	    (now.size <= st->size || bytes.length < overlap ||
	     memcmp(bytes.at, self->joint, overlap)))
		return fail_changed(self, call);
	if (bytes.length <= overlap) {
		if (!is_unsized(self))
			return sets_fail(call, EIO, "the file is shorter than the server says");
		self->end = self->next;
		return 0;
	}
	if (is_unsized(self)) {
		st->size = SETS_NO_SIZE;
		*st->version = '\0';
		self->answer.ranged = false;
	}
	self->next += (int64_t)(bytes.length - overlap);
	size_t joint = (size_t)overlap_at(self, self->next);
	memcpy(self->joint, bytes.at + bytes.length - joint, joint);
	return deliver(self, call, (struct sets_span){bytes.at + overlap, bytes.length - overlap});
}

/* A second request would find a growing log changed, so that is read through one handle. */
static void choose_range(struct reading *self)
{
	const struct sets_stat *st = &self->answer.stat;
	const struct sets_get *get = self->get;
	bool live = !get->offset && (get->flags & SETS_OPEN_SEQUENTIAL) && st->size > get->length &&
		    st->mtime > sets_wall() - LIVE;

	self->answer.ranged =
		get->length != SETS_NO_SIZE && !live && *st->version && st->size != SETS_NO_SIZE;
	self->first = self->next = self->asked = self->answer.ranged ? get->offset : 0;
	self->end = is_unsized(self)	  ? INT64_MAX
		    : self->answer.ranged ? least(st->size, get->offset + get->length)
					  : st->size;
}

static int check_regular(struct sets_call *call, const struct sets_stat *st)
{
	if (S_ISDIR(st->mode) || S_ISLNK(st->mode))
		return sets_fail_errno(call, S_ISDIR(st->mode) ? EISDIR : ELOOP);
	return S_ISREG(st->mode) ? 0 : sets_fail(call, EINVAL, "not a regular file");
}

static int read_pieces(struct reading *self, struct sets_call *call)
{
	struct sets_stat st;

	sets_sftp_send(self->link, &self->before, SFTP_FSTAT, "b", self->handle);
	choose_range(self);
	ask_ahead(self, is_unsized(self) ? 1 : DEPTH);
	if (sets_sftp_finish_stat(self->link, call, &self->before, &st) || check_regular(call, &st))
		return -1;
	bool foreseen = st.size == self->answer.stat.size && st.mtime == self->answer.stat.mtime;
	self->answer.stat = st;
	if (!foreseen) {
		self->sent = 0;
		choose_range(self);
	}
	while (self->next < self->end) {
		struct piece *piece = &self->pieces[self->taken % DEPTH];

		ask_ahead(self, is_unsized(self) ? 1 : DEPTH);
		if (sets_call_check(call) || take_piece(self, call, piece))
			return -1;
		if (self->next < least(piece->end, self->end)) {
			ask_piece(self, piece, self->next, piece->end);
		} else {
			drop_piece(self, piece);
			self->taken++;
		}
	}
	return deliver(self, call, (struct sets_span){0});
}

int sets_sftp_get(struct sets_sftp_link *link, struct sets_call *call, const char *path,
		  const struct sets_stat *listed, struct sets_get *get)
{
	struct reading self = {.link = link, .get = get};
	struct sets_stat *st = &self.answer.stat;

	/* Opening a pipe would hold up every request behind it, so look first. */
	if (listed && !get->unless) {
		*st = *listed;
	} else {
		sets_sftp_send(link, &self.before, SFTP_LSTAT, "p", path);
		if (sets_sftp_finish_stat(link, call, &self.before, st) || check_regular(call, st))
			return -1;
	}
	if (get->unless && st->size && !strcmp(get->unless, st->version))
		return get->answered(get, call, &(struct sets_answer){.unchanged = true});

	sets_sftp_send(link, &self.opening, SFTP_OPEN, "pua", path, FOR_READING, &no_attributes);
	int result = await_handle(link, call, &self.opening, &self.handle)
			     ? -1
			     : read_pieces(&self, call);
	for (size_t i = 0; i < DEPTH; i++)
		drop_piece(&self, &self.pieces[i]);
	sets_sftp_drop(link, &self.opening);
	return result;
}

/* Writing */

struct writing {
	struct sets_sftp_link *link;
	const struct sets_change *change;
	struct sets_sftp_ask opening, old_opening, look;
	struct sets_span handle, old_handle;
	struct sets_stat old; /* its mode is 0 if there is no such file */
	struct sets_sftp_ask asks[DEPTH];
	unsigned sent, taken;
	char bytes[PIECE_MAX];
};

static int settle(struct writing *self, struct sets_call *call, unsigned left)
{
	while (self->sent - self->taken > left)
		if (sets_sftp_finish(self->link, call, &self->asks[self->taken++ % DEPTH]))
			return call->error == EIO && !call->transient
				       ? sets_fail(call, EIO, "%s to a write; its disk may be full",
						   call->cause)
				       : -1;
	return 0;
}

static struct sets_sftp_ask *next_ask(struct writing *self)
{
	return &self->asks[self->sent++ % DEPTH];
}

static int write_range(struct writing *self, struct sets_call *call, int64_t at, int64_t end)
{
	for (ssize_t got = 1; at < end && got; at += got) {
		got = sets_file_read(self->change->content, call, self->bytes,
				     (size_t)least(piece_size(self->link), end - at), at);
		if (got < 0 || sets_call_check(call) || settle(self, call, DEPTH - 1))
			return -1;
		if (got)
			sets_sftp_send(self->link, next_ask(self), SFTP_WRITE, "bqb", self->handle,
				       at, (struct sets_span){self->bytes, (size_t)got});
	}
	return 0;
}

static int copy_range(struct writing *self, struct sets_call *call, int64_t at, int64_t end)
{
	for (; at < end; at += COPY_PIECE) {
		if (settle(self, call, DEPTH - 1))
			return -1;
		sets_sftp_send(self->link, next_ask(self), SFTP_EXTENDED, "sbqqbq", SFTP_COPY_DATA,
			       self->old_handle, at, least(COPY_PIECE, end - at), self->handle, at);
	}
	return 0;
}

/* Whether the server can copy what has not changed, from a handle that this opens. */
static bool open_base(struct writing *self, const struct sets_call *call, const char *path)
{
	const struct sets_change *change = self->change;
	struct sets_call probe = *call;
	struct sets_stat st;

	if (!change->patch || !change->base || change->content->stat.size < PATCH_MIN ||
	    !self->old.mode || !sets_sftp_offers(self->link, SFTP_COPY_DATA))
		return false;
	sets_sftp_send(self->link, &self->old_opening, SFTP_OPEN, "pua", path, FOR_READING,
		       &no_attributes);
	if (await_handle(self->link, &probe, &self->old_opening, &self->old_handle))
		return false;
	sets_sftp_send(self->link, &self->look, SFTP_FSTAT, "b", self->old_handle);
	return !sets_sftp_finish_stat(self->link, &probe, &self->look, &st) &&
	       same_version(&st, change->base);
}

static int write_content(struct writing *self, struct sets_call *call, const char *path)
{
	const struct sets_change *change = self->change;
	int64_t at = 0, size = change->content->stat.size;

	if (!open_base(self, call, path))
		return write_range(self, call, 0, size == SETS_NO_SIZE ? INT64_MAX : size);
	for (size_t i = 0; i < change->extent_count; i++) {
		struct sets_extent extent = change->extents[i];

		if (copy_range(self, call, at, extent.offset) ||
		    write_range(self, call, extent.offset, extent.offset + extent.length))
			return -1;
		at = extent.offset + extent.length;
	}
	return copy_range(self, call, at, size);
}

/* A server may refuse any of these, as it does an owner, so each is asked for alone. */
static void set_attributes(struct writing *self)
{
	const struct sets_change *change = self->change;
	struct sets_attributes each[] = {no_attributes, no_attributes, no_attributes,
					 no_attributes};

	if (self->old.mode) {
		each[0].gid = self->old.gid;
		each[1].uid = self->old.uid;
	}
	each[2].mode = change->mode ? change->mode : self->old.mode;
	each[3].mtime = change->mtime;
	for (size_t i = 0; i < SETS_COUNT(each); i++)
		if (each[i].mode || each[i].mtime != SETS_NO_TIME ||
		    (each[i].uid & each[i].gid) != SETS_NO_OWNER)
			sets_sftp_send(self->link, NULL, SFTP_FSETSTAT, "ba", self->handle,
				       &each[i]);
}

static int conclude(struct writing *self, struct sets_call *call, struct sets_stat *st)
{
	if (settle(self, call, DEPTH - 2))
		return -1;
	set_attributes(self);
	if (self->change->durable && sets_sftp_offers(self->link, SFTP_FSYNC))
		sets_sftp_send(self->link, next_ask(self), SFTP_EXTENDED, "sb", SFTP_FSYNC,
			       self->handle);
	sets_sftp_send(self->link, &self->look, SFTP_FSTAT, "b", self->handle);
	sets_sftp_send(self->link, next_ask(self), SFTP_CLOSE, "b", self->handle);
	/* The server may give the number to another file now, so it must not be closed again. */
	sets_buf_free(&self->opening.reply);
	return settle(self, call, 0) ? -1
				     : sets_sftp_finish_stat(self->link, call, &self->look, st);
}

int sets_sftp_put(struct sets_sftp_link *link, struct sets_call *call, const char *temporary,
		  const char *path, const struct sets_change *change, struct sets_stat *st)
{
	struct writing *self = calloc(1, sizeof(*self));
	struct sets_attributes initial = no_attributes;

	if (!self)
		return sets_fail_errno(call, ENOMEM);
	self->link = link;
	self->change = change;
	if (!change->exclusive) {
		sets_sftp_send(link, &self->look, SFTP_LSTAT, "p", path);
		if (sets_sftp_finish_stat(link, call, &self->look, &self->old) ||
		    !S_ISREG(self->old.mode))
			self->old.mode = 0;
	}
	initial.mode = change->mode	? change->mode
		       : self->old.mode ? self->old.mode
					: S_IFREG | 0644;
	sets_sftp_send(link, &self->opening, SFTP_OPEN, "pua", temporary, FOR_CREATING, &initial);
	bool failed = await_handle(link, call, &self->opening, &self->handle) ||
		      write_content(self, call, path) || conclude(self, call, st);
	for (size_t i = 0; i < DEPTH; i++)
		sets_sftp_drop(link, &self->asks[i]);
	sets_sftp_drop(link, &self->look);
	sets_sftp_drop(link, &self->opening);
	sets_sftp_drop(link, &self->old_opening);
	free(self);
	return failed ? -1 : 0;
}
