/* Writing and resolving URLs. */
#include "config.h"

#include "store/net/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Escape the bytes that cannot stand in a URL, and leave its own escapes and marks. */
static void add_lightly_escaped(struct sets_buf *url, const char *text, size_t length,
				const char *also)
{
	for (size_t i = 0; i < length; i++) {
		unsigned char byte = (unsigned char)text[i];

		if (byte <= ' ' || byte >= 0x7f || strchr(also, byte))
			sets_buf_printf(url, "%%%02X", byte);
		else
			sets_buf_add(url, &byte, 1);
	}
}

/* How much of path is spelt by `spelt`: all of its components, or none. */
static size_t spelt_length(const char *spelt, const char *path)
{
	struct sets_span rest = {spelt, strlen(spelt)}, component;
	char plain[SETS_NAME_MAX];
	size_t at = 0;

	while (sets_path_next(&rest, &component)) {
		ssize_t length = sets_unescape(component, plain, sizeof(plain));

		if (at && path[at++] != '/')
			return 0;
		if (length < 0 || strncmp(path + at, plain, (size_t)length))
			return 0;
		at += (size_t)length;
	}
	return !path[at] || path[at] == '/' ? at : 0;
}

char *sets_http_url(struct sets_call *call, const char *scheme, const struct sets_address *address,
		    const char *path, const char *suffix)
{
	struct sets_buf url = {0};
	size_t spelt = spelt_length(address->spelt, path);

	sets_buf_printf(&url, "%s://", scheme);
	add_lightly_escaped(&url, address->host, strlen(address->host), "?#\\");
	sets_buf_puts(&url, "/");
	if (spelt)
		add_lightly_escaped(&url, address->spelt, strlen(address->spelt), "?#");

	struct sets_span rest = {path + spelt, strlen(path + spelt)};
	char *room = sets_buf_room(&url, 3 * rest.length + 1);
	if (room)
		url.length +=
			(size_t)sets_escape(rest, SETS_KEPT_IN_URLS, room, 3 * rest.length + 1);
	sets_buf_puts(&url, !*path && *suffix == '/' ? suffix + 1 : suffix);
	if (*address->query) {
		sets_buf_puts(&url, strchr(suffix, '?') ? "&" : "?");
		add_lightly_escaped(&url, address->query, strlen(address->query), "#");
	}
	char *text = sets_buf_take(&url);
	if (!text)
		sets_fail_errno(call, ENOMEM);
	return text;
}

static bool same_part(CURLU *one, CURLU *other, CURLUPart part)
{
	char *first = NULL, *second = NULL;
	bool same = !curl_url_get(one, part, &first, CURLU_DEFAULT_PORT) &&
		    !curl_url_get(other, part, &second, CURLU_DEFAULT_PORT) &&
		    !strcasecmp(first, second);

	curl_free(first);
	curl_free(second);
	return same;
}

bool sets_http_same_origin(CURLU *one, CURLU *other)
{
	return same_part(one, other, CURLUPART_SCHEME) && same_part(one, other, CURLUPART_HOST) &&
	       same_part(one, other, CURLUPART_PORT);
}

CURLU *sets_http_resolve(const char *base, const char *reference)
{
	struct sets_buf clean = {0};
	char *scheme = NULL;

	/* As in a browser, the space around it and its fragment do not count. */
	reference += strspn(reference, " \t\r\n");
	size_t length = strcspn(reference, "#");
	while (length && strchr(" \t\r\n", reference[length - 1]))
		length--;
	add_lightly_escaped(&clean, reference, length, "");

	CURLU *url = curl_url();
	bool good = url && !clean.failed && !curl_url_set(url, CURLUPART_URL, base, 0) &&
		    (!length || !curl_url_set(url, CURLUPART_URL, clean.data, 0)) &&
		    !curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) &&
		    (!strcmp(scheme, "http") || !strcmp(scheme, "https"));
	/* libcurl takes mailto:x and its like for a relative path. */
	size_t word = strcspn(reference, ":/?#");
	if (word < length && reference[word] == ':' && strncmp(reference + word, "://", 3))
		good = false;
	curl_free(scheme);
	sets_buf_free(&clean);
	if (good)
		return url;
	curl_url_cleanup(url);
	return NULL;
}
