/* Names, and their arrangement in lines and columns. */
#include "config.h"

#include "sls/sls.h"

#include "common/quote.h"

#include <stdlib.h>
#include <string.h>

#define GAP 2
#define COLUMN_MIN (1 + GAP)

const char *decimal(uint64_t number, char field[FIELD_MAX])
{
	char *at = field + FIELD_MAX - 1;

	*at = '\0';
	do
		*--at = '0' + number % 10;
	while (number /= 10);
	return at;
}

void pad(struct text *text, int spaces)
{
	static const char blank[] = "                ";

	for (int most = sizeof(blank) - 1; spaces > 0; spaces -= most)
		sets_buf_add(&text->bytes, blank, spaces < most ? spaces : most);
}

void render_field(struct text *text, const char *field, int width)
{
	pad(text, width - (int)strlen(field));
	sets_buf_puts(&text->bytes, field);
	pad(text, 1);
}

void widen(int *width, size_t needed)
{
	if (*width < (int)needed)
		*width = needed;
}

size_t columns_of(const char *text)
{
	size_t columns = 0;

	while (*text) {
		int width;
		unsigned char first = *text;
		size_t length = sets_character(text, &width);
		/* A byte that starts no character shows as one sign; a control character as none.
		 */
		if (width < 0)
			width = first >= 0x80 && length == 1 && MB_CUR_MAX > 1;
		columns += width;
		text += length;
	}
	return columns;
}

static bool gets_quotes(const char *name, const char *also)
{
	return options.quoting == QUOTING_ALWAYS ||
	       (options.quoting == QUOTING_AS_NEEDED && sets_needs_quotes(name, also));
}

/* A name that ends in @ must not pass for a marked link. */
static bool name_gets_quotes(const char *name)
{
	return gets_quotes(name, options.marks == MARKS_ALL ? "@" : "");
}

static void spell(struct sets_buf *out, const char *name, bool quoted)
{
	if (quoted) {
		sets_quote(out, name);
	} else if (!options.hide_controls) {
		sets_buf_puts(out, name);
	} else {
		while (*name) {
			int width;
			size_t length = sets_character(name, &width);
			sets_buf_add(out, width < 0 ? "?" : name, width < 0 ? 1 : length);
			name += length;
		}
	}
}

void render_heading(struct text *text, const char *directory)
{
	spell(&text->bytes, directory, gets_quotes(directory, ":"));
	sets_buf_puts(&text->bytes, ":\n");
}

size_t render_name(struct text *text, const struct layout *layout, const struct entry *entry,
		   bool target, size_t column)
{
	const char *name = target ? entry->target : entry->name;
	bool quoted = name_gets_quotes(name), indented = layout->quoted && !quoted;

	pad(text, indented && !target);
	bool colored = color_start_name(text, entry, target);
	size_t start = text->bytes.length;
	spell(&text->bytes, name, quoted);
	size_t length = text->bytes.length - start + indented;
	if (colored)
		color_end_name(text,
			       options.width && column / options.width !=
							(column + length - 1) / options.width);
	return length;
}

static const char *mark_of(uint32_t mode)
{
	if (options.marks != MARKS_ALL || S_ISDIR(mode))
		return options.marks && S_ISDIR(mode) ? "/" : "";
	if (S_ISREG(mode))
		return mode & 0111 ? "*" : "";
	return S_ISLNK(mode) ? "@" : S_ISFIFO(mode) ? "|" : S_ISSOCK(mode) ? "=" : "";
}

void render_mark(struct text *text, uint32_t mode)
{
	sets_buf_puts(&text->bytes, mark_of(mode));
}

static const char *inode_of(const struct entry *entry, char field[FIELD_MAX])
{
	return entry->info.ino ? decimal(entry->info.ino, field) : "?";
}

void render_inode(struct text *text, const struct layout *layout, const struct entry *entry)
{
	char field[FIELD_MAX];

	if (options.inode)
		render_field(text, inode_of(entry, field), layout->inode);
}

