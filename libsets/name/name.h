/*
 * Names: parsing only. Nothing here allocates or makes a system call, so the shim can use it.
 *
 * A name has one of three spellings, and every spelling may hold cues:
 *   a path      logs/.Compress/app.log         where a real file wins over a cue
 *   under /sets /sets/https/host/a b/.Query=x  never escaped
 *   a URL       https://host/a%20b?x           escaped, if the scheme says so
 */
#ifndef SETS_NAME_NAME_H
#define SETS_NAME_NAME_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define SETS_ROOT "/sets"
#define SETS_NAME_MAX 16384 /* with its NUL; a signed URL can be longer than PATH_MAX */

/* What our URLs leave unescaped: nothing that a specification would read as a wildcard. */
#define SETS_KEPT_IN_URLS "/!$&'(),=:@"

struct sets_span {
	const char *at; /* NULL if absent */
	size_t length;
};

struct sets_scheme {
	const char *name;
	bool has_host; /* all but "file" */
	bool escapes;  /* its URLs use %XX */
	bool web;      /* in its URLs, ? starts the query and # ends the address */
	bool group;    /* its hosts are the names of groups of stores */
};

/* Ends with a NULL name. The first is "file". */
extern const struct sets_scheme sets_schemes[];

enum sets_spelling {
	SETS_SPELT_PATH,
	SETS_SPELT_ROOTED,
	SETS_SPELT_URL
};

/* Spans of the parsed text, still escaped. */
struct sets_name {
	enum sets_spelling spelling;
	const struct sets_scheme *scheme; /* "file" for a path; NULL for /sets itself */
	struct sets_span user;		  /* user[:password], without the @ */
	struct sets_span host;		  /* host[:port]; absent in /sets/https */
	struct sets_span path;		  /* the rest, from its slash; may be empty */
	struct sets_span query;		  /* without the ? */
};

/* Returns NULL, or why the text is no name. Text with an unknown scheme is a path. */
const char *sets_name_parse(const char *text, struct sets_name *name);

/* Whether text is /sets or below it. */
bool sets_name_is_rooted(const char *text);

/* Whether %XX is an escape in the name's path. */
bool sets_name_escapes(const struct sets_name *name);

/* Take the next component off the front of a path. Slashes are skipped. False at the end. */
bool sets_path_next(struct sets_span *path, struct sets_span *component);

bool sets_span_is(struct sets_span span, const char *text);

/*
 * The rest write a string into out, and return its length, or -1 if it does not fit in size.
 */

/* Decode %XX once; a % that starts no escape stays. Also -1 for %00. */
ssize_t sets_unescape(struct sets_span text, char *out, size_t size);

/* Escape every byte but letters, digits, -._~ and those in keep. */
ssize_t sets_escape(struct sets_span text, const char *keep, char *out, size_t size);

/* The entry `child`, a literal path of one or more components, of dir, in dir's spelling. */
ssize_t sets_name_join(const char *dir, const char *child, char *out, size_t size);

/* The /sets/… spelling of a URL or an absolute path. */
ssize_t sets_name_rooted(const char *text, char *out, size_t size);

/* The name as it may be printed: without its credentials. */
ssize_t sets_name_public(const char *text, char *out, size_t size);

#endif
