/* A WebDAV server as a store. */
#include "config.h"

#include "base/value.h"
#include "store/net/xml.h"
#include "store/staged.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESPONSE "/multistatus/response"
#define TAG_MAX 512

static const char question[] =
	"<?xml version=\"1.0\" encoding=\"utf-8\"?><propfind xmlns=\"DAV:\"><prop><resourcetype/>"
	"<getcontentlength/><getlastmodified/><getetag/></prop></propfind>";

enum habit {
	UNKNOWN,
	DOES,
	DOES_NOT
};

struct dav {
	struct sets_staged staged;
	const struct sets_address *address;
	_Atomic enum habit
		tags; /* nginx gives a file's tag with its content, but not in a listing */
	_Atomic enum habit lists_dots; /* nor does it list names that start with a dot */
};

static char *url_of(struct sets_store *store, struct sets_call *call, const char *path, bool slash)
{
	const struct sets_address *address = ((struct dav *)store)->address;

	return sets_http_url(call, strcmp(address->scheme->name, "davs") ? "http" : "https",
			     address, path, slash ? "/" : "");
}

static struct sets_transfer *ask(struct sets_store *store, struct sets_call *call, const char *path,
				 bool slash, struct sets_http request, const struct sets_get *get)
{
	char *url = url_of(store, call, path, slash);

	if (!url)
		return NULL;
	request.url = url;
	request.user = ((struct dav *)store)->address->user;
	struct sets_transfer *reply =
		get ? sets_http_get(call, &request, get) : sets_http_send(call, &request);
	free(url);
	return reply;
}

/* Properties */

struct properties {
	struct sets_stat stat;
	char tag[TAG_MAX];
};

struct survey {
	struct dav *dav;
	unsigned flags;
	sets_entry_fn *each; /* of the children, or NULL */
	void *arg;
	int64_t now;
	struct sets_buf own, href; /* decoded paths, with no slash at the end */
	struct properties all, group;
	bool group_failed, failed, any;
	struct sets_stat *self; /* its mode is 0 until it is seen */
};

/* The host in an href is never used. */
static void set_path(struct sets_buf *path, const char *href)
{
	href += strspn(href, " \t\r\n");
	const char *slashes = strstr(href, "://");
	if (slashes && slashes + 1 == strchr(href, '/'))
		href = strchrnul(slashes + 3, '/');
	size_t length = strcspn(href, "\t\r\n");
	while (length && href[length - 1] == '/')
		length--;

	sets_buf_truncate(path, 0);
	char *room = sets_buf_room(path, length + 1);
	ssize_t got = room ? sets_unescape((struct sets_span){href, length}, room, length + 1) : -1;
	path->length = got < 0 ? 0 : (size_t)got;
	path->failed |= got < 0;
}

static void take_property(struct properties *group, const char *name, const char *text)
{
	text += strspn(text, " \t\r\n");
	int length = (int)strcspn(text, "\t\r\n");

	if (!strcmp(name, "resourcetype/collection")) {
		group->stat.mode = S_IFDIR;
	} else if (!strcmp(name, "getcontentlength")) {
		char digits[32];

		snprintf(digits, sizeof(digits), "%.*s", (int)strcspn(text, " \t\r\n"), text);
		sets_parse_number(digits, 0, INT64_MAX, &group->stat.size);
	} else if (!strcmp(name, "getlastmodified")) {
		group->stat.mtime = sets_http_time(text);
	} else if (!strcmp(name, "getetag") && length) {
		const char *quote = strchr(text, '"') ? "" : "\"";

		snprintf(group->tag, TAG_MAX, "%s%.*s%s", quote, length, text, quote);
	}
}

static void clear(struct properties *properties)
{
	sets_stat_init(&properties->stat, S_IFREG);
	*properties->tag = '\0';
}

static void end_group(struct survey *self)
{
	if (!self->group_failed)
		self->all = self->group;
	self->group = self->all;
	self->group_failed = false;
}

