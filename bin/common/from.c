/* --from: lists of names, as editors and other programs save them. */
#include "config.h"

#include "common/parts.h"

#include "base/map.h"
#include "expand/spec.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define LIST_MAX (1 << 30)
#define READ_SIZE 65536

static void slurp(const char *list, struct sets_buf *text)
{
	struct sets_options *options = sets_options_new();
	struct sets_error error;

	if (options)
		sets_options_flags(options, SETS_LITERAL | SETS_STDIN | SETS_ONE_PASS);
	struct sets_set *set = sets_open(list, options, &error);
	sets_options_free(options);
	if (!set)
		sets_tool_die("%s", error.message);

	struct sets_member *member = sets_next(set);
	for (ssize_t got = 1; got; text->length += (size_t)got) {
		char *room = sets_buf_room(text, READ_SIZE);

		if (!room || text->length > LIST_MAX)
			sets_tool_die("%s: %s", sets_name(member),
				      room ? "a list may be at most 1 GiB" : strerror(ENOMEM));
		got = sets_read(member, room, READ_SIZE);
		if (got < 0)
			sets_tool_die("%s: %s", sets_name(member), sets_cause(member));
	}
	text->data[text->length] = '\0';
	sets_release(member);
	sets_close(set);
}

/* PowerShell and Notepad save text so. */
static void from_utf16(const char *list, struct sets_buf *text)
{
	struct sets_buf plain = {0};
	size_t left = text->length, size = 2 * left, room = size;
	char *in = text->data, *out = sets_buf_room(&plain, size);
	iconv_t converter = iconv_open("UTF-8", "UTF-16");

	if (!out || (intptr_t)converter == -1 ||
	    iconv(converter, &in, &left, &out, &room) == (size_t)-1)
		sets_tool_die("%s: cannot be read as the UTF-16 that it starts as", list);
	iconv_close(converter);
	*out = '\0';
	plain.length = size - room;
	sets_buf_free(text);
	*text = plain;
}

static void add_name(struct sets_texts *specs, struct sets_map *seen, const char *name)
{
	struct sets_buf spec = {0};

	/* What the tools print has its backslashes already, unless it is a local file's name. */
	if (!strcmp(name, "-"))
		sets_buf_puts(&spec, "./-");
	else if (sets_spec_is_special(name) && sets_spec_is_file(NULL, name))
		sets_buf_puts(&spec, name);
	else
		sets_spec_escape(&spec, name, true);
	char *text = spec.failed ? NULL : strdup(spec.data);
	sets_buf_free(&spec);
	if (text && sets_map_get(seen, text))
		free(text);
	else if (text && !sets_map_put(seen, text, text))
		sets_texts_add(specs, text);
	else
		sets_tool_die("memory exhausted");
}

static void add_lines(struct sets_texts *specs, struct sets_map *seen, char *at)
{
	for (char *line, *rest = NULL; (line = strtok_r(at, "\r\n", &rest)); at = NULL)
		if (line[strspn(line, " \t")])
			add_name(specs, seen, line);
}

static void add_list(struct sets_texts *specs, struct sets_map *seen, const char *list)
{
	struct sets_buf text = {0};
	char shown[SETS_NAME_MAX];

	slurp(list, &text);
	list = sets_name_public(list, shown, sizeof(shown)) < 0 ? "--from" : shown;
	if (!strncmp(text.data, "\xff\xfe", 2) || !strncmp(text.data, "\xfe\xff", 2))
		from_utf16(list, &text);

	char *at = text.data + (strncmp(text.data, "\xef\xbb\xbf", 3) ? 0 : 3);
	if (sets_given.null_names) {
		for (; at < text.data + text.length; at += strlen(at) + 1)
			if (*at)
				add_name(specs, seen, at);
	} else if (strlen(text.data) == text.length) {
		add_lines(specs, seen, at);
	} else {
		sets_tool_die("%s: it holds a NUL byte; if those end its names, give --null-names",
			      list);
	}
	sets_buf_free(&text);
}

void sets_from_add(struct sets_texts *specs)
{
	static struct sets_texts names;
	static size_t lists_read;
	struct sets_map seen = {0};

	for (; lists_read < sets_given.from.count; lists_read++)
		add_list(&names, &seen, sets_given.from.at[lists_read]);
	sets_map_free(&seen, NULL);
	for (size_t i = 0; i < names.count; i++)
		sets_texts_add(specs, names.at[i]);
}
