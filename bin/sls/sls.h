/*
 * sls: ls for sets.
 *
 * main.c takes the operands, and walk.c the directories among and below them. Both turn members
 * into entries (entry.c), sort them (sort.c) and render them as text (render.c, long.c, json.c,
 * color.c), all of which any thread may do. output.c then writes that text in order.
 */
#ifndef SETS_SLS_H
#define SETS_SLS_H

#include "base/call.h"
#include "common/tool.h"

#include <sys/stat.h>

/* options.c */

enum format {
	FORMAT_LINES,
	FORMAT_COLUMNS,
	FORMAT_LONG,
	FORMAT_JSON
};

enum sort {
	SORT_NONE,
	SORT_TIME,
	SORT_SIZE,
	SORT_EXTENSION,
	SORT_VERSION,
	SORT_NAME,
	SORT_RANK
};

enum hidden {
	HIDDEN_NONE,
	HIDDEN_ALMOST_ALL,
	HIDDEN_ALL
};

enum marks {
	MARKS_NONE,
	MARKS_SLASH,
	MARKS_ALL
};

/* Which symbolic links stand for their targets. */
enum links {
	LINKS_DEFAULT,
	LINKS_NONE,
	LINKS_OPERANDS_TO_DIRECTORIES,
	LINKS_OPERANDS,
	LINKS_ALL
};

enum quoting {
	QUOTING_LITERAL,
	QUOTING_AS_NEEDED,
	QUOTING_ALWAYS
};

enum clock {
	TIME_MODIFIED,
	TIME_CHANGED,
	TIME_ACCESSED
};

extern struct options {
	enum format format;
	enum sort sort;
	enum hidden hidden;
	enum marks marks;
	enum links links;
	enum quoting quoting;
	enum clock clock;
	bool stream;  /* nothing that was asked for needs the last name before the first */
	bool details; /* every entry needs its sets_info() */
	bool terminal, color, hide_controls;
	bool recursive, directory, reverse, directories_first;
	bool inode, numeric, human, no_owner, no_group;
	size_t width, tab;	     /* in columns; 0 for no limit, and for no tabs */
	const char *time_formats[2]; /* for old files, and for recent ones */
} options;

/* Returns the index of the first operand. */
int parse_options(int argc, char **argv);

/* output.c */

/* Rendered output, and the messages that come before it. */
struct text {
	struct sets_buf bytes;
	struct sets_buf messages; /* each ends with a NUL */
	bool colored;
	size_t first_color; /* where in bytes, if colored */
	int status;
};

void *must(void *allocated);

/* Add "WHAT 'NAME': CAUSE" to the messages, and raise the status. */
void text_fail(struct text *text, int status, const char *what, const char *name,
	       const char *cause);
/* ls's status for a member that has failed. */
int failure_status(const struct sets_member *member);

/* Print the text and leave it empty. These may be called from any thread. */
void output(struct text *text);
void output_flush(void);
/* How many of the texts so far had a failure. */
unsigned output_failures(void);
/* From now on, call tick and flush a few times a second, so that a slow set shows as it comes. */
void output_pace(void (*tick)(void));
/* Returns the exit status. */
int output_finish(void);

/* entry.c */

struct entry {
	struct sets_info info; /* unless `known`, only the type in mode */
	bool known;
	bool elsewhere;	      /* a directory that is walked here, but listed by another shard */
	bool capable;	      /* it has file capabilities */
	char access;	      /* + for an ACL, . for a security context alone, or 0 */
	uint32_t target_mode; /* of what a link leads to, if that was asked and exists */
	char *target;	      /* a link's text */
	int64_t rank;	      /* under --prefer */
	struct sets_member *member; /* of a directory that is yet to be listed */
	char name[];
};

struct entries {
	struct entry **at;
	size_t count, capacity;
};

/*
 * What the options need to know of a member, which is an operand if directory is NULL. Failures go
 * into text; an operand that has failed gives NULL.
 */
struct entry *entry_new(struct sets_member *member, const char *name, const char *directory,
			struct text *text);
void entry_free(struct entry *entry);
int64_t entry_time(const struct entry *entry);
struct timespec split_time(int64_t time);
void entries_add(struct entries *entries, struct entry *entry);
/* Free them, and leave the list empty. */
void entries_free(struct entries *entries);

/* sort.c */

void entries_sort(struct entries *entries);

/* render.c */

/* What entries that are shown together must agree on. */
struct layout {
	int inode, links, owner, group, size, major, minor;
	bool access; /* some have a mark after their mode */
	bool quoted; /* some names are in quotes, so the others are indented */
};

void layout_note_name(struct layout *layout, const char *name);
void layout_widen(struct layout *layout, const struct entry *entry);
void render(struct text *text, const struct layout *layout, const struct entries *entries);
void render_heading(struct text *text, const char *directory);

/* A name or a link's target, which starts in this column. Returns its bytes, without colours. */
size_t render_name(struct text *text, const struct layout *layout, const struct entry *entry,
		   bool target, size_t column);
void render_mark(struct text *text, uint32_t mode);
void render_inode(struct text *text, const struct layout *layout, const struct entry *entry);

#define FIELD_MAX 32

/* The digits, somewhere in field. */
const char *decimal(uint64_t number, char field[FIELD_MAX]);
void pad(struct text *text, int spaces);
/* The field, aligned to the right, and a space. */
void render_field(struct text *text, const char *field, int width);
void widen(int *width, size_t needed);
size_t columns_of(const char *text);

/* long.c */

void long_widen(struct layout *layout, const struct entry *entry);
void render_total(struct text *text, const struct entries *entries);
void render_long(struct text *text, const struct layout *layout, const struct entry *entry);

/* json.c */

void render_json(struct text *text, const struct entry *entry);

/* color.c */

/* Read LS_COLORS. False if there is to be no colour after all. */
bool color_init(void);
/* Whether colours depend on more than this type, on what links lead to, and on capabilities. */
bool color_needs_info(uint32_t type);
bool color_needs_targets(void);
bool color_needs_capabilities(void);

/* Each of these does nothing without options.color. */
void color_start_entry(struct text *text);
/* Returns whether the name must be followed by color_end_name(). */
bool color_start_name(struct text *text, const struct entry *entry, bool target);
void color_end_name(struct text *text, bool wrapped);
/* What goes before the first colour of all, and after the last. */
void color_prologue(struct sets_buf *out);
void color_epilogue(struct sets_buf *out);

/* walk.c */

/* List these entries' members in order, and with -R what is below them. It takes the members. */
void walk(const struct entries *directories, bool headings);

#endif
