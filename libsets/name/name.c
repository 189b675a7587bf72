#include "config.h"

#include "name/name.h"

#include "name/cue.h"

#include <string.h>

const struct sets_scheme sets_schemes[] = {
	{.name = "file", .escapes = true},
	{.name = "http", .has_host = true, .escapes = true, .web = true},
	{.name = "https", .has_host = true, .escapes = true, .web = true},
	{.name = "dav", .has_host = true, .escapes = true, .web = true},
	{.name = "davs", .has_host = true, .escapes = true, .web = true},
	{.name = "ftp", .has_host = true, .escapes = true},
	{.name = "s3", .has_host = true},
	{.name = "sftp", .has_host = true},
	{.name = "group", .has_host = true, .group = true},
	{0},
};

static struct sets_span span(const char *from, const char *to)
{
	return (struct sets_span){from, (size_t)(to - from)};
}

static struct sets_span whole(const char *text)
{
	return (struct sets_span){text, strlen(text)};
}

bool sets_span_is(struct sets_span text, const char *other)
{
	return text.length == strlen(other) &&
	       (!text.length || !memcmp(text.at, other, text.length));
}

static int lower(int c)
{
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static const struct sets_scheme *find_scheme(struct sets_span text, bool any_case)
{
	for (const struct sets_scheme *scheme = sets_schemes; scheme->name; scheme++) {
		size_t i = 0;

		while (i < text.length &&
		       (any_case ? lower(text.at[i]) : text.at[i]) == scheme->name[i])
			i++;
		if (i == text.length && !scheme->name[i])
			return scheme;
	}
	return NULL;
}

bool sets_name_is_rooted(const char *text)
{
	size_t length = sizeof(SETS_ROOT) - 1;

	return !strncmp(text, SETS_ROOT, length) && (!text[length] || text[length] == '/');
}

bool sets_name_escapes(const struct sets_name *name)
{
	return name->spelling == SETS_SPELT_URL && name->scheme->escapes;
}

bool sets_path_next(struct sets_span *path, struct sets_span *component)
{
	if (!path->length)
		return false;
	const char *at = path->at, *end = at + path->length;
	while (at < end && *at == '/')
		at++;
	if (at == end)
		return false;
	const char *slash = memchr(at, '/', (size_t)(end - at));
	*component = span(at, slash ? slash : end);
	*path = span(slash ? slash : end, end);
	return true;
}

static void split_authority(struct sets_span authority, struct sets_name *name)
{
	const char *sign = memrchr(authority.at, '@', authority.length);

	if (sign)
		name->user = span(authority.at, sign);
	name->host = span(sign ? sign + 1 : authority.at, authority.at + authority.length);
}

/* Most often this means that a password held a character that ended the host early. */
static const char *check_port(struct sets_span host)
{
	const char *end = host.at + host.length, *colon = memrchr(host.at, ':', host.length);

	if (!colon || memchr(colon, ']', (size_t)(end - colon)))
		return NULL;
	while (++colon < end)
		if (!strchr("0123456789{},.", *colon))
			return "the port is not a number; in a password, write / ? # as %2F %3F "
			       "%23";
	return NULL;
}

static const char *parse_rooted(const char *text, struct sets_name *name)
{
	struct sets_span component;

	*name = (struct sets_name){.spelling = SETS_SPELT_ROOTED,
				   .path = whole(text + sizeof(SETS_ROOT) - 1)};
	if (!sets_path_next(&name->path, &component))
		return NULL;
	name->scheme = find_scheme(component, false);
	if (!name->scheme)
		return "no such kind of store under " SETS_ROOT;
	if (name->scheme->has_host && sets_path_next(&name->path, &component))
		split_authority(component, name);
	return name->host.at ? check_port(name->host) : NULL;
}

static const char *parse_url(const char *rest, struct sets_name *name)
{
	const char *end = rest + strcspn(rest, name->scheme->web ? "?#" : "");
	const char *slash = memchr(rest, '/', (size_t)(end - rest));

	name->spelling = SETS_SPELT_URL;
	name->path = span(slash ? slash : end, end);
	split_authority(span(rest, name->path.at), name);
	if (*end == '?')
		name->query = (struct sets_span){end + 1, strcspn(end + 1, "#")};
	if (name->scheme->has_host)
		return name->host.length ? check_port(name->host) : "the address has no host";
	if (name->host.length && !sets_span_is(name->host, "localhost"))
		return "a file address takes no host";
	name->user = name->host = (struct sets_span){0};
	return NULL;
}

const char *sets_name_parse(const char *text, struct sets_name *name)
{
	if (sets_name_is_rooted(text))
		return parse_rooted(text, name);

	size_t length = strcspn(text, ":/");
	*name = (struct sets_name){0};
	if (!strncmp(text + length, "://", 3))
		name->scheme = find_scheme((struct sets_span){text, length}, true);
	if (name->scheme)
		return parse_url(text + length + 3, name);
	*name = (struct sets_name){.scheme = &sets_schemes[0], .path = whole(text)};
	return NULL;
}

/* A string being written. Once something has not fitted, length stays at or above size. */
struct text {
	char *out;
	size_t size, length;
};

static void put_byte(struct text *text, int byte)
{
	if (text->length < text->size)
		text->out[text->length++] = (char)byte;
}

static void put(struct text *text, struct sets_span bytes)
{
	for (size_t i = 0; i < bytes.length; i++)
		put_byte(text, bytes.at[i]);
}

static ssize_t finish(struct text *text)
{
	if (text->length >= text->size)
		return -1;
	text->out[text->length] = '\0';
	return (ssize_t)text->length;
}

static int hex_value(int c)
{
	c = lower(c);
	return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static void put_unescaped(struct text *text, struct sets_span bytes)
{
	for (size_t i = 0; i < bytes.length; i++) {
		int byte = (unsigned char)bytes.at[i];

		if (byte == '%' && i + 2 < bytes.length && hex_value(bytes.at[i + 1]) >= 0 &&
		    hex_value(bytes.at[i + 2]) >= 0) {
			byte = 16 * hex_value(bytes.at[i + 1]) + hex_value(bytes.at[i + 2]);
			i += 2;
		}
		if (!byte)
			text->length = text->size;
		put_byte(text, byte);
	}
}

static bool is_kept(int byte, const char *keep)
{
	return (lower(byte) >= 'a' && lower(byte) <= 'z') || (byte >= '0' && byte <= '9') ||
	       (byte && (strchr("-._~", byte) || strchr(keep, byte)));
}

static void put_escape(struct text *text, unsigned char byte)
{
	put_byte(text, '%');
	put_byte(text, "0123456789ABCDEF"[byte >> 4]);
	put_byte(text, "0123456789ABCDEF"[byte & 15]);
}

ssize_t sets_unescape(struct sets_span bytes, char *out, size_t size)
{
	struct text text = {out, size, 0};

	put_unescaped(&text, bytes);
	return finish(&text);
}

ssize_t sets_escape(struct sets_span bytes, const char *keep, char *out, size_t size)
{
	struct text text = {out, size, 0};

	for (size_t i = 0; i < bytes.length; i++) {
		if (is_kept(bytes.at[i], keep))
			put_byte(&text, bytes.at[i]);
		else
			put_escape(&text, (unsigned char)bytes.at[i]);
	}
	return finish(&text);
}

/* The length of the printable non-ASCII UTF-8 character at text, or 0. */
static size_t printable_character(const unsigned char *text)
{
	size_t length = *text >= 0xf5	? 0
			: *text >= 0xf0 ? 4
			: *text >= 0xe0 ? 3
			: *text >= 0xc2 ? 2
					: 0;

	for (size_t i = 1; i < length; i++)
		if ((text[i] & 0xc0) != 0x80)
			return 0;
	return *text == 0xc2 && text[1] <= 0xa0 ? 0 : length;
}

static void put_readable(struct text *text, const char *child)
{
	while (*child) {
		size_t length = is_kept(*child, SETS_KEPT_IN_URLS)
					? 1
					: printable_character((const unsigned char *)child);

		put(text, (struct sets_span){child, length});
		if (!length)
			put_escape(text, (unsigned char)*child++);
		child += length;
	}
}

ssize_t sets_name_join(const char *dir, const char *child, char *out, size_t size)
{
	struct text text = {out, size, 0};
	struct sets_name name;

	if (sets_name_parse(dir, &name))
		return -1;
	const char *end = name.path.at + name.path.length;
	put(&text, span(dir, end));
	if (end > dir && end[-1] != '/')
		put_byte(&text, '/');
	if (sets_name_escapes(&name))
		put_readable(&text, child);
	else
		put(&text, whole(child));
	if (name.query.at)
		put(&text, span(end, name.query.at + name.query.length));
	return finish(&text);
}

ssize_t sets_name_rooted(const char *spelt, char *out, size_t size)
{
	struct text text = {out, size, 0};
	struct sets_name name;

	if (sets_name_parse(spelt, &name))
		return -1;
	if (name.spelling == SETS_SPELT_ROOTED) {
		put(&text, whole(spelt));
		return finish(&text);
	}
	put(&text, whole(SETS_ROOT "/"));
	put(&text, whole(name.scheme->name));
	if (name.host.at) {
		put_byte(&text, '/');
		put(&text, span(name.user.at ? name.user.at : name.host.at, name.path.at));
	}
	if (name.query.at) {
		put_byte(&text, '/');
		put(&text, whole(sets_cues[SETS_CUE_QUERY].name));
		put_byte(&text, '=');
		for (size_t i = 0; i < name.query.length; i++) {
			if (name.query.at[i] == '/')
				put_escape(&text, '/');
			else
				put_byte(&text, name.query.at[i]);
		}
	}
	if (sets_name_escapes(&name))
		put_unescaped(&text, name.path);
	else
		put(&text, name.path);
	return finish(&text);
}

ssize_t sets_name_public(const char *spelt, char *out, size_t size)
{
	struct text text = {out, size, 0};
	struct sets_name name;

	bool faulty = sets_name_parse(spelt, &name);
	const char *slashes = strstr(spelt, "://"), *sign = strrchr(spelt, '@');
	const char *start = name.user.at   ? name.user.at
			    : name.host.at ? name.host.at
			    : slashes	   ? slashes + 3
					   : NULL;

	/* Where a mistyped address keeps its login is not known, so all that might be one goes. */
	if ((faulty || name.spelling == SETS_SPELT_PATH) && start && sign > start) {
		put(&text, span(spelt, start));
		spelt = sign + 1;
	} else if (name.user.at) {
		/* On the web a lone user is a token; elsewhere it is part of the address. */
		const char *colon = memchr(name.user.at, ':', name.user.length);

		if (name.scheme->web) {
			put(&text, span(spelt, name.user.at));
			spelt = name.host.at;
		} else if (colon) {
			put(&text, span(spelt, colon));
			spelt = name.host.at - 1;
		}
	}
	put(&text, whole(spelt));
	return finish(&text);
}
