#include "config.h"

#include "store/s3/sign.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>

#define DIGEST 32
#define ALGORITHM "AWS4-HMAC-SHA256"
#define PAYLOAD "UNSIGNED-PAYLOAD"

void sets_s3_escape(struct sets_buf *out, const char *text, const char *kept)
{
	struct sets_span span = {text, strlen(text)};
	char *room = sets_buf_room(out, 3 * span.length + 1);

	if (room)
		out->length += (size_t)sets_escape(span, kept, room, 3 * span.length + 1);
}

char *sets_s3_url(const struct sets_s3_account *account, const char *bucket, const char *key,
		  const char *query)
{
	/* A name with a dot would not match the certificate. */
	bool in_host = (!account->endpoint || account->virtual_hosts) &&
		       !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")];
	const char *host = account->endpoint ? strstr(account->endpoint, "//") + 2 : NULL;
	struct sets_buf url = {0};

	if (host)
		sets_buf_add(&url, account->endpoint, (size_t)(host - account->endpoint));
	else
		sets_buf_puts(&url, "https://");
	if (in_host)
		sets_buf_printf(&url, "%s.", bucket);
	if (host)
		sets_buf_printf(&url, "%s/", host);
	else
		sets_buf_printf(&url, "s3.%s.amazonaws.com%s/", account->region,
				strncmp(account->region, "cn-", 3) ? "" : ".cn");
	if (!in_host) {
		sets_s3_escape(&url, bucket, "");
		sets_buf_puts(&url, *key ? "/" : "");
	}
	sets_s3_escape(&url, key, "/");
	if (query)
		sets_buf_printf(&url, "?%s", query);
	return sets_buf_take(&url);
}

static void add_hex(struct sets_buf *out, const unsigned char digest[DIGEST])
{
	char text[2 * DIGEST];

	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = "0123456789abcdef"[(digest[i / 2] >> (i % 2 ? 0 : 4)) & 15];
	sets_buf_add(out, text, sizeof(text));
}

/* The key is derived through each part of the scope in turn, and then signs the text. */
static bool authenticate(const char *secret, const char *const parts[5], unsigned char mac[DIGEST])
{
	char *first = sets_format("AWS4%s", secret);
	bool good = first;

	for (size_t i = 0; good && i < 5; i++)
		good = HMAC(EVP_sha256(), i ? (const void *)mac : first,
			    i ? DIGEST : (int)strlen(first), (const unsigned char *)parts[i],
			    strlen(parts[i]), mac, NULL);
	free(first);
	return good;
}

/* Append the canonical request, and the names of the headers in it. */
static void canonize(const struct sets_http *request, const struct sets_buf *own,
		     struct sets_buf *text, struct sets_buf *names)
{
	const char *path = strchr(strstr(request->url, "//") + 2, '/'),
		   *query = strchrnul(path, '?');
	const char *signed_lines[SETS_HEADERS_MAX + 4];
	size_t count = 0;

	for (size_t at = 0; at < own->length; at += strlen(own->data + at) + 1) {
		signed_lines[count++] = own->data + at;
		if (count != 2)
			continue;
		/* The request's own sort between the second and the third. */
		for (size_t i = 0; i < SETS_HEADERS_MAX; i++)
			if (request->headers[i] && !strncmp(request->headers[i], "x-amz-", 6))
				signed_lines[count++] = request->headers[i];
	}
	sets_buf_printf(text, "%s\n%.*s\n%s\n", request->method ? request->method : "GET",
			(int)(query - path), path, query + !!*query);
	for (size_t i = 0; i < count; i++) {
		sets_buf_printf(text, "%s\n", signed_lines[i]);
		sets_buf_printf(names, "%s%.*s", i ? ";" : "", (int)strcspn(signed_lines[i], ":"),
				signed_lines[i]);
	}
	sets_buf_printf(text, "\n%s\n" PAYLOAD, names->failed ? "" : names->data);
}

void sets_s3_sign(const struct sets_s3_account *account, const struct sets_http *request,
		  time_t now, struct sets_buf *lines)
{
	const char *host = strstr(request->url, "//") + 2;
	struct sets_buf text = {0}, names = {0};
	unsigned char digest[DIGEST] = {0};
	char stamp[32], day[16];
	struct tm time;

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &time));
	strftime(day, sizeof(day), "%Y%m%d", &time);
	sets_buf_printf(lines, "host:%.*s%cx-amz-content-sha256:" PAYLOAD "%cx-amz-date:%s%c",
			(int)strcspn(host, "/"), host, 0, 0, stamp, 0);
	if (account->token)
		sets_buf_printf(lines, "x-amz-security-token:%s%c", account->token, 0);
	canonize(request, lines, &text, &names);
	bool good = !text.failed &&
		    EVP_Digest(text.data, text.length, digest, NULL, EVP_sha256(), NULL);

	sets_buf_truncate(&text, 0);
	sets_buf_printf(&text, ALGORITHM "\n%s\n%s/%s/s3/aws4_request\n", stamp, day,
			account->region);
	add_hex(&text, digest);
	if (good && !text.failed && !names.failed &&
	    authenticate(account->secret,
			 (const char *[]){day, account->region, "s3", "aws4_request", text.data},
			 digest)) {
		sets_buf_printf(lines,
				"Authorization: " ALGORITHM " Credential=%s/%s/%s/s3/aws4_request, "
				"SignedHeaders=%s, Signature=",
				account->key, day, account->region, names.data);
		add_hex(lines, digest);
		sets_buf_add(lines, "", 1);
	} else {
		lines->failed = true;
	}
	sets_buf_free(&text);
	sets_buf_free(&names);
}
