#include "config.h"

#include "scat/show.h"

#include "base/io.h"
#include "common/tool.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define PIECE (16 << 10) /* of a line, marked at a time */
#define FULL (128 << 10)
#define MARK_MAX 4
#define WORD sizeof(uint64_t)
#define NUMBER_MAX 22

static struct show_options options;
static bool verbatim;
static bool lineless; /* every byte has its mark, wherever it is in a line */

/* What each byte becomes. */
static struct mark {
	char text[MARK_MAX];
	unsigned char length;
} marks[256];

static char buffer[FULL + PIECE * MARK_MAX + 2 * NUMBER_MAX], *out = buffer;
static bool in_line, after_blank;
static bool held_return; /* -E shows a carriage return only if a newline follows it */

/* The line number, counted in its text. */
static char number[NUMBER_MAX] = "                    0\t";
static char *number_start = number + NUMBER_MAX - 7;

static void make_mark(struct mark *mark, unsigned byte)
{
	char *at = mark->text;

	if (byte == '\n') {
		if (options.ends)
			*at++ = '$';
	} else if (byte == '\t' ? options.tabs : options.nonprinting) {
		if (byte >= 0x80)
			at = mempcpy(at, "M-", 2);
		byte &= 0x7f;
		if (byte < ' ' || byte == 0x7f) {
			*at++ = '^';
			byte ^= 0x40;
		}
	}
	*at++ = byte;
	mark->length = at - mark->text;
}

bool show_start(const struct show_options *wanted)
{
	options = *wanted;
	verbatim = !(options.number || options.squeeze || options.ends || options.tabs ||
		     options.nonprinting);
	lineless = options.nonprinting && !options.number && !options.squeeze;
	for (unsigned byte = 0; byte < 256 && !verbatim; byte++)
		make_mark(&marks[byte], byte);
	return verbatim;
}

static void put(const char *bytes, size_t length)
{
	if (!length)
		return;
	sets_tool_hush();
	if (sets_write_all(STDOUT_FILENO, bytes, length))
		sets_tool_die("write error: %s", strerror(errno));
}

static void flush(void)
{
	put(buffer, out - buffer);
	out = buffer;
}

static void add_number(void)
{
	char *digit = number + NUMBER_MAX - 2;

	while (*digit == '9')
		*digit-- = '0';
	*digit = *digit == ' ' ? '1' : *digit + 1;
	if (digit < number_start)
		number_start = digit;
	out = mempcpy(out, number_start, number + NUMBER_MAX - number_start);
}

/* Eight bytes are looked at together: true if all are printable ASCII, which stays as it is. */
static bool is_plain(const char *text)
{
	const uint64_t ones = UINT64_MAX / 255;
	uint64_t word;

	memcpy(&word, text, sizeof(word));
	return !((word | (word + ones) | (word - ' ' * ones)) & 0x80 * ones);
}

static char *add_marks(char *at, const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		const struct mark *mark = &marks[(unsigned char)text[i]];
		memcpy(at, mark->text, MARK_MAX);
		at += mark->length;
	}
	return at;
}

/* Not empty, and without a newline unless `lineless`. */
static void add_text(const char *text, size_t length)
{
	if (held_return)
		*out++ = '\r';
	held_return = options.ends && !options.nonprinting && text[length - 1] == '\r';
	length -= held_return;
	if (!options.tabs && !options.nonprinting) {
		out = mempcpy(out, text, length);
		return;
	}
	char *at = out;
	for (; length >= WORD; text += WORD, length -= WORD)
		at = is_plain(text) ? mempcpy(at, text, WORD) : add_marks(at, text, WORD);
	out = add_marks(at, text, length);
}

static void add_newline(void)
{
	if (held_return)
		out = mempcpy(out, "^M", 2);
	if (options.ends)
		*out++ = '$';
	*out++ = '\n';
	in_line = held_return = false;
}

void show(const char *bytes, size_t length)
{
	if (verbatim) {
		put(bytes, length);
		return;
	}
	for (const char *end = bytes + length; bytes < end;) {
		if (!in_line) {
			bool blank = *bytes == '\n';
			if (blank && after_blank && options.squeeze) {
				bytes++;
				continue;
			}
			if (options.number && !(blank && options.nonblank))
				add_number();
			after_blank = blank;
			in_line = true;
		}
		size_t piece = end - bytes < PIECE ? end - bytes : PIECE;
		const char *newline = lineless ? NULL : memchr(bytes, '\n', piece);
		if (newline)
			piece = newline - bytes;
		if (piece)
			add_text(bytes, piece);
		if (newline)
			add_newline();
		bytes += piece + !!newline;
		if (out - buffer >= FULL)
			flush();
	}
	flush();
}

void show_finish(void)
{
	put("\r", held_return);
}