static void describe(struct survey *self, struct sets_stat *st)
{
	enum habit unknown = UNKNOWN;

	*st = self->all.stat;
	if (S_ISDIR(st->mode)) {
		sets_stat_init(st, S_IFDIR);
		st->mtime = self->all.stat.mtime;
		return;
	}
	atomic_compare_exchange_strong(&self->dav->tags, &unknown,
				       *self->all.tag ? DOES : DOES_NOT);
	sets_http_version(st, self->dav->tags == DOES && *self->all.tag ? self->all.tag : NULL,
			  self->now);
}

static int end_response(struct survey *self, struct sets_call *call)
{
	struct sets_stat st;

	if (self->own.failed || self->href.failed || !self->href.data)
		return sets_fail(call, EPROTO, "the server's listing has an entry with no name");
	const char *href = self->href.data, *slash = strrchr(href, '/');
	bool child = slash && (size_t)(slash - href) == self->own.length &&
		     !strncmp(href, self->own.data, self->own.length);
	/* Behind a proxy that rewrites paths, the one that was asked for is known by coming first.
	 */
	bool own = !strcmp(href, self->own.data) || (!self->any && !child);
	bool failed = self->failed;

	describe(self, &st);
	clear(&self->all);
	clear(&self->group);
	self->any = true;
	self->failed = false;
	if (failed)
		return 0;
	if (own) {
		*self->self = st;
		return 0;
	}
	const char *name = slash ? slash + 1 : href;
	if (*name == '.')
		self->dav->lists_dots = DOES;
	return !self->each || sets_staged_hides(name, self->flags)
		       ? 0
		       : self->each(call, name, &st, self->arg);
}

static int take_element(struct sets_call *call, const char *path, const char *text, void *arg)
{
	static const char property[] = "/propstat/prop/";
	struct survey *self = arg;

	if (strncmp(path, RESPONSE, strlen(RESPONSE)))
		return 0;
	path += strlen(RESPONSE);
	if (!strcmp(path, "/href"))
		set_path(&self->href, text);
	else if (!strcmp(path, "/status"))
		self->failed = strstr(text, " 404");
	else if (!strcmp(path, "/propstat/status"))
		self->group_failed = !strstr(text, " 200");
	else if (!strcmp(path, "/propstat"))
		end_group(self);
	else if (!strncmp(path, property, strlen(property)))
		take_property(&self->group, path + strlen(property), text);
	return *path ? 0 : end_response(self, call);
}

static int read_survey(struct survey *self, struct sets_call *call, struct sets_transfer *reply)
{
	long status = sets_transfer_status(reply);
	const char *url = sets_transfer_url(reply);

	if (status == 405 || status == 501 || (status / 100 == 2 && status != 207))
		return sets_fail(call, ENOTSUP,
				 "the server does not speak WebDAV here; check the path, or use an "
				 "http or https address");
	if (status != 207)
		return sets_http_fail(call, reply);
	char *address = strndup(url, strcspn(url, "?"));
	if (!address)
		return sets_fail_errno(call, ENOMEM);
	set_path(&self->own, address);
	free(address);
	self->now = sets_http_now(reply);
	clear(&self->all);
	clear(&self->group);
	int result = sets_xml_read(call, reply, "multistatus", take_element, self);
	sets_buf_free(&self->own);
	sets_buf_free(&self->href);
	return result;
}

static int survey(struct sets_store *store, struct sets_call *call, const char *path,
		  struct survey self)
{
	struct sets_file *body = sets_file_of_bytes(call, question, strlen(question));
	struct sets_http request = {.method = "PROPFIND",
				    .headers = {self.each ? "Depth: 1" : "Depth: 0",
						"Content-Type: application/xml; charset=utf-8"},
				    .upload = {body, 0, (int64_t)strlen(question)}};
	struct sets_transfer *reply =
		body ? ask(store, call, path, self.each, request, NULL) : NULL;

