#include "config.h"

#include "store/s3/account.h"

#include "base/map.h"
#include "store/child.h"
#include "store/net/transfer.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define FILE_MAX (1 << 20)
#define OUTPUT_MAX (64 << 10)
#define RENEW_EARLY (300 * SETS_SECOND)
#define POLL_MS 100

enum file {
	CREDENTIALS,
	CONFIG,
	FILES
};

static char *file_path(const struct sets_call *call, enum file file)
{
	const char *variable = file == CONFIG ? "AWS_CONFIG_FILE" : "AWS_SHARED_CREDENTIALS_FILE";
	const char *given = sets_call_getenv(call, variable);

	if (given && !strncmp(given, "~/", 2))
		return sets_asker_file(call, NULL, given + 2);
	return sets_asker_file(call, variable, file == CONFIG ? ".aws/config" : ".aws/credentials");
}

void sets_s3_identify(const struct sets_call *call, struct sets_buf *identity)
{
	static const char *const variables[] = {"AWS_ACCESS_KEY_ID",
						"AWS_SECRET_ACCESS_KEY",
						"AWS_SESSION_TOKEN",
						"AWS_PROFILE",
						"AWS_DEFAULT_PROFILE",
						"AWS_REGION",
						"AWS_DEFAULT_REGION",
						"AWS_ENDPOINT_URL",
						"AWS_ENDPOINT_URL_S3",
						"AWS_CA_BUNDLE",
						NULL};

	sets_identify_variables(call, variables, identity);
	for (enum file file = 0; file < FILES; file++) {
		char *path = file_path(call, file);

		sets_identify_file(path, identity);
		free(path);
	}
	sets_transfer_identify(call, identity);
}

/*
 * The files. They are not quite INI: a key with no value holds the lines that are indented below
 * it, and a value may be as long as a session token.
 */

struct sources {
	struct sets_call *call;
	const char *profile;
	struct sets_map values; /* "KIND NAME\nkey" or "KIND NAME\nouter.key", NUL, value */
};

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return text + strspn(text, " \t");
}

