/* Inside the service that answers the shim. */
#ifndef SETS_DAEMON_GUEST_GUEST_H
#define SETS_DAEMON_GUEST_GUEST_H

#include "daemon/guest/keeper.h"

/* given.c: the descriptors of our own kinds that programs hold. */

struct sets_listed {
	char *name;
	ino_t ino;
	int64_t size;
	unsigned char type; /* as d_type */
	bool partial;
};

struct sets_listing {
	struct sets_listed *entries; /* sorted */
	size_t count;
};

struct sets_given {
	enum sets_kind kind;

	pthread_rwlock_t reading; /* written only to replace the next three */
	struct sets_file *file;	  /* a stand-in's, once it has been needed */
	atomic_int whole;	  /* the same as a descriptor, or -1 */
	_Atomic uint64_t version; /* a hash of the file's, or 0 */

	pthread_mutex_t lock; /* of the listing */
	struct sets_listing listing;
	atomic_bool is_listed;

	/* The table's. */
	char *name; /* NULL if it has been lost */
	struct stat st;
	char key[40], watch_key[12];
	unsigned references;
	bool only_here; /* another daemon could not adopt it */
	int64_t used;
};

int sets_given_start(struct sets_call *call);
/* Forget the descriptors that are closed; whether any is left that needs this daemon. */
bool sets_given_sweep(void);
void sets_given_stop(void);

/* A new descriptor for a file. It takes `file`, which may be NULL; a copy gets `content`. */
struct sets_gift {
	enum sets_kind kind;
	const char *name;
	const struct stat *st;
	const char *version;
	struct sets_file *file;
	struct sets_buf content;
};
int sets_give(struct sets_call *call, struct sets_gift *gift);

/* 1 if fd, from an earlier daemon, is of our kinds and now known; 0 if it is not; or -1. */
int sets_given_adopt(struct sets_call *call, int fd);

/* A reference, or NULL. It gets the file's stat, and its name, to free, or NULL. */
struct sets_given *sets_given_find(struct sets_identity identity, struct stat *st, char **name);
struct sets_given *sets_given_hold(struct sets_given *given);
void sets_given_release(struct sets_given *given); /* takes NULL */

/* Keep the descriptors true after a change. */
void sets_given_renamed(const char *from, const char *to);
void sets_given_changed(const struct stat *st);
void sets_given_describe(struct sets_given *given, const struct stat *st);

uint64_t sets_version_hash(const char *version);

/* aim.c: what a request is about. */

struct sets_aim {
	char *name;	    /* NULL for a descriptor whose file has none */
	size_t base_length; /* how much of it is the name of the TARGET's descriptor */
	/* If the TARGET was a descriptor itself: */
	bool is_descriptor;
	struct sets_identity identity;
	struct sets_given *given; /* NULL if it is a keeper's */
	const struct sets_keeper *keeper;
	struct stat st;

	/* When answering ahead: the place of another name in its directory, which saves a walk. */
	const struct sets_place *neighbour;
	bool repeatable; /* the request only reads, so it may be made ahead for other names */
	struct sets_place place; /* after sets_aim_find() */
	char *exact;		 /* place.name, with the slash that name ends with */
};

/* Ends with NULL. */
extern const struct sets_keeper *const sets_keepers[];

/* Take a TARGET off the request. Free the aim, which starts zeroed, on failure too. */
int sets_aim_take(struct sets_request *request, struct sets_aim *aim);
/* After the last field is got: check the request, and resolve the name. */
int sets_aim_find(struct sets_request *request, struct sets_aim *aim, unsigned follow);
/*
 * After that, for a stat or an open: aim at the real file, if this is a plain one that shows
 * through a local view. Its two names must be one inode, or copying one to the other would empty
 * it.
 */
void sets_aim_see_through(struct sets_call *call, struct sets_aim *aim);
/* A name without its .Compress cues, to free; or NULL if memory runs out. */
char *sets_below_views(const char *name);
/*
 * After sets_aim_find(). flags are SETS_STAT_ ones. The exact size of a damaged file is one more
 * than its good bytes, so that a program which reads only as far as the size still meets the error.
 */
int sets_aim_measure(struct sets_call *call, const struct sets_aim *aim, unsigned flags,
		     struct sets_stat *found);
int sets_aim_stat(struct sets_call *call, const struct sets_aim *aim, unsigned flags,
		  struct stat *st);
void sets_aim_free(struct sets_aim *aim);

/* Fill in the fields that follow from the size and the time of modification. */
void sets_guest_stat_finish(struct stat *st);
ino_t sets_guest_inode(const struct sets_store *store, const char *key, uint64_t ino);

/* The requests, each given its first TARGET. */
typedef int sets_guest_fn(struct sets_request *request, struct sets_aim *aim);

sets_guest_fn sets_guest_open;					    /* open.c */
sets_guest_fn sets_guest_read, sets_guest_whole, sets_guest_advise; /* read.c */
sets_guest_fn sets_guest_list, sets_guest_expand;		    /* list.c */
sets_guest_fn sets_guest_mkdir, sets_guest_remove, sets_guest_rename, sets_guest_link,
	sets_guest_symlink, sets_guest_change, sets_guest_sync; /* change.c */
sets_guest_fn sets_guest_expect;				/* ahead.c */

/*
 * As a descriptor on a disk would, let a stand-in see what has been written to a local file since
 * it was opened. Returns whether there was anything; aim->st is then new.
 */
bool sets_guest_catch_up(struct sets_request *request, struct sets_aim *aim);

/* Add up to `length` bytes, fewer at the end. On failure the good ones have been added. */
int sets_read_into(struct sets_file *file, struct sets_call *call, struct sets_buf *buf,
		   int64_t offset, size_t length);

int sets_listing_get(struct sets_call *call, const struct sets_place *dir,
		     struct sets_listing *listing);
void sets_listing_free(struct sets_listing *listing);

/* board.c: answering ahead. Changes are announced through daemon/service.h. */

/* The aim's descriptor has a new listing. */
void sets_board_listed(const struct sets_aim *aim);
/* After a repeatable request has been served: if it is a step of a walk, `serve` the next ones. */
void sets_board_answer_ahead(struct sets_request *request, const struct sets_aim *aim,
			     sets_guest_fn *serve);
/* Let go of what has expired, or of all. */
void sets_board_sweep(bool all);

/* ahead.c: fetching what a program will want next. Tell it before doing what was asked. */

enum sets_want {
	SETS_WANT_LISTING,
	SETS_WANT_DIRECTORY_STAT,
	SETS_WANT_FILE_STAT,
	SETS_WANT_CONTENT,
	SETS_WANTS
};

/* Either kind of stat stands for both. */
void sets_ahead_notice(struct sets_request *request, const struct sets_aim *aim,
		       enum sets_want want);
void sets_ahead_listed(struct sets_request *request, const struct sets_aim *aim,
		       const struct sets_listing *listing);
/* Fail if the program must not list this directory, since the server's tree has no end. */
int sets_ahead_check_depth(struct sets_request *request, const struct sets_aim *aim);
/* Drop the programs that have ended or gone quiet; or all, and wait for their work to end. */
void sets_ahead_sweep(bool all);

#endif