	self.dav = (struct dav *)store;
	self.self->mode = 0;
	int result = reply ? read_survey(&self, call, reply) : -1;
	sets_transfer_free(reply);
	sets_file_close(body);
	return result;
}

static int dav_stat(struct sets_store *store, struct sets_call *call, const char *path,
		    unsigned flags, struct sets_stat *st)
{
	(void)flags;
	if (survey(store, call, path, (struct survey){.self = st}))
		return -1;
	return st->mode ? 0 : sets_fail_errno(call, ENOENT);
}

static int dav_list(struct sets_store *store, struct sets_call *call, const char *path,
		    const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	struct sets_call probe = *call;
	struct sets_stat st;
	int result = survey(store, call, path,
			    (struct survey){.flags = flags, .each = each, .arg = arg, .self = &st});

	(void)prefix;
	/* A file's name with a slash after it may be taken, or be missing, or be refused. */
	if ((!result || ((call->error == ENOENT || call->error == EINVAL) &&
			 !dav_stat(store, &probe, path, 0, &st))) &&
	    S_ISREG(st.mode))
		return sets_fail_errno(call, ENOTDIR);
	return result && call->error == EACCES
		       ? sets_fail(call, EACCES, "cannot be listed: %s", call->cause)
		       : result;
}

/* Content */

/* A collection answers a GET with an index, a note or a refusal. */
static bool may_be_collection(const struct sets_transfer *reply)
{
	const char *type = sets_transfer_header(reply, "Content-Type");
	long status = sets_transfer_status(reply);

	if (status / 100 != 2)
		return status == 403 || status == 404 || status == 405 || status == 501;
	return !type || strcasestr(type, "html") || !sets_transfer_header(reply, "Last-Modified");
}

static int fail_unless_file(struct sets_store *store, struct sets_call *call, const char *path,
			    struct sets_stat *st)
{
	if (dav_stat(store, call, path, 0, st))
		return -1;
	return S_ISDIR(st->mode) ? sets_fail_errno(call, EISDIR) : 0;
}

static int dav_get(struct sets_store *store, struct sets_call *call, const char *path,
		   struct sets_get *get)
{
	struct dav *self = (struct dav *)store;
	bool looked = self->tags == UNKNOWN || (get->unless && !sets_http_tag(get->unless));
	struct sets_stat st;

	if (looked && fail_unless_file(store, call, path, &st))
		return -1;
	if (looked && get->unless && !strcmp(st.version, get->unless))
		return get->answered(get, call, &(struct sets_answer){.unchanged = true});
	struct sets_transfer *reply = ask(store, call, path, false, (struct sets_http){0}, get);
	if (!reply)
		return -1;
	if (self->tags == DOES_NOT)
		sets_transfer_hide_header(reply, "ETag");
	int result = !looked && may_be_collection(reply) && fail_unless_file(store, call, path, &st)
			     ? -1
			     : sets_http_deliver(call, reply, get);
	sets_transfer_free(reply);
	return result;
}

/* Changes */

static int change(struct sets_store *store, struct sets_call *call, const char *path, bool slash,
		  struct sets_http request)
{
	struct sets_transfer *reply = ask(store, call, path, slash, request, NULL);

	if (!reply)
		return -1;
	/* Status 207 lists the parts that failed. */
	long status = sets_transfer_status(reply);
	int result = status / 100 == 2 && status != 207 ? 0 : sets_http_fail(call, reply);
	const void *note;
	if (status == 412)
		sets_fail_errno(call, EEXIST);
	/* Taking the note that comes with a success keeps the connection. */
	for (int piece = 0; !result && piece < 2; piece++)
		sets_transfer_read(reply, call, &note);
	sets_transfer_free(reply);
	return result;
}

