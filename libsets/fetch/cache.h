/*
 * The disk cache; docs/cache.md describes its files. An entry is some of one version of one file.
 * The functions are thread-safe, but an entry belongs to whoever opened it.
 */
#ifndef SETS_FETCH_CACHE_H
#define SETS_FETCH_CACHE_H

#include "fetch/ranges.h"
#include "store/store.h"

#define SETS_DIGEST_TEXT 33

struct sets_entry {
	char name[SETS_DIGEST_TEXT];
	int fd;		       /* the bytes, at their offsets */
	struct sets_stat stat; /* its owner may set the size, once it is known */
	int64_t confirmed;     /* when the server last vouched for it, by sets_wall() */
	struct sets_ranges have;
	bool changed; /* since it was saved */

	int64_t charged;
	bool listed; /* it is the entry that its name finds */
};

/* Take over the instance's cache, if that has not been done, and set its limit. */
int sets_cache_start(struct sets_call *call, int64_t limit);
int64_t sets_cache_limit(void);

/* 128 bits of SHA-256, in hex. */
void sets_digest_text(const void *bytes, size_t length, char text[SETS_DIGEST_TEXT]);

bool sets_cache_has(const char *name);

/* The saved entry, or NULL. */
struct sets_entry *sets_entry_load(const char *name);

/* An empty entry in place of any other of that name, which stays readable until it is closed. */
struct sets_entry *sets_entry_create(struct sets_call *call, const char *name,
				     const struct sets_stat *st);
void sets_cache_remove(const char *name);

/* Returns 1 if the cache is now over its limit, with nothing left to evict but open entries. */
int sets_entry_write(struct sets_entry *entry, struct sets_call *call, const void *bytes,
		     size_t length, int64_t offset);

/* Free all that lies outside these ranges. Never use it on an entry whose descriptor was lent. */
void sets_entry_trim(struct sets_entry *entry, const struct sets_ranges *keep);

bool sets_entry_is_whole(const struct sets_entry *entry);

/* Make what it has, and when it was confirmed, survive the daemon. */
void sets_entry_save(struct sets_entry *entry);
void sets_entry_close(struct sets_entry *entry);

int sets_cache_clear(struct sets_call *call);
void sets_cache_recount(void); /* after pins have changed */
void sets_cache_status(struct sets_buf *text);

/* The last call. Unless it may `sync`, which takes a while, the cache does not outlast a reboot. */
void sets_cache_stop(bool sync);

#endif