void layout_note_name(struct layout *layout, const char *name)
{
	bool aligned = options.format == FORMAT_LONG ||
		       (options.format == FORMAT_COLUMNS && options.width);

	if (aligned && options.quoting == QUOTING_AS_NEEDED && !layout->quoted)
		layout->quoted = name_gets_quotes(name);
}

void layout_widen(struct layout *layout, const struct entry *entry)
{
	char field[FIELD_MAX];

	layout_note_name(layout, entry->name);
	if (options.inode && entry->known)
		widen(&layout->inode, strlen(inode_of(entry, field)));
	if (options.format == FORMAT_LONG && entry->known)
		long_widen(layout, entry);
}

static void render_short(struct text *text, const struct layout *layout, const struct entry *entry,
			 size_t column)
{
	color_start_entry(text);
	render_inode(text, layout, entry);
	render_name(text, layout, entry, false, column);
	render_mark(text, entry->info.mode);
}

static size_t short_width(const struct layout *layout, const struct entry *entry,
			  struct sets_buf *scratch)
{
	bool quoted = name_gets_quotes(entry->name);

	sets_buf_truncate(scratch, 0);
	spell(scratch, entry->name, quoted);
	return (options.inode ? layout->inode + 1 : 0) + (layout->quoted && !quoted) +
	       columns_of(must(scratch->data)) + strlen(mark_of(entry->info.mode));
}

/* Whether names of these widths fit in so many columns, whose own widths are then filled in. */
static bool fit(const size_t *names, size_t count, size_t *widths, size_t columns)
{
	size_t rows = (count + columns - 1) / columns, line = columns * COLUMN_MIN;

	for (size_t column = 0; column < columns; column++) {
		size_t gap = column + 1 < columns ? GAP : 0, width = COLUMN_MIN;
		for (size_t i = column * rows; i < (column + 1) * rows && i < count; i++)
			if (width < names[i] + gap)
				width = names[i] + gap;
		widths[column] = width;
		line += width - COLUMN_MIN;
		if (width > COLUMN_MIN && line >= options.width)
			return false;
	}
	return true;
}

static void indent(struct text *text, size_t from, size_t to)
{
	size_t tab = options.tab;

	while (from < to) {
		bool jump = tab && to / tab > (from + 1) / tab;
		sets_buf_puts(&text->bytes, jump ? "\t" : " ");
		from += jump ? tab - from % tab : 1;
	}
}

static void render_columns(struct text *text, const struct layout *layout,
			   const struct entries *entries)
{
	size_t count = entries->count, columns = (options.width + COLUMN_MIN - 1) / COLUMN_MIN;
	size_t *names = must(calloc(2 * count, sizeof(*names))), *widths = names + count;
	struct sets_buf scratch = {0};

	for (size_t i = 0; i < count; i++)
		names[i] = short_width(layout, entries->at[i], &scratch);
	if (!columns || columns > count)
		columns = count;
	while (options.width && columns > 1 && !fit(names, count, widths, columns))
		columns--;

	size_t rows = (count + columns - 1) / columns;
	for (size_t row = 0; row < rows; row++) {
		for (size_t i = row, position = 0; i < count; i += rows) {
			render_short(text, layout, entries->at[i], position);
			if (i + rows >= count)
				break;
			if (!options.width)
				pad(text, GAP);
			indent(text, position + names[i], position + widths[i / rows]);
			position += widths[i / rows];
		}
		sets_buf_puts(&text->bytes, "\n");
	}
	sets_buf_free(&scratch);
	free(names);
}

void render(struct text *text, const struct layout *layout, const struct entries *entries)
{
	if (options.format == FORMAT_COLUMNS && entries->count) {
		render_columns(text, layout, entries);
		return;
	}
	for (size_t i = 0; i < entries->count; i++) {
		if (options.format == FORMAT_LONG)
			render_long(text, layout, entries->at[i]);
		else if (options.format == FORMAT_JSON)
			render_json(text, entries->at[i]);
		else
			render_short(text, layout, entries->at[i], 0);
		sets_buf_add(&text->bytes, "\n", 1);
	}
}