static int dav_put(struct sets_store *store, struct sets_call *call, const char *temporary,
		   const char *path, const struct sets_change *how, struct sets_stat *st)
{
	struct sets_http request = {.method = "PUT",
				    .upload = {how->content, 0, how->content->stat.size}};

	(void)path;
	if (change(store, call, temporary, false, request))
		return -1;
	sets_stat_init(st, S_IFREG);
	st->size = how->content->stat.size;
	return how->self_checking ? 0 : dav_stat(store, call, temporary, 0, st);
}

static int dav_move(struct sets_store *store, struct sets_call *call, const char *from,
		    const char *to, bool directory, bool replace)
{
	char *url = url_of(store, call, to, directory);
	char *destination = url ? sets_format("Destination: %s", url) : NULL;
	struct sets_http request = {
		.method = "MOVE",
		.headers = {destination, replace ? "Overwrite: T" : "Overwrite: F"}};
	int result = destination ? change(store, call, from, directory, request)
				 : sets_fail_errno(call, ENOMEM);

	free(destination);
	free(url);
	return result;
}

static int ignore_entry(struct sets_call *call, const char *name, const struct sets_stat *st,
			void *arg)
{
	(void)call, (void)name, (void)st, (void)arg;
	return 0;
}

/*
 * DELETE takes all that a directory holds. Where that may be more than its listing showed, it is
 * only moved out of sight. The first such move shows whether the server is of that kind.
 */
static int set_aside(struct sets_store *store, struct sets_call *call, const char *path)
{
	struct dav *self = (struct dav *)store;
	char *aside = sets_staged_name(call, path, ".sets-removed-");
	char *parent = aside ? sets_rule_parent(call, path) : NULL;
	int result = parent ? dav_move(store, call, path, aside, true, false) : -1;
	struct sets_call tidying = sets_rule_tidying(call);

	if (!result && self->lists_dots == UNKNOWN &&
	    !dav_list(store, &tidying, parent, "", 0, ignore_entry, NULL))
		atomic_compare_exchange_strong(&self->lists_dots, &(enum habit){UNKNOWN}, DOES_NOT);
	if (!result && self->lists_dots == DOES)
		change(store, &tidying, aside, true, (struct sets_http){.method = "DELETE"});
	free(aside);
	free(parent);
	return result;
}

static int dav_erase(struct sets_store *store, struct sets_call *call, const char *path,
		     bool directory)
{
	if (directory && ((struct dav *)store)->lists_dots != DOES)
		return set_aside(store, call, path);
	return change(store, call, path, directory, (struct sets_http){.method = "DELETE"});
}

static int dav_mkdir(struct sets_store *store, struct sets_call *call, const char *path,
		     uint32_t mode)
{
	(void)mode;
	return change(store, call, path, true, (struct sets_http){.method = "MKCOL"})
		       ? sets_rule_explain(store, call, path)
		       : 0;
}

static void dav_destroy(struct sets_store *store)
{
	free(store);
}

static struct sets_store *dav_open(struct sets_call *call, const struct sets_address *address,
				   char *id)
{
	static const struct sets_stager stager = {dav_put, dav_move, dav_erase};
	static const struct sets_store_ops ops = {
		.stat = dav_stat,
		.list = dav_list,
		.get = dav_get,
		.commit = sets_staged_commit,
		.mkdir = dav_mkdir,
		.remove = sets_staged_remove,
		.rename = sets_staged_rename,
		.destroy = dav_destroy,
	};
	struct dav *self = sets_store_new(call, sizeof(*self), &ops, id);

	if (!self)
		return NULL;
	self->staged.stager = &stager;
	self->address = address;
	return &self->staged.store;
}

#define DAV .width = 64, .identify = sets_transfer_identify, .open = dav_open

const struct sets_remote sets_remote_dav = {.scheme = "dav", DAV};
const struct sets_remote sets_remote_davs = {.scheme = "davs", DAV};
