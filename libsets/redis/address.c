#include "config.h"

#include "redis/address.h"

#include "base/value.h"
#include "name/name.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool decode(const char *from, const char *to, char *out, size_t size)
{
	return sets_unescape((struct sets_span){from, (size_t)(to - from)}, out, size) >= 0;
}

/* What follows the credentials, or NULL. Without a colon they are a password, as to redis-cli. */
static const char *parse_credentials(const char *text, struct sets_redis_address *address)
{
	const char *at = strrchr(text, '@');

	if (!at || *text == '/')
		return text;
	const char *colon = memchr(text, ':', (size_t)(at - text));
	if (colon && !decode(text, colon, address->user, sizeof(address->user)))
		return NULL;
	if (!decode(colon ? colon + 1 : text, at, address->password, sizeof(address->password)))
		return NULL;
	return at + 1;
}

static bool parse_database(const char *text, struct sets_redis_address *address)
{
	return !*text || !sets_parse_number(text, 0, INT32_MAX, &address->database);
}

static bool parse_socket(const char *text, struct sets_redis_address *address)
{
	const char *query = strchrnul(text, '?');

	if (*text != '/' || !decode(text, query, address->path, sizeof(address->path)))
		return false;
	snprintf(address->name, sizeof(address->name), "unix://%s", address->path);
	return !*query || (!strncmp(query, "?db=", 4) && parse_database(query + 4, address));
}

static bool parse_host(const char *text, struct sets_redis_address *address)
{
	bool bracket = *text == '[';
	const char *end = text + strcspn(text, bracket ? "]" : ":/"), *slash = strchrnul(end, '/');
	int64_t port = 6379;

	if (end == text + bracket || (bracket && !*end) ||
	    !decode(text + bracket, end, address->host, sizeof(address->host)))
		return false;
	end += bracket;
	if (end < slash &&
	    (*end != ':' || !decode(end + 1, slash, address->port, sizeof(address->port)) ||
	     sets_parse_number(address->port, 1, UINT16_MAX, &port)))
		return false;
	snprintf(address->port, sizeof(address->port), "%u", (unsigned)(uint16_t)port);
	snprintf(address->name, sizeof(address->name), "redis://%.*s:%s", (int)(end - text), text,
		 address->port);
	return !*slash || parse_database(slash + 1, address);
}

static const struct scheme {
	const char *prefix;
	bool (*parse)(const char *text, struct sets_redis_address *address); /* NULL: needs TLS */
} schemes[] = {
	{"redis://", parse_host}, {"valkey://", parse_host}, {"unix://", parse_socket},
	{"rediss://", NULL},	  {"valkeys://", NULL},
};

static int parse(struct sets_call *call, const char *text, struct sets_redis_address *address)
{
	*address = (struct sets_redis_address){0};
	for (const struct scheme *scheme = schemes; scheme < schemes + SETS_COUNT(schemes);
	     scheme++) {
		size_t length = strlen(scheme->prefix);

		if (strncasecmp(text, scheme->prefix, length))
			continue;
		if (!scheme->parse)
			return sets_fail(call, EPROTONOSUPPORT,
					 "SETS_REDIS: %s (TLS) is not supported; reach the server "
					 "through a tunnel, such as stunnel or ssh -L",
					 scheme->prefix);
		const char *rest = parse_credentials(text + length, address);
		if (rest && scheme->parse(rest, address))
			return 0;
	}
	/* The value is not shown: any part of a malformed one may be the password. */
	return sets_fail(call, EINVAL,
			 "SETS_REDIS is neither redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] "
			 "nor unix:///PATH[?db=DATABASE]");
}

void sets_setting_trim(char *text)
{
	static const char blanks[] = " \t\r\n";
	const char *start = text + strspn(text, blanks);
	size_t length = strlen(start);

	while (length && strchr(blanks, start[length - 1]))
		length--;
	if (length > 1 && strchr("\"'", *start) && start[length - 1] == *start) {
		start++;
		length -= 2;
	}
	memmove(text, start, length);
	text[length] = '\0';
}

int sets_redis_parse(struct sets_call *call, const char *text, struct sets_redis_address *address)
{
	char *trimmed = strdup(text);

	if (!trimmed)
		return sets_fail_errno(call, ENOMEM);
	sets_setting_trim(trimmed);
	int result = parse(call, trimmed, address);
	free(trimmed);
	return result;
}
