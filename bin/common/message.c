#include "config.h"

#include "common/parts.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The length of the UTF-8 character at text, or 0 if it is invalid or a control. */
static size_t harmless_length(const unsigned char *text)
{
	size_t length = *text >= 0xf5	? 0
			: *text >= 0xf0 ? 4
			: *text >= 0xe0 ? 3
			: *text >= 0xc2 ? 2
					: 0;

	if (*text < 0x80)
		return *text >= ' ' && *text != 0x7f;
	for (size_t i = 1; i < length; i++)
		if ((text[i] & 0xc0) != 0x80)
			return 0;
	bool control = *text == 0xc2 && text[1] < 0xa0;
	bool overlong = (*text == 0xe0 && text[1] < 0xa0) || (*text == 0xf0 && text[1] < 0x90);
	return control || overlong ? 0 : length;
}

void sets_tool_defuse(struct sets_buf *out, const char *text)
{
	while (*text) {
		size_t length = harmless_length((const unsigned char *)text);

		sets_buf_add(out, text, length);
		if (!length)
			sets_buf_printf(out, "\\%03o", (unsigned char)*text++);
		text += length;
	}
}

__attribute__((format(printf, 1, 0))) static void warn(const char *format, va_list arguments)
{
	struct sets_buf safe = {0};
	char *text;

	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	if (text && isatty(STDERR_FILENO))
		sets_tool_defuse(&safe, text);
	if (sets_tool.flush)
		sets_tool.flush();
	sets_progress_pause();
	fprintf(stderr, "%s: %s\n", sets_tool.name,
		!text || safe.failed ? "memory exhausted"
		: safe.data	     ? safe.data
				     : text);
	sets_progress_resume();
	sets_buf_free(&safe);
	free(text);
}

void sets_tool_warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	warn(format, arguments);
	va_end(arguments);
}

void sets_tool_die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	warn(format, arguments);
	va_end(arguments);
	/* Other threads may be at work, so nothing is torn down. */
	fflush(stdout);
	_exit(sets_tool.trouble);
}

void sets_tool_report(const struct sets_member *member)
{
	/* The tool itself has called that off. */
	if (sets_errno(member) != ECANCELED)
		sets_tool_warn("%s: %s", sets_name(member), sets_cause(member));
}
