/*
 * Inside fetch/: a body is one version of a file while it is open, and a pull is a request that is
 * bringing some of it. Everything here needs the node's lock.
 */
#ifndef SETS_FETCH_BODY_H
#define SETS_FETCH_BODY_H

#include "fetch/ahead.h"
#include "fetch/node.h"

/* What a body needs to know of a reader. */
struct sets_cursor {
	LIST_ENTRY(sets_cursor) link;
	int64_t position;
};

struct sets_body {
	struct sets_node *node;
	struct sets_entry *entry;
	unsigned references;
	LIST_HEAD(, sets_cursor) cursors;
	LIST_HEAD(, sets_pull) pulls;
	bool streams;	/* the server sends it only whole */
	int64_t wanted; /* where such a stream may pause */
	bool keep_whole;
	unsigned trims;
	int64_t unused;		    /* bytes fetched, less bytes read */
	int64_t unsaved, untrimmed; /* bytes since each */
};

/* Who asks for a file, and so for its pulls. */
struct sets_source {
	struct sets_origin *origin;
	struct sets_node *node;
	struct sets_call *call; /* kept */
	unsigned flags;
	atomic_uint references;
	char path[];
};

struct sets_pull {
	struct sets_get get;
	LIST_ENTRY(sets_pull) link;
	struct sets_source *source;
	struct sets_body *body; /* of an opening pull, until it is answered: the one to confirm */
	struct sets_call call;	/* once it is done, its error says how it went */
	struct sets_turn turn;
	atomic_bool stop;
	int64_t next, end; /* what it has yet to bring */
	int64_t at;	   /* where the bytes that are arriving belong */
	int64_t asked, tried_from;
	unsigned references;
	bool opening, streaming, resumed, unchanged, done;
	bool early; /* it opens a file that nobody has asked to read yet */
	bool here;  /* it runs on the thread that opens the file */
};

struct sets_source *sets_source_new(struct sets_origin *origin, struct sets_call *call,
				    const char *path, unsigned flags);
void sets_source_release(struct sets_source *source); /* without the lock */

/* A reference to the node's body, loading it from the cache if it is not open; or NULL. */
struct sets_body *sets_body_find(struct sets_node *node);

/* A new version, which becomes the node's body. */
struct sets_body *sets_body_create(struct sets_node *node, struct sets_call *call,
				   const struct sets_stat *st);
void sets_body_release(struct sets_body *body); /* takes NULL */

int sets_body_write(struct sets_body *body, struct sets_call *call, const void *bytes,
		    size_t length, int64_t offset);

/* The most that one reader has fetched ahead of it. */
int64_t sets_body_window(void);

/* End its pulls if nobody is reading it. */
void sets_body_rest(struct sets_body *body);

/*
 * Start a pull, and return a reference to it. An opening one finds out which version is current,
 * and body, which may be NULL, is the one that is hoped to be.
 */
struct sets_pull *sets_pull_start(struct sets_source *source, struct sets_call *call,
				  struct sets_body *body, struct sets_range range,
				  enum sets_urgency urgency, bool opening);

/* An opening pull, run to its end on this thread, which gives up the lock meanwhile. */
struct sets_pull *sets_pull_open_here(struct sets_source *source, struct sets_call *call,
				      struct sets_body *body, struct sets_range range);
void sets_pull_release(struct sets_pull *pull);

#endif
