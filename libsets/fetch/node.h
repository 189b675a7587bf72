/* Inside fetch/: what is known of each remote path, and the files being read from it. */
#ifndef SETS_FETCH_NODE_H
#define SETS_FETCH_NODE_H

#include "fetch/cache.h"
#include "fetch/host.h"
#include "store/remote.h"

/* The store that fetch/ puts on top of a remote one. */
struct sets_origin {
	struct sets_store store;
	const struct sets_remote *remote;
	struct sets_store *raw;
	struct sets_host *host;
	_Atomic int64_t timeout;
	_Atomic int64_t changed; /* when we last moved or removed a directory in it */
	struct sets_address address;
	char *strings[4]; /* the address's */
};

extern const struct sets_store_ops sets_origin_ops, sets_origin_read_only_ops;

/* sets_host_run(), on the origin's host, with its timeout. */
int sets_origin_run(struct sets_origin *origin, struct sets_call *call, struct sets_turn *turn,
		    int (*attempt)(struct sets_call *call, void *arg), void *arg);

/* Every time here is by sets_wall(), and is when the question was sent, not when it was answered.
 */
struct sets_node {
	/* node.c's. */
	char name[SETS_DIGEST_TEXT];
	TAILQ_ENTRY(sets_node) link;
	unsigned references;
	size_t weight;

	pthread_mutex_t lock; /* of the rest, and of the node's bodies, pulls and readers */
	pthread_cond_t news;
	int64_t changed; /* when we last wrote to it */

	int64_t asked; /* for the next two, or 0 */
	bool missing;
	struct sets_stat stat;
	struct sets_turn *asking;

	struct sets_listing *listing;
	struct sets_turn *listing_turn;

	struct sets_body *body; /* the newest version that is open */
	struct sets_pull *opening;
};

void sets_node_name(const struct sets_origin *origin, const char *path,
		    char name[SETS_DIGEST_TEXT]);

/* The node, or NULL. Those that nobody holds are forgotten as memory requires. */
struct sets_node *sets_node_get(struct sets_origin *origin, struct sets_call *call,
				const char *path);
struct sets_node *sets_node_hold(struct sets_node *node);
void sets_node_release(struct sets_node *node); /* without its lock; takes NULL */
void sets_nodes_forget(void);

/* The rest need the node's lock. */

/* Whether an answer from that time will do for this call. */
bool sets_node_trusts(const struct sets_node *node, const struct sets_origin *origin,
		      const struct sets_call *call, int64_t when);

/* Record an answer: st, whose version is made distinct if it is unsettled, or NULL for ENOENT. */
void sets_node_learn(struct sets_node *node, struct sets_stat *st, int64_t when);

/* Wait for news of the node, on behalf of which `turn` is in the host's queue. */
int sets_node_wait(struct sets_node *node, struct sets_origin *origin, struct sets_call *call,
		   struct sets_turn *turn);

/* pour.c */

int sets_reader_pour(struct sets_file *file, struct sets_call *call, struct sets_basin *basin);

/* listing.c */

int sets_listing_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg);

/*
 * What a listing of the path's directory, recent enough for the call, says of it: 1 with st and
 * *when set, 0 if it does not say, or -1 with ENOENT. Hold no node's lock.
 */
int sets_listing_recall(struct sets_origin *origin, struct sets_call *call, const char *path,
			struct sets_stat *st, int64_t *when);
size_t sets_listing_weight(const struct sets_listing *listing); /* takes NULL */
void sets_listing_release(struct sets_listing *listing);	/* takes NULL */

/* The node of the directory that holds a path, which is not "". */
struct sets_node *sets_node_get_parent(struct sets_origin *origin, struct sets_call *call,
				       const char *path);

/* Whether a listing of this directory is on the disk. */
bool sets_listing_is_saved(const struct sets_node *node);
void sets_listing_unsave(const struct sets_node *node);

/* store.c */

int sets_origin_stat(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_stat *st);

/* fallback.c: the same three, bounded by .MaxTime, and answered from the cache if they may be. */

int sets_fallback_stat(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_stat *st);
int sets_fallback_list(struct sets_store *store, struct sets_call *call, const char *path,
		       const char *prefix, unsigned flags, sets_entry_fn *each, void *arg);
int sets_fallback_open(struct sets_store *store, struct sets_call *call, const char *path,
		       unsigned flags, struct sets_file **file);

/* Bring the call's deadline forward to `max_time` from now, if that is not 0. Returns the old one.
 */
int64_t sets_call_bound(struct sets_call *call, int64_t max_time);

/* How many answers have been stale. */
uint64_t sets_fallback_count(void);

/* open.c and reader.c */

int sets_reader_open(struct sets_store *store, struct sets_call *call, const char *path,
		     unsigned flags, struct sets_file **file);

/* The size of a file that it opened, which may have become known since. */
int64_t sets_reader_size(struct sets_file *file);

#endif
