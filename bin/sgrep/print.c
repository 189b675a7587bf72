#include "config.h"

#include "sgrep/print.h"

#include "base/call.h"
#include "sgrep/json.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/output.h"
#include "sgrep/text.h"

#include <inttypes.h>

enum role {
	SELECTED_MATCH,
	CONTEXT_MATCH,
	SELECTED_LINE,
	CONTEXT_LINE,
	FILE_NAME,
	LINE_NUMBER,
	BYTE_OFFSET,
	SEPARATOR,
	ROLES
};

static struct color {
	char key[3];
	const char *code; /* not ended by a NUL */
	size_t length;
} colors[ROLES] = {
	{"ms", "01;31", 5}, {"mc", "01;31", 5}, {"sl", "", 0},	 {"cx", "", 0},
	{"fn", "35", 2},    {"ln", "32", 2},	{"bn", "32", 2}, {"se", "36", 2},
};

static bool reversed, no_erase;

static inline void put(struct sets_buf *out, const char *text, size_t length)
{
	if (out->length + length >= out->capacity && !sets_buf_room(out, length))
		return;
	memcpy(out->data + out->length, text, length);
	out->length += length;
}

static inline void put_char(struct sets_buf *out, char byte)
{
	put(out, &byte, 1);
}

static void put_code(struct sets_buf *out, const char *code, size_t length)
{
	put(out, "\33[", 2);
	put(out, code, length);
	put(out, "m\33[K", no_erase ? 1 : 4);
}

static inline void paint(struct sets_buf *out, enum role role, const char *text, size_t length)
{
	if (colors[role].length)
		put_code(out, colors[role].code, colors[role].length);
	put(out, text, length);
	if (colors[role].length)
		put_code(out, "", 0);
}

static void set_color(const char *key, const char *code, size_t length)
{
	for (size_t role = 0; role < ROLES; role++) {
		if (!strncmp(key, colors[role].key, 2) ||
		    (!strncmp(key, "mt", 2) && role <= CONTEXT_MATCH)) {
			colors[role].code = code;
			colors[role].length = length;
		}
	}
}

/* Entries before a malformed one count. Codes are digits and semicolons, so they do no harm. */
static void read_colors(void)
{
	static const char code_bytes[] = "0123456789;";
	const char *old = getenv("GREP_COLOR");

	if (old && *old && !old[strspn(old, code_bytes)])
		set_color("mt", old, strlen(old));
	for (const char *at = getenv("GREP_COLORS"); at && *at; at += *at == ':') {
		const char *key = at, *code = NULL;
		size_t key_length = strcspn(key, "=:");

		at += key_length;
		if (*at == '=') {
			code = at + 1;
			at = code + strspn(code, code_bytes);
		}
		if ((*at && *at != ':') || (code && !key_length))
			break;
		if (key_length != 2)
			continue;
		if (code)
			set_color(key, code, (size_t)(at - code));
		else if (!strncmp(key, "mt", 2))
			set_color("mc", colors[SELECTED_MATCH].code, colors[SELECTED_MATCH].length);
		reversed |= !strncmp(key, "rv", 2);
		no_erase |= !strncmp(key, "ne", 2);
	}
	if (colors[SELECTED_MATCH].code == old || colors[CONTEXT_MATCH].code == old)
		sets_tool_warn("warning: GREP_COLOR='%s' is deprecated; use GREP_COLORS='mt=%s'",
			       old, old);
}

const char *sets_print_open(void)
{
	static struct sets_buf separator;

	if (sets_grep.color && !sets_grep.quiet && !sets_grep.json)
		read_colors();
	else
		for (size_t role = 0; role < ROLES; role++)
			colors[role].length = 0;
	if (!sets_grep.group_separator)
		return NULL;
	paint(&separator, SEPARATOR, sets_grep.group_separator, strlen(sets_grep.group_separator));
	sets_buf_puts(&separator, "\n");
	return separator.data;
}

static void put_name(struct printer *printer)
{
	struct sets_buf *painted = &printer->painted;

	if (!painted->length && sets_grep.json) {
		sets_json_text(painted, "path", printer->name, strlen(printer->name));
	} else if (!painted->length && sets_destination.terminal && !sets_tool.plain) {
		struct sets_buf safe = {0};

		sets_tool_defuse(&safe, printer->name);
		paint(painted, FILE_NAME, safe.data ? safe.data : "", safe.length);
		sets_buf_free(&safe);
	} else if (!painted->length) {
		paint(painted, FILE_NAME, printer->name, strlen(printer->name));
	}
	put(printer->out, sets_must(painted->data), painted->length);
}

static void put_name_prefix(struct printer *printer, char separator)
{
	if (!printer->shows_name)
		return;
	put_name(printer);
	if (sets_grep.null_after_name)
		put_char(printer->out, 0);
	else
		paint(printer->out, SEPARATOR, &separator, 1);
}

static void put_number(struct printer *printer, enum role role, int64_t number, char separator)
{
	char digits[24], *end = digits + sizeof(digits), *at = end;
	uint64_t left = (uint64_t)number;

	do
		*--at = (char)('0' + left % 10);
	while (left /= 10);
	while (end - at < printer->width)
		*--at = ' ';
	paint(printer->out, role, at, (size_t)(end - at));
	paint(printer->out, SEPARATOR, &separator, 1);
}

static bool withholds(struct printer *printer, const struct line *line, struct span span)
{
	if (line->ascii || !sets_grep.match.utf8 || sets_grep.binary == BINARY_AS_TEXT ||
	    sets_text_is_utf8(line->text + span.start, span.end - span.start))
		return false;
	return printer->withheld = true;
}