static int add_value(struct sources *sources, const char *section, const char *outer,
		     const char *key, const char *value)
{
	char *entry =
		sets_format("%s\n%s%s%s%c%s", section, outer, *outer ? "." : "", key, 0, value);

	for (char *at = entry ? strchr(entry, '\n') : ""; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (entry && sets_map_get(&sources->values, entry)) {
		free(entry);
	} else if (!entry || sets_map_put(&sources->values, entry, entry)) {
		free(entry);
		return sets_fail_errno(sources->call, ENOMEM);
	}
	return 0;
}

static void name_section(char *section, size_t size, char *title, enum file file)
{
	char *name = trim(title), *blank = file == CONFIG ? strpbrk(name, " \t") : NULL;

	if (blank)
		*blank = '\0';
	snprintf(section, size, "%s %s", blank ? name : "profile", blank ? trim(blank + 1) : name);
}

static int parse_file(struct sources *sources, char *text, enum file file, const char *path)
{
	const char *outer = "";
	char section[256] = "";
	size_t outer_indent = 0;

	text += strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
	for (unsigned number = 1; text; number++) {
		char *whole = strsep(&text, "\n"), *line = trim(whole);
		char *mark = strpbrk(line, *line == '[' ? "]" : "=:");
		size_t indent = (size_t)(line - whole);

		if (strchr("#;", *line))
			continue;
		if (!mark || (*line != '[' && !*section))
			return sets_fail(sources->call, EINVAL,
					 "%s:%u: expected [PROFILE], and then KEY = VALUE", path,
					 number);
		*mark = '\0';
		if (indent <= outer_indent || *line == '[')
			outer = "";
		if (*line == '[') {
			name_section(section, sizeof(section), line + 1, file);
		} else if (!*trim(mark + 1)) {
			outer = trim(line);
			outer_indent = indent;
			continue;
		}
		if (add_value(sources, section, outer, *line == '[' ? "" : trim(line),
			      trim(mark + 1)))
			return -1;
	}
	return 0;
}

static int read_file(struct sources *sources, enum file file)
{
	struct sets_call *call = sources->call;
	char *path = file_path(call, file);
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1, result = 0;
	struct sets_buf text = {0};
	struct stat st;

	if (fd >= 0 && !fstat(fd, &st) && S_ISCHR(st.st_mode)) {
		close(fd); /* /dev/null, which turns the file off */
	} else if (fd >= 0 || (path && errno != ENOENT && errno != ENOTDIR)) {
		struct sets_file *opened = fd < 0 ? NULL : sets_file_of_fd(call, fd);

		if (fd < 0)
			sets_fail_errno(call, errno);
		if (!opened || sets_file_slurp(opened, call, FILE_MAX, &text))
			result = sets_fail(call, EINVAL, "%s: %s", path, call->cause);
		else if (text.length && strlen(text.data) != text.length)
			result = sets_fail(call, EINVAL, "%s: it is not UTF-8 text", path);
		else if (text.length)
			result = parse_file(sources, text.data, file, path);
		sets_file_close(opened);
	}
	sets_buf_free(&text);
	free(path);
	return result;
}

static const char *in_section(const struct sources *sources, const char *kind, const char *name,
			      const char *key)
{
	char wanted[512];

	snprintf(wanted, sizeof(wanted), "%s %s\n%s", kind, name, key);
	const char *entry = sets_map_get(&sources->values, wanted);
	return entry ? entry + strlen(entry) + 1 : NULL;
}

static const char *in_profile(const struct sources *sources, const char *key)
{
	return in_section(sources, "profile", sources->profile, key);
}

/* The first of two variables that is set, or else `otherwise`. */
static const char *choose(const struct sources *sources, const char *first, const char *second,
			  const char *otherwise)
{
	const char *value = sets_call_getenv(sources->call, first);

	value = value || !second ? value : sets_call_getenv(sources->call, second);
	return value ? value : otherwise;
}

/* Without the blanks that a paste or a CRLF file leaves around it. */
static int keep(struct sets_call *call, char **place, const char *value)
{
	if (!value)
		return 0;
	*place = strdup(value + strspn(value, " \t"));
	if (!*place)
		return sets_fail_errno(call, ENOMEM);
	trim(*place);
	return 0;
}

/* Credentials */

static int keep_keys(struct sets_call *call, struct sets_s3_account *account, const char *source,
		     const char *key, const char *secret, const char *token)
{
	if (!key || !secret)
		return sets_fail(call, EACCES, "%s gives no %s", source,
				 key ? "secret access key" : "access key id");
	return keep(call, &account->key, key) || keep(call, &account->secret, secret) ||
			       keep(call, &account->token, token && *token ? token : NULL)
		       ? -1
		       : 0;
}

static int collect(struct sets_child *child, struct sets_call *call, struct sets_buf *output)
{
	int64_t end = call->timeout ? sets_now() + call->timeout : INT64_MAX;

	shutdown(child->socket, SHUT_WR);
	for (ssize_t got = -1; got;) {
		struct pollfd fds[] = {{child->socket, POLLIN, 0}, {child->errors, POLLIN, 0}};
		char bytes[4096];

		if (sets_call_check(call))
			return -1;
		if (sets_now() >= end)
			return sets_fail(call, EACCES, "credential_process did not end in %g s",
					 (double)call->timeout / SETS_SECOND);
		poll(fds, SETS_COUNT(fds), POLL_MS);
		sets_child_listen(child);
		got = read(child->socket, bytes, sizeof(bytes));
		if (got > 0)
			sets_buf_add(output, bytes, (size_t)got);
		if (output->length > OUTPUT_MAX)
			return sets_fail(call, EACCES, "credential_process printed over 64 KiB");
	}
	return 0;
}

static const char *member(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

static int take_output(struct sets_call *call, struct sets_s3_account *account,
		       const struct sets_buf *output)
{
	json_t *object = output->length ? json_loadb(output->data, output->length, 0, NULL) : NULL;
	const char *expiry = member(object, "Expiration");
	int64_t expires = expiry ? sets_s3_time(expiry) : 0, left = 0;
	int result;

	if (json_integer_value(json_object_get(object, "Version")) != 1 || expires == SETS_NO_TIME)
		result =
			sets_fail(call, EACCES,
				  "credential_process must print JSON with \"Version\": 1, and any "
				  "\"Expiration\" in ISO 8601");
	else
		result = keep_keys(call, account, "credential_process",
				   member(object, "AccessKeyId"), member(object, "SecretAccessKey"),
				   member(object, "SessionToken"));
	if (!result && expiry) {
		left = expires - sets_wall();
		account->renew_at = expires - (left / 2 < RENEW_EARLY ? left / 2 : RENEW_EARLY);
	}
	json_decref(object);
	return result;
}

static int run_process(struct sets_call *call, struct sets_s3_account *account, const char *command)
{
	struct sets_buf output = {0};
	struct sets_child child;
	char said[SETS_CAUSE_MAX];

	if (sets_child_start(&child, call, command, (const char *[]){NULL}))
		return sets_fail(call, EACCES, "credential_process: %s", call->cause);
	int result = collect(&child, call, &output);
	if (sets_child_end(&child, result ? 0 : 5 * SETS_SECOND, said) && !result)
		result = sets_fail(call, EACCES, "credential_process failed%s%s", *said ? ": " : "",
				   said);
	if (!result)
		result = take_output(call, account, &output);
	sets_buf_free(&output);
	return result;
}

static int load_credentials(const struct sources *sources, struct sets_s3_account *account)
{
	struct sets_call *call = sources->call;
	const char *key = sets_call_getenv(call, "AWS_ACCESS_KEY_ID");
	const char *secret = sets_call_getenv(call, "AWS_SECRET_ACCESS_KEY");
	const char *command = in_profile(sources, "credential_process");

	if (key || secret)
		return keep_keys(call, account, "the environment", key, secret,
				 sets_call_getenv(call, "AWS_SESSION_TOKEN"));
	key = in_profile(sources, "aws_access_key_id");
	secret = in_profile(sources, "aws_secret_access_key");
	if (!command && (in_profile(sources, "role_arn") || in_profile(sources, "sso_account_id")))
		return sets_fail(
			call, ENOTSUP,
			"the profile uses a role or single sign-on; use one that has "
			"\"credential_process = aws configure export-credentials --profile "
			"%s\"",
			sources->profile);
	if (key || secret)
		return keep_keys(call, account, "the profile", key, secret,
				 in_profile(sources, "aws_session_token"));
	return command ? run_process(call, account, command) : 0;
}

/* The service */

bool sets_s3_set_region(char region[SETS_REGION_MAX], const char *name)
{
	size_t length = 0;

	while (isalnum((unsigned char)name[length]) || name[length] == '-' || name[length] == '_')
		length++;
	if (!length || length >= SETS_REGION_MAX || name[length + strspn(name + length, " \r")])
		return false;
	*(char *)mempcpy(region, name, length) = '\0';
	return true;
}

static int load_endpoint(const struct sources *sources, struct sets_s3_account *account)
{
	const char *services = in_profile(sources, "services");
	const char *style = in_profile(sources, "s3.addressing_style");
	const char *url =
		services ? in_section(sources, "services", services, "s3.endpoint_url") : NULL;

	url = url ? url : in_profile(sources, "s3.endpoint_url");
	url = url ? url : in_profile(sources, "endpoint_url");
	if (keep(sources->call, &account->endpoint,
		 choose(sources, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", url)))
		return -1;
	char *endpoint = account->endpoint;
	if (!endpoint)
		return 0;
	for (size_t end = strlen(endpoint); end && endpoint[end - 1] == '/';)
		endpoint[--end] = '\0';
	for (char *at = endpoint; isalpha((unsigned char)*at); at++)
		*at = (char)tolower((unsigned char)*at);
	account->virtual_hosts = style && !strcasecmp(style, "virtual");
	if ((strncmp(endpoint, "http://", 7) && strncmp(endpoint, "https://", 8)) ||
	    strpbrk(endpoint, "?#@ "))
		return sets_fail(sources->call, EINVAL,
				 "the endpoint (AWS_ENDPOINT_URL, or endpoint_url in the profile) "
				 "must be like https://host or http://host:9000");
	return 0;
}

static int load(struct sources *sources, struct sets_s3_account *account)
{
	struct sets_call *call = sources->call;
	const char *named = choose(sources, "AWS_PROFILE", "AWS_DEFAULT_PROFILE", NULL);

	sources->profile = named ? named : "default";
	if (read_file(sources, CREDENTIALS) || read_file(sources, CONFIG))
		return -1;
	if (strcmp(sources->profile, "default") && !in_profile(sources, ""))
		return sets_fail(
			call, EINVAL,
			"there is no profile \"%s\" in ~/.aws/config or ~/.aws/credentials; "
			"correct AWS_PROFILE",
			named);

	const char *region =
		choose(sources, "AWS_REGION", "AWS_DEFAULT_REGION", in_profile(sources, "region"));
	if (!sets_s3_set_region(account->region, region ? region : "us-east-1"))
		return sets_fail(call, EINVAL, "\"%s\" is not a region's name; correct AWS_REGION",
				 region);
	account->authorities = sets_asker_file(call, "AWS_CA_BUNDLE", NULL);
	if (!account->authorities &&
	    keep(call, &account->authorities, in_profile(sources, "ca_bundle")))
		return -1;
	return load_endpoint(sources, account) ? -1 : load_credentials(sources, account);
}

int sets_s3_account_load(struct sets_call *call, struct sets_s3_account *account)
{
	struct sources sources = {.call = call};

	*account = (struct sets_s3_account){0};
	int result = load(&sources, account);
	sets_map_free(&sources.values, free);
	return result;
}

void sets_s3_account_free(struct sets_s3_account *account)
{
	free(account->endpoint);
	free(account->authorities);
	free(account->key);
	free(account->secret);
	free(account->token);
	*account = (struct sets_s3_account){0};
}

int64_t sets_s3_time(const char *text)
{
	struct tm time = {0};
	const char *zone = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);

	if (zone)
		zone += strspn(zone, ".0123456789");
	if (!zone || (*zone && !strptime(zone, "%z", &time)))
		return SETS_NO_TIME;
	int64_t offset = time.tm_gmtoff, seconds = timegm(&time) - offset;
	return (seconds < 0		   ? 0
		: seconds < INT32_MAX * 4L ? seconds
					   : INT32_MAX * 4L) *
	       SETS_SECOND;
}
