/* A web server as a store. A directory is an index page, whose entries are its links to children.
 */
#include "config.h"

#include "store/net/links.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct http {
	struct sets_store store;
	const struct sets_address *address;
};

/* A GET, for `get` if that is given, or another method. */
static struct sets_transfer *ask(struct sets_store *store, struct sets_call *call,
				 const char *method, const char *path, bool slash,
				 const struct sets_get *get)
{
	const struct sets_address *address = ((struct http *)store)->address;
	char *url = sets_http_url(call, address->scheme->name, address, path, slash ? "/" : "");
	struct sets_http request = {.method = method, .url = url, .user = address->user};

	if (!url)
		return NULL;
	struct sets_transfer *reply =
		get ? sets_http_get(call, &request, get) : sets_http_send(call, &request);
	free(url);
	return reply;
}

static bool is_html(const struct sets_transfer *reply)
{
	const char *type = sets_transfer_header(reply, "Content-Type");

	return !type || strcasestr(type, "html");
}

static bool ends_in_slash(const char *url)
{
	return url[strcspn(url, "?") - 1] == '/';
}

/* Such an address is a directory even if its index is forbidden, but not if it serves other data.
 */
static bool is_directory(const struct sets_transfer *reply, const char *path)
{
	long status = sets_transfer_status(reply);

	return ends_in_slash(sets_transfer_url(reply)) &&
	       (status / 100 == 2 ? is_html(reply) : status == 403 || (status == 404 && !*path));
}

static struct sets_transfer *ask_head(struct sets_store *store, struct sets_call *call,
				      const char *path, bool slash)
{
	struct sets_transfer *reply = ask(store, call, "HEAD", path, slash, NULL);
	long status = reply ? sets_transfer_status(reply) : 0;

	/* Some servers, and addresses that are signed for GET, refuse a HEAD. */
	if ((status != 400 && status != 403 && status != 405 && status != 501) ||
	    is_directory(reply, path))
		return reply;
	sets_transfer_free(reply);
	return ask(store, call, NULL, path, slash, &(struct sets_get){.length = 1});
}

/* Most servers redirect from a directory's name to its index. For the rest, ask. */
static bool hides_directory(struct sets_store *store, struct sets_call *call, const char *path)
{
	const char *slash = strrchr(path, '/');
	struct sets_call probe = *call;

	if (call->error != ENOENT || strchr(slash ? slash : path, '.'))
		return false;
	struct sets_transfer *reply = ask_head(store, &probe, path, true);
	bool found = reply && sets_transfer_status(reply) / 100 == 2 && is_directory(reply, path);
	sets_transfer_free(reply);
	return found;
}

static int http_stat(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_stat *st)
{
	struct sets_transfer *reply = ask_head(store, call, path, flags & SETS_STAT_DIR);
	int result = 0;

	if (!reply)
		return -1;
	sets_stat_init(st, S_IFDIR);
	if (!is_directory(reply, path)) {
		if (sets_transfer_status(reply) / 100 == 2)
			sets_http_describe(reply, st);
		else
			result = sets_http_fail(call, reply);
	}
	sets_transfer_free(reply);
	return result && ((flags & SETS_STAT_DIR) || !hides_directory(store, call, path)) ? -1 : 0;
}

static int http_get(struct sets_store *store, struct sets_call *call, const char *path,
		    struct sets_get *get)
{
	bool slash = get->flags & SETS_OPEN_DIR;
	struct sets_stat st;

	/* If-Modified-Since would call a file unchanged when an older one has replaced it. */
	if (get->unless && !sets_http_tag(get->unless)) {
		if (http_stat(store, call, path, slash ? SETS_STAT_DIR : 0, &st))
			return -1;
		if (!strcmp(st.version, get->unless))
			return get->answered(get, call, &(struct sets_answer){.unchanged = true});
	}
	struct sets_transfer *reply = ask(store, call, NULL, path, slash, get);
	if (!reply)
		return -1;
	int result = is_directory(reply, path) ? sets_fail_errno(call, EISDIR)
					       : sets_http_deliver(call, reply, get);
	sets_transfer_free(reply);
	if (result && !slash && hides_directory(store, call, path))
		sets_fail_errno(call, EISDIR);
	return result;
}

