/* The origins: one for each address and identity. */
#include "config.h"

#include "fetch/fetch.h"

#include "base/map.h"
#include "base/settings.h"
#include "base/value.h"
#include "fetch/limit.h"
#include "fetch/node.h"
#include "fetch/pins.h"
#include "name/cue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ORIGINS_KEPT 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sets_map origins;

/* Whether escaping a component anew gives the same text, but for escapes that no server heeds. */
static bool is_spelt_plainly(struct sets_span component)
{
	for (size_t i = 0; i < component.length; i++) {
		char byte[2];

		if (component.at[i] != '%') {
			if (component.at[i] && strchr("+;", component.at[i]))
				return false;
		} else if (i + 3 <= component.length &&
			   sets_unescape((struct sets_span){component.at + i, 3}, byte,
					 sizeof(byte)) == 1 &&
			   strchr(SETS_KEPT_IN_URLS, *byte)) {
			return false;
		}
	}
	return true;
}

static struct sets_span spelt_part(const struct sets_name *name)
{
	struct sets_span rest = name->path, component, spelt = {rest.at + 1, 0};

	if (name->spelling != SETS_SPELT_URL || !name->scheme->web)
		return (struct sets_span){0};
	for (const char *after = rest.at; sets_path_next(&rest, &component); after = rest.at) {
		if (sets_cue_find(component, NULL) != SETS_CUE_NONE ||
		    sets_span_is(component, "..") || sets_span_is(component, "."))
			break;
		if (component.at > after + 1 || !is_spelt_plainly(component))
			spelt.length = (size_t)(rest.at - spelt.at);
	}
	return spelt;
}

/* The secrets among these reach the id, and so the cache's file names, only as a digest. */
static char *make_id(const struct sets_call *call, const struct sets_remote *remote,
		     const struct sets_span parts[4])
{
	struct sets_buf identity = {0};
	char digest[SETS_DIGEST_TEXT];

	for (size_t i = 0; i < 4; i++) {
		sets_buf_add(&identity, parts[i].at, parts[i].length);
		sets_buf_add(&identity, "", 1);
	}
	remote->identify(call, &identity);
	bool failed = identity.failed;
	if (!failed) {
		sets_digest_text(identity.data, identity.length, digest);
		explicit_bzero(identity.data, identity.length);
	}
	sets_buf_free(&identity);
	return failed ? NULL : sets_format("%s:%s", remote->scheme, digest);
}

static int connect_origin(struct sets_origin *origin, struct sets_call *call,
			  const struct sets_name *name, const struct sets_span parts[4])
{
	for (size_t i = 0; i < 4; i++)
		if (!(origin->strings[i] =
			      strndup(parts[i].length ? parts[i].at : "", parts[i].length)))
			return sets_fail_errno(call, ENOMEM);
	origin->address =
		(struct sets_address){name->scheme, origin->strings[0], origin->strings[1],
				      origin->strings[2], origin->strings[3]};

	char *host = sets_format("%s://%s", name->scheme->name, origin->address.host);
	origin->host = host ? sets_host_find(host, origin->remote->width) : NULL;
	free(host);
	if (!origin->host)
		return sets_fail_errno(call, ENOMEM);
	origin->raw = origin->remote->open(call, &origin->address, strdup(origin->store.id));
	if (!origin->raw)
		return -1;
	origin->store.remote = true;
	if (origin->raw->ops->commit)
		origin->store.ops = &sets_origin_ops;
	return sets_map_put(&origins, origin->store.id, origin) ? sets_fail_errno(call, ENOMEM) : 0;
}

static void drop_unused(void)
{
	struct sets_map kept = {0};
	size_t cursor = 0;

	for (struct sets_store *store; (store = sets_map_next(&origins, &cursor));)
		if (store->references == 1 || sets_map_put(&kept, store->id, store))
			sets_store_release(store);
	sets_map_free(&origins, NULL);
	origins = kept;
}

static int load_settings(struct sets_call *call, struct sets_settings *settings)
{
	return sets_settings_load(call, settings) || sets_cache_start(call, settings->cache_size)
		       ? -1
		       : 0;
}

struct sets_store *sets_fetch_origin(struct sets_call *call, const struct sets_name *name)
{
	const struct sets_span parts[4] = {name->user, name->host, name->query, spelt_part(name)};
	const struct sets_remote *remote = sets_remote_find(name->scheme);
	static size_t crowd = ORIGINS_KEPT;
	struct sets_settings settings;

	if (!remote)
		sets_fail(call, ENOTSUP, "this version has no %s store", name->scheme->name);
	if (!remote || load_settings(call, &settings))
		return NULL;
	sets_limit_set(settings.bwlimit);
	char *id = make_id(call, remote, parts);
	pthread_mutex_lock(&lock);
	struct sets_origin *origin = id ? sets_map_get(&origins, id) : NULL;
	if (origin) {
		free(id);
	} else {
		if (origins.count >= crowd) {
			drop_unused();
			crowd = 2 * origins.count + ORIGINS_KEPT;
		}
		origin = sets_store_new(call, sizeof(*origin), &sets_origin_read_only_ops, id);
		if (origin)
			origin->remote = remote;
		if (origin && connect_origin(origin, call, name, parts)) {
			sets_store_release(&origin->store);
			origin = NULL;
		}
	}
	if (origin) {
		origin->timeout = settings.timeout;
		sets_host_fix(origin->host, settings.window);
		sets_store_hold(&origin->store);
	}
	pthread_mutex_unlock(&lock);
	return origin ? &origin->store : NULL;
}

static int add_host_line(const char *host, const struct sets_link *link,
			 const struct sets_usage *usage, void *text)
{
	char size[SETS_SIZE_TEXT];

	if (!usage->job)
		sets_buf_printf(text,
				"%s: %" PRId64 " requests, %s fetched, %" PRId64
				" in flight, window %" PRId64 "\n",
				host, usage->tally.requests,
				sets_size_text(usage->tally.fetched, size), usage->active,
				link->requests);
	return 0;
}

void sets_fetch_status(struct sets_buf *text)
{
	struct sets_call own = {0};
	struct sets_settings settings;

	if (!sets_cache_limit() && load_settings(&own, &settings))
		sets_buf_printf(text, "cache: %s\n", own.cause);
	else
		sets_cache_status(text);
	sets_pins_status(text);
	if (sets_fallback_count())
		sets_buf_printf(text,
				"stale: %" PRIu64
				" answers came from the cache because a server gave none\n",
				sets_fallback_count());
	sets_hosts_each(add_host_line, text);
}

int sets_fetch_clear(struct sets_call *call)
{
	struct sets_settings settings;

	sets_nodes_forget();
	return load_settings(call, &settings) ? -1 : sets_cache_clear(call);
}

int sets_fetch_pin(struct sets_call *call, enum sets_pinning step, const char *spec)
{
	struct sets_settings settings;

	if (load_settings(call, &settings) || sets_pins_change(call, step, spec))
		return -1;
	if (step != SETS_PIN_BEGIN)
		sets_cache_recount();
	return 0;
}

void sets_fetch_stop(bool leisurely)
{
	sets_cache_stop(leisurely);
}