/* What goes before a part of a line. */
static void put_head(struct printer *printer, const struct line *line, struct span span)
{
	char separator = line->selected ? ':' : '-';

	put_name_prefix(printer, separator);
	if (sets_grep.line_numbers)
		put_number(printer, LINE_NUMBER, line->number, separator);
	if (sets_grep.byte_offsets)
		put_number(printer, BYTE_OFFSET, line->offset + (int64_t)span.start, separator);
	if (sets_grep.initial_tab && span.end > span.start &&
	    (printer->shows_name || sets_grep.line_numbers || sets_grep.byte_offsets))
		put_char(printer->out, '\t');
}

/* The next match that is not empty, after the one in `span`, which starts zeroed. */
static bool next_match(struct printer *printer, const struct line *line, struct span *span)
{
	if (line->selected == sets_grep.invert)
		return false;
	if (sets_grep.spans_eol) {
		bool first = !span->end;

		*span = (struct span){0, line->length + 1};
		return first;
	}
	for (size_t from = span->end; from < line->length; from = span->end + 1) {
		int found =
			sets_search_span(printer->searcher, line->text, line->length, from, span);

		if (found < 0)
			printer->fault = sets_searcher_fault(printer->searcher);
		if (found <= 0 || span->end > span->start)
			return found > 0;
		while (sets_grep.match.utf8 && sets_grep.match.dialect == DIALECT_PERL &&
		       span->end < line->length && (line->text[span->end + 1] & 0xc0) == 0x80)
			span->end++;
	}
	return false;
}

static void put_matches(struct printer *printer, const struct line *line)
{
	for (struct span span = {0}; next_match(printer, line, &span);) {
		if (withholds(printer, line, span))
			return;
		put_head(printer, line, span);
		paint(printer->out, line->selected ? SELECTED_MATCH : CONTEXT_MATCH,
		      line->text + span.start, span.end - span.start);
		put_char(printer->out, sets_grep.match.eol);
	}
}

static void put_colored(struct printer *printer, const struct line *line)
{
	enum role match = line->selected ? SELECTED_MATCH : CONTEXT_MATCH;
	enum role rest =
		line->selected != (sets_grep.invert && reversed) ? SELECTED_LINE : CONTEXT_LINE;
	size_t done = 0, end = line->length;

	for (struct span span = {0}; colors[match].length && next_match(printer, line, &span);) {
		if (colors[rest].length)
			put_code(printer->out, colors[rest].code, colors[rest].length);
		put(printer->out, line->text + done, span.start - done);
		paint(printer->out, match, line->text + span.start, span.end - span.start);
		done = span.end;
	}
	if (done > end)
		return;
	/* Erasing to the end of the line after a carriage return would erase the line. */
	end -= end > done && line->text[end - 1] == '\r';
	if (end > done)
		paint(printer->out, rest, line->text + done, end - done);
	put(printer->out, line->text + end, line->length + 1 - end);
}

static void begin_record(struct printer *printer, const char *type)
{
	sets_buf_printf(printer->out, "{\"type\":\"%s\",", type);
	put_name(printer);
}

static void put_record(struct printer *printer, const struct line *line)
{
	struct sets_buf *out = printer->out;
	const char *comma = "";

	begin_record(printer, line->selected ? "match" : "context");
	sets_buf_printf(out, ",\"line\":%" PRId64 ",\"offset\":%" PRId64 ",", line->number,
			line->offset);
	sets_json_text(out, "text", line->text, line->length);
	sets_buf_puts(out, ",\"matches\":[");
	for (struct span span = {0}; next_match(printer, line, &span); comma = ",") {
		sets_buf_printf(out, "%s{\"start\":%zu,\"end\":%zu,", comma, span.start, span.end);
		sets_json_text(out, "text", line->text + span.start, span.end - span.start);
		put_char(out, '}');
	}
	sets_buf_puts(out, "]}\n");
}

bool sets_print_line(struct printer *printer, const struct line *line)
{
	struct span whole = {0, line->length};

	if (sets_grep.json) {
		put_record(printer, line);
	} else if (sets_grep.only_matching) {
		put_matches(printer, line);
	} else {
		if (withholds(printer, line, whole))
			return false;
		put_head(printer, line, whole);
		if (sets_grep.color)
			put_colored(printer, line);
		else
			put(printer->out, line->text, line->length + 1);
	}
	return true;
}

bool sets_print_is_verbatim(const struct printer *printer)
{
	return !printer->shows_name && !sets_grep.line_numbers && !sets_grep.byte_offsets &&
	       !sets_grep.only_matching && !sets_grep.color;
}

void sets_print_count(struct printer *printer, int64_t count)
{
	if (sets_grep.json) {
		begin_record(printer, "count");
		sets_buf_printf(printer->out, ",\"count\":%" PRId64 "}\n", count);
	} else {
		put_name_prefix(printer, ':');
		sets_buf_printf(printer->out, "%" PRId64 "\n", count);
	}
}

void sets_print_name(struct printer *printer)
{
	if (sets_grep.json) {
		begin_record(printer, "file");
		sets_buf_puts(printer->out, "}\n");
	} else {
		put_name(printer);
		put_char(printer->out, sets_grep.null_after_name ? 0 : '\n');
	}
}

void sets_print_binary(struct printer *printer)
{
	begin_record(printer, "binary");
	sets_buf_puts(printer->out, "}\n");
}