struct listing {
	CURLU *index;
	char *dir; /* the index's path, decoded, up to its last slash */
	sets_entry_fn *each;
	void *arg;
};

static int take_child(struct sets_call *call, CURLU *link, void *arg)
{
	struct listing *listing = arg;
	char *spelt = NULL, path[SETS_NAME_MAX];
	size_t start = strlen(listing->dir);
	ssize_t length = -1;
	struct sets_stat st;

	if (sets_http_same_origin(link, listing->index) &&
	    !curl_url_get(link, CURLUPART_PATH, &spelt, 0))
		length =
			sets_unescape((struct sets_span){spelt, strlen(spelt)}, path, sizeof(path));
	curl_free(spelt);
	if (length <= 0 || (size_t)length <= start || strncmp(path, listing->dir, start))
		return 0;
	sets_stat_init(&st, path[length - 1] == '/' ? S_IFDIR : S_IFREG);
	st.partial = S_ISREG(st.mode);
	if (S_ISDIR(st.mode))
		path[length - 1] = '\0';
	return strchr(path + start, '/') ? 0 : listing->each(call, path + start, &st, listing->arg);
}

static int take_link(struct sets_call *call, CURLU *link, void *arg)
{
	struct listing *listing = arg;
	struct sets_stat st;
	char *url;

	curl_url_set(link, CURLUPART_USER, NULL, 0);
	curl_url_set(link, CURLUPART_PASSWORD, NULL, 0);
	if (curl_url_get(link, CURLUPART_URL, &url, 0))
		return sets_fail_errno(call, ENOMEM);
	sets_stat_init(&st, ends_in_slash(url) ? S_IFDIR : S_IFREG);
	st.partial = S_ISREG(st.mode);
	int result = strlen(url) < SETS_NAME_MAX ? listing->each(call, url, &st, listing->arg) : 0;
	curl_free(url);
	return result;
}

static int read_index(struct sets_call *call, struct sets_transfer *reply, struct listing *listing)
{
	int result;

	listing->index = sets_http_resolve(sets_transfer_url(reply), "");
	if (!listing->index || curl_url_get(listing->index, CURLUPART_PATH, &listing->dir, 0)) {
		result = sets_fail_errno(call, ENOMEM);
	} else {
		size_t length = (size_t)(strrchr(listing->dir, '/') + 1 - listing->dir);

		result = sets_unescape((struct sets_span){listing->dir, length}, listing->dir,
				       length + 1) < 0
				 ? sets_fail_errno(call, EINVAL)
				 : sets_html_links(call, reply, take_child, listing);
	}
	curl_free(listing->dir);
	curl_url_cleanup(listing->index);
	return result;
}

static int http_list(struct sets_store *store, struct sets_call *call, const char *path,
		     const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct listing listing = {.each = each, .arg = arg};
	struct sets_transfer *reply = ask(store, call, NULL, path, !(flags & SETS_LIST_PAGE), NULL);
	int result;

	(void)prefix;
	if (!reply)
		return -1;
	if (sets_transfer_status(reply) / 100 != 2) {
		result = sets_http_fail(call, reply);
		if (call->error != ENOENT && !call->transient)
			sets_fail(call, call->error, "cannot be listed: %s", call->cause);
	} else if (!is_html(reply)) {
		result = sets_fail(call, ENOTDIR, "cannot be listed: it is not an HTML page");
	} else if (flags & SETS_LIST_PAGE) {
		result = sets_html_links(call, reply, take_link, &listing);
	} else {
		result = read_index(call, reply, &listing);
	}
	sets_transfer_free(reply);
	return result;
}

static void http_destroy(struct sets_store *store)
{
	free(store);
}

static struct sets_store *http_open(struct sets_call *call, const struct sets_address *address,
				    char *id)
{
	static const struct sets_store_ops ops = {
		.stat = http_stat, .list = http_list, .get = http_get, .destroy = http_destroy};
	struct http *self = sets_store_new(call, sizeof(*self), &ops, id);

	if (!self)
		return NULL;
	self->address = address;
	return &self->store;
}

const struct sets_remote sets_remote_http = {
	.scheme = "http", .width = 64, .identify = sets_transfer_identify, .open = http_open};
const struct sets_remote sets_remote_https = {
	.scheme = "https", .width = 64, .identify = sets_transfer_identify, .open = http_open};
