/* Reading a file as the objects of its structure. */
#include "config.h"

#include "set/object.h"

#include "name/cue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define READ_SIZE (256 << 10)
#define PANEL_SIZE (32 << 20)

struct sets_objects {
	struct sets_member *member; /* its own, so that each worker has a position and an error */
	struct sets_structure structure;
	int64_t index, stride;
	struct sets_object object;

	/*
	 * What has been read. Of a matrix it is a rectangle, so that a column does not cost a read
	 * for each element. Otherwise it is what follows `start`, where object `passed` begins.
	 */
	struct sets_buf bytes, packed;
	struct sets_object panel;
	size_t start;
	int64_t passed;
	bool ended;
};

static int64_t least(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static int64_t parts(int64_t whole, int64_t part)
{
	return (whole - 1) / part + 1;
}

/* The size of a matrix's objects, but for those at its edges. */
static int64_t height(const struct sets_structure *matrix)
{
	return matrix->traversal == SETS_BY_COLUMN ? matrix->rows
						   : least(matrix->step, matrix->rows);
}

static int64_t width(const struct sets_structure *matrix)
{
	return matrix->traversal == SETS_BY_ROW ? matrix->columns
						: least(matrix->step, matrix->columns);
}

int64_t sets_object_count(const struct sets_structure *matrix)
{
	return parts(matrix->rows, height(matrix)) * parts(matrix->columns, width(matrix));
}

struct sets_object sets_object_place(const struct sets_structure *matrix, int64_t index)
{
	int64_t across = parts(matrix->columns, width(matrix));
	struct sets_object object = {.index = index,
				     .row = index / across * height(matrix),
				     .column = index % across * width(matrix)};

	object.rows = least(height(matrix), matrix->rows - object.row);
	object.columns = least(width(matrix), matrix->columns - object.column);
	object.length = (size_t)(object.rows * object.columns * matrix->bytes);
	return object;
}

int sets_object_structure(struct sets_call *call, const char *text, const char *given,
			  struct sets_structure *structure)
{
	struct sets_span component, value, found = {0};
	struct sets_name name;
	char cue[256];

	if (!given && !sets_name_parse(text, &name))
		while (sets_path_next(&name.path, &component))
			if (sets_cue_find(component, &value) == SETS_CUE_AS)
				found = value;
	if (!given && !found.at)
		return sets_fail(call, EINVAL, "no structure is given, by an argument or by .As");
	if ((!given && sets_unescape(found, cue, sizeof(cue)) < 0) ||
	    sets_structure_parse(given ? given : cue, structure))
		return sets_fail(call, EINVAL, "a structure is " SETS_STRUCTURE_FORMS);
	if (structure->type == SETS_STRUCTURE_MATRIX
		    ? sets_object_place(structure, 0).length > SETS_OBJECT_MAX
		    : structure->rate > SETS_OBJECT_MAX)
		return sets_fail(call, EFBIG, "an object may be at most 1 GiB");
	return 0;
}

static int fail_as_member(const struct sets_objects *self, struct sets_call *call)
{
	return sets_fail(call, sets_errno(self->member), "%s", sets_cause(self->member));
}

static int fail_size(const struct sets_structure *matrix, struct sets_call *call)
{
	return sets_fail(call, EINVAL, "it does not have the %" PRId64 " bytes of that matrix",
			 matrix->rows * matrix->columns * matrix->bytes);
}

/* Read a rectangle that starts with the object in hand, and holds those that come next. */
static int read_panel(struct sets_objects *self, struct sets_call *call)
{
	const struct sets_structure *matrix = &self->structure;
	struct sets_object panel = self->object;
	int64_t row_size = matrix->columns * matrix->bytes, length = (int64_t)panel.length;

	if (matrix->traversal == SETS_BY_ROW)
		panel.rows = least(parts(READ_SIZE, length) * panel.rows, matrix->rows - panel.row);
	else
		panel.columns = least(parts(PANEL_SIZE, length) * panel.columns,
				      matrix->columns - panel.column);
	int64_t reads = panel.columns == matrix->columns ? 1 : panel.rows;
	size_t each = (size_t)(panel.rows / reads * panel.columns * matrix->bytes);

	self->panel.rows = 0;
	char *bytes = sets_buf_room(&self->bytes, (size_t)reads * each);
	if (!bytes)
		return sets_fail_errno(call, ENOMEM);
	for (int64_t i = 0; i < reads; i++, bytes += each) {
		ssize_t got = sets_pread(self->member, bytes, each,
					 (panel.row + i) * row_size + panel.column * matrix->bytes);

		if (got != (ssize_t)each)
			return got < 0 ? fail_as_member(self, call) : fail_size(matrix, call);
	}
	self->panel = panel;
	return 0;
}

static int next_of_matrix(struct sets_objects *self, struct sets_call *call)
{
	const struct sets_structure *matrix = &self->structure;
	struct sets_object *object = &self->object, *panel = &self->panel;

	if (self->index >= sets_object_count(matrix))
		return 0;
	*object = sets_object_place(matrix, self->index);
	if ((object->row + object->rows > panel->row + panel->rows ||
	     object->column + object->columns > panel->column + panel->columns) &&
	    read_panel(self, call))
		return -1;

	size_t pitch = (size_t)(panel->columns * matrix->bytes);
	size_t length = (size_t)(object->columns * matrix->bytes);
	const char *from = self->bytes.data + (size_t)(object->row - panel->row) * pitch +
			   (object->column - panel->column) * matrix->bytes;
	char *packed = length == pitch ? NULL : sets_buf_room(&self->packed, object->length);
	for (int64_t row = 0; packed && row < object->rows; row++)
		memcpy(packed + (size_t)row * length, from + (size_t)row * pitch, length);
	object->bytes = length == pitch ? from : packed;
	return object->bytes ? 1 : sets_fail_errno(call, ENOMEM);
}

static size_t unread(const struct sets_objects *self)
{
	return self->bytes.length - self->start;
}

static int read_more(struct sets_objects *self, struct sets_call *call)
{
	if (unread(self) > SETS_OBJECT_MAX)
		return sets_fail(call, EFBIG, "an object may be at most 1 GiB");
	if (self->start) {
		memmove(self->bytes.data, self->bytes.data + self->start, unread(self));
		self->bytes.length = unread(self);
		self->start = 0;
	}
	char *room = sets_buf_room(&self->bytes, READ_SIZE);
	if (!room)
		return sets_fail_errno(call, ENOMEM);
	ssize_t got = sets_read(self->member, room, READ_SIZE);
	if (got < 0)
		return fail_as_member(self, call);
	self->bytes.length += (size_t)got;
	self->bytes.data[self->bytes.length] = '\0';
	self->ended = !got;
	return 0;
}

/* How far it is from `start` to a line that starts with ">", or to the end; or -1. */
static ssize_t to_next_header(struct sets_objects *self, struct sets_call *call)
{
	for (size_t searched = 1;;) {
		const char *start = self->bytes.data + self->start, *at;

		while (searched < unread(self) &&
		       (at = memchr(start + searched, '>', unread(self) - searched))) {
			if (at[-1] == '\n' || at[-1] == '\r')
				return at - start;
			searched = (size_t)(at - start) + 1;
		}
		searched = unread(self) ? unread(self) : 1;
		if (self->ended)
			return (ssize_t)unread(self);
		if (read_more(self, call))
			return -1;
	}
}

/* Before the first record there may be a byte-order mark, blank lines and comments. */
static ssize_t fasta_length(struct sets_objects *self, struct sets_call *call)
{
	ssize_t length = to_next_header(self, call);

	if (length <= 0 || self->passed)
		return length;
	const char *start = self->bytes.data + self->start;
	const char *at = start + (strncmp(start, "\xef\xbb\xbf", 3) ? 0 : 3);
	while (*(at += strspn(at, " \t\r\n")) == ';')
		at += strcspn(at, "\r\n");
	if (at < start + length && *at != '>')
		return sets_fail(call, EINVAL, "not FASTA: it does not start with \">\"");
	self->start += (size_t)(at - start);
	return to_next_header(self, call);
}

static ssize_t second_length(struct sets_objects *self, struct sets_call *call)
{
	while ((int64_t)unread(self) < self->structure.rate && !self->ended)
		if (read_more(self, call))
			return -1;
	return least((int64_t)unread(self), self->structure.rate);
}

/* For the types whose objects are found by reading on: the length of the next, 0 at the end. */
static ssize_t (*const lengths[SETS_STRUCTURE_TYPES])(struct sets_objects *, struct sets_call *) = {
	[SETS_STRUCTURE_FASTA] = fasta_length,
	[SETS_STRUCTURE_STREAM] = second_length,
};

static int next_in_turn(struct sets_objects *self, struct sets_call *call)
{
	while (self->passed <= self->index) {
		ssize_t length = lengths[self->structure.type](self, call);

		if (length <= 0)
			return (int)length;
		self->object = (struct sets_object){.index = self->passed++,
						    .bytes = self->bytes.data + self->start,
						    .length = (size_t)length};
		self->start += (size_t)length;
	}
	return 1;
}

int sets_objects_next(struct sets_objects *self, const struct sets_object **object,
		      struct sets_error *error)
{
	struct sets_call call;
	int result = lengths[self->structure.type] ? next_in_turn(self, &call)
						   : next_of_matrix(self, &call);

	*object = result > 0 ? &self->object : NULL;
	if (result < 0)
		return sets_error_set(error, call.error, sets_name(self->member), call.cause);
	self->index += result * self->stride;
	return result;
}

/* The daemon learns a file's structure from its name. */
static struct sets_member *cued_copy(const struct sets_member *member, const char *structure)
{
	struct sets_name name;
	const char *slash = structure && member->route == SETS_ROUTE_DAEMON &&
					    !sets_name_parse(member->text, &name)
				    ? memrchr(name.path.at, '/', name.path.length)
				    : NULL;

	if (!slash || !name.host.length || member->error)
		return sets_member_copy(member->set, member);

	char *text = sets_format("%.*s/%s=%s%s", (int)(slash - member->text), member->text,
				 sets_cues[SETS_CUE_AS].name, structure, slash);
	struct sets_member *copy = text ? sets_member_new(member->set, member->route, text) : NULL;
	free(text);
	if (copy) {
		free(copy->shown);
		copy->shown = strdup(sets_name(member));
	}
	return copy;
}

static int check_matrix(struct sets_objects *self, struct sets_call *call)
{
	const struct sets_structure *matrix = &self->structure;
	const struct sets_info *info =
		sets_pread(self->member, NULL, 0, 0) ? NULL : sets_info(self->member, true);

	if (!info)
		return fail_as_member(self, call);
	return info->size >= 0 && info->size != matrix->rows * matrix->columns * matrix->bytes
		       ? fail_size(matrix, call)
		       : 0;
}

static int start(struct sets_objects *self, struct sets_call *call,
		 const struct sets_member *member, const char *structure)
{
	if (self->index >= self->stride)
		return sets_fail(call, EINVAL,
				 "a worker's number is less than the number of workers");
	if (member->traits & SETS_IS_UNPACKED)
		return sets_fail_errno(call, ESPIPE);
	if (sets_object_structure(call, member->text, structure, &self->structure))
		return -1;
	self->member = cued_copy(member, structure);
	if (!self->member || !sets_buf_room(&self->bytes, 1))
		return sets_fail_errno(call, ENOMEM);
	return self->structure.type == SETS_STRUCTURE_MATRIX ? check_matrix(self, call) : 0;
}

struct sets_objects *sets_objects_open(const struct sets_member *member, const char *structure,
				       unsigned worker, unsigned workers, struct sets_error *error)
{
	struct sets_objects *self = malloc(sizeof(*self));
	struct sets_call call;

	if (!self) {
		sets_error_set(error, ENOMEM, NULL, NULL);
		return NULL;
	}
	*self = (struct sets_objects){.index = worker, .stride = workers};
	if (!start(self, &call, member, structure))
		return self;
	sets_error_set(error, call.error, sets_name(member), call.cause);
	sets_objects_close(self);
	return NULL;
}

void sets_objects_close(struct sets_objects *self)
{
	if (!self)
		return;
	sets_release(self->member);
	sets_buf_free(&self->bytes);
	sets_buf_free(&self->packed);
	free(self);
}
