#include "config.h"

#include "common/quote.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* Special to a shell anywhere in a word. */
#define SPECIAL "!\"$&()*;<=>?[\\^`|"

size_t sets_character(const char *text, int *width)
{
	unsigned char first = *text;
	mbstate_t state = {0};
	wchar_t wide;

	*width = first >= ' ' && first < 0x7f ? 1 : -1;
	if (first < 0x80)
		return 1;
	ssize_t length = mbrtowc(&wide, text, strnlen(text, MB_CUR_MAX), &state);
	if (length <= 0)
		return 1;
	if (iswprint(wide))
		*width = wcwidth(wide);
	return length;
}

static bool printable(const char *text)
{
	for (int width; *text;) {
		text += sets_character(text, &width);
		if (width < 0)
			return false;
	}
	return true;
}

bool sets_needs_quotes(const char *name, const char *also)
{
	return !*name || *name == '#' || *name == '~' || !strcmp(name, "{") || !strcmp(name, "}") ||
	       strpbrk(name, SPECIAL " '") || strpbrk(name, also) || !printable(name);
}

static void escape(struct sets_buf *out, unsigned char byte)
{
	if (byte >= '\a' && byte <= '\r')
		sets_buf_printf(out, "\\%c", "abtnvfr"[byte - '\a']);
	else
		sets_buf_printf(out, "\\%03o", byte);
}

void sets_quote(struct sets_buf *out, const char *name)
{
	if (strchr(name, '\'') && !strpbrk(name, SPECIAL "{}") && !strpbrk(name + 1, "#~") &&
	    printable(name)) {
		sets_buf_printf(out, "\"%s\"", name);
		return;
	}

	bool escaping = false; /* inside $'…' */
	sets_buf_puts(out, "'");
	while (*name) {
		int width;
		size_t length = sets_character(name, &width);
		if (width < 0) {
			sets_buf_puts(out, escaping ? "" : "'$'");
			for (size_t i = 0; i < length; i++)
				escape(out, name[i]);
		} else if (*name == '\'') {
			sets_buf_puts(out, "'\\''");
		} else {
			sets_buf_puts(out, escaping ? "''" : "");
			sets_buf_add(out, name, length);
		}
		escaping = width < 0;
		name += length;
	}
	sets_buf_puts(out, "'");
}
