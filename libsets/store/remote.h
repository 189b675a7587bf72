/*
 * A remote store. It only speaks its protocol: each operation is one attempt, with no cache. fetch/
 * decides when to ask, and tries a read again if its failure is marked transient. A server's plea
 * to slow down is EAGAIN, transient, and for writes must mean that nothing was changed. One that
 * says nothing for call->timeout is ETIMEDOUT.
 */
#ifndef SETS_STORE_REMOTE_H
#define SETS_STORE_REMOTE_H

#include "name/name.h"
#include "store/store.h"

#include <string.h>

/*
 * A version that starts with this may stay the same through a change that comes very soon, as one
 * made of a time in whole seconds does. The rest of it is the version that the file will have if
 * none comes.
 */
#define SETS_UNSETTLED '~'

/*
 * A version without that mark. fetch/ makes each sighting of an unsettled version distinct, as
 * ~WHEN~VERSION, which is right for a cache but is no evidence of a conflict; that goes too.
 */
static inline const char *sets_version_plain(const char *version)
{
	if (*version != SETS_UNSETTLED)
		return version;
	size_t when = strspn(version + 1, "0123456789abcdef");
	return version + (when == 16 && version[when + 1] == SETS_UNSETTLED ? when + 2 : 1);
}

/* Whether a file may still be as it was. */
static inline bool sets_version_agrees(const char *one, const char *other)
{
	return !strcmp(sets_version_plain(one), sets_version_plain(other));
}

#define SETS_CHANGED_MIDWAY "the file changed on the server while it was being read"

/* How a get is being answered. */
struct sets_answer {
	struct sets_stat stat; /* of the whole file */
	bool unchanged; /* it is still the version `unless`; stat is not set, and no bytes follow */
	bool ranged;	/* the bytes are those asked for; otherwise they are the whole file */
};

/* Reading a range. The store calls `answered` once, then `data` in order, on the calling thread. */
struct sets_get {
	int64_t offset, length; /* length is SETS_NO_SIZE, with offset 0, for the whole file */
	const char *unless;	/* a version that the asker has, or NULL; the store may ignore it */
	unsigned flags;		/* of open */
	/* Either may wait, or fail the get by returning -1. */
	int (*answered)(struct sets_get *get, struct sets_call *call,
			const struct sets_answer *answer);
	int (*data)(struct sets_get *get, struct sets_call *call, const void *bytes, size_t length);
};

/* Where a store is. Strings are "" if absent, and last as long as the store. */
struct sets_address {
	const struct sets_scheme *scheme;
	const char *user; /* user[:password], with its escapes */
	const char *host; /* host[:port] */
	const char *query;
	/*
	 * The start of a URL's path as it was typed, without its first slash, if escaping its
	 * components anew would spell it in a way that a server might take differently.
	 */
	const char *spelt;
};

struct sets_remote {
	const char *scheme;
	unsigned width;	   /* the most requests at once to a host, unless they are multiplexed */
	bool lists_all;	   /* a name that a listing lacks does not exist */
	bool lists_prefix; /* a listing with a prefix is cheaper, and leaves the rest out */
	/* Add whatever, in the asker's environment and files, decides what the server shows it. */
	void (*identify)(const struct sets_call *call, struct sets_buf *identity);
	/*
	 * The store, which takes id. It makes no request yet. It is kept for all who have the same
	 * address and identity, and its operations get their calls.
	 */
	struct sets_store *(*open)(struct sets_call *call, const struct sets_address *address,
				   char *id);
};

extern const struct sets_remote sets_remote_http, sets_remote_https, sets_remote_dav,
	sets_remote_davs, sets_remote_ftp, sets_remote_s3, sets_remote_sftp;

/* The row for a scheme, or NULL. */
const struct sets_remote *sets_remote_find(const struct sets_scheme *scheme);

/* For `identify`: add these variables, up to a NULL; or the content of a file, if it exists. */
void sets_identify_variables(const struct sets_call *call, const char *const *names,
			     struct sets_buf *identity);
void sets_identify_file(const char *path, struct sets_buf *identity);

/*
 * As a new string, the file that the asker's variable names, or else the one at in_home in its home
 * directory. Either may be NULL, and so may the result.
 */
char *sets_asker_file(const struct sets_call *call, const char *variable, const char *in_home);

/* Blank the control characters in words that came from a server. */
void sets_remote_make_printable(char *text);

#endif
