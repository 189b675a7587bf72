/*
 * Expansion, in pieces that can run in any order and on any threads. A visit asks a store, whose
 * paths are names, about one name. It gives a sink the matches, and the visits that come next.
 */
#ifndef SETS_EXPAND_VISIT_H
#define SETS_EXPAND_VISIT_H

#include "expand/spec.h"
#include "store/store.h"

/* Directories below one another that a walk enters, where links may lead round for ever. */
#define SETS_DEPTH_MAX 100

enum sets_visit_kind {
	SETS_VISIT_LIST,    /* match the steps against the name's entries */
	SETS_VISIT_PROBE,   /* the name is a match if it exists */
	SETS_VISIT_FOLLOW,  /* take the steps from the name if it leads to a directory */
	SETS_VISIT_GENERATE /* run a query or a program */
};

struct sets_visit {
	enum sets_visit_kind kind;
	bool sure;	/* it is a failure, not just no match, if the name is missing */
	unsigned depth; /* listings that led here */
	uint32_t row;	/* of the query or program that led here */
	size_t count;
	const struct sets_step **steps;
};

struct sets_match {
	const char *name;
	const struct sets_stat *st; /* NULL if the store was not asked */
	/* The classic order is by this, then by strcoll() of the name. */
	uint64_t order;
	const struct sets_call *failure; /* set for a name that is refused */
	bool link;			 /* it is a web page's link, which may repeat */
};

/* What these are given is valid only during the call. They return as a store's operations do. */
struct sets_sink {
	int (*match)(struct sets_sink *sink, struct sets_call *call,
		     const struct sets_match *match);
	int (*visit)(struct sets_sink *sink, struct sets_call *call, const char *name,
		     const struct sets_visit *visit);
	/* Optional: the visit may now wait for a while, so pass on what it has given. */
	void (*flush)(struct sets_sink *sink);
	/* Optional: what the store says of the visit's name is stale. */
	void (*stale)(struct sets_sink *sink);
};

struct sets_expander {
	struct sets_store *store;
	struct sets_call *call;
	const char *cwd;     /* for relative names; NULL if the store takes them as they are */
	unsigned list_flags; /* such as SETS_LIST_DETAILS */
	struct sets_sink *sink;
};

/* Give the sink a specification's literal names and first visits. The store is not used. */
int sets_visit_start(const struct sets_expander *expander, const struct sets_spec *spec);

/*
 * Its failure is that of the name. With SETS_EDAEMON the sink has been given nothing, so another
 * store can be tried.
 */
int sets_visit_run(const struct sets_expander *expander, const char *name,
		   const struct sets_visit *visit);

/* A copy that free() releases, or NULL. */
struct sets_visit *sets_visit_copy(const struct sets_visit *visit);

/* The `order` of the first match that the visit could give. */
uint64_t sets_visit_order(const struct sets_visit *visit);

/* Fail because a walk has passed SETS_DEPTH_MAX. */
int sets_visit_too_deep(struct sets_call *call);

/* A new string: the name, put below cwd if it is relative and cwd is not NULL. */
char *sets_visit_address(const char *cwd, const char *name);

/* A new string: the name with any slashes that end its path replaced by `tail`, as it is spelt. */
char *sets_visit_retail(const char *name, const char *tail);

/* Whether a component ends as a web page's name does. */
bool sets_visit_suggests_page(const char *component);

#endif
