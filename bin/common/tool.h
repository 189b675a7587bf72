/*
 * What sgrep, scat and sls share: the set options, operands, messages and progress.
 *
 * A tool calls sets_tool_init(), passes what getopt_long() returns to sets_tool_option(), opens its
 * operands with sets_tool_open(), and ends with sets_tool_close(). Messages may come from any
 * thread.
 */
#ifndef SETS_COMMON_TOOL_H
#define SETS_COMMON_TOOL_H

#include "base/buf.h"

#include <getopt.h>
#include <sets.h>

struct sets_tool {
	const char *name; /* for messages: "sgrep", or "grep" if it was invoked so */
	int trouble;	  /* the exit status for it */
	/* Invoked by the classic name: no set options, plain paths, the classic order. */
	bool plain;
	bool ordered;		/* --ordered, or plain */
	bool from;		/* --from was given, so no operand does not mean "-" or "." */
	bool selects;		/* an option was given that sets_tool_selects() heeds */
	const char *queue;	/* --queue, or NULL */
	unsigned shard, shards; /* --shard; 0 of 0 without it */
	unsigned jobs;		/* -j, or 0 */
	int64_t deadline; /* of --max-time, by sets_now(), from the first sets_tool_open(); or 0 */
	/* The tool opens its operands again and again: no progress, and --stats only adds up. */
	bool polling;
	/* For the progress line, if the tool finds and counts files itself. */
	_Atomic int64_t found, done;
	/* If set, called before each message, to flush the tool's output. */
	void (*flush)(void);
};

extern struct sets_tool sets_tool;

/* classic is "grep", "cat" or "ls". It does not call setlocale(). */
void sets_tool_init(const char *argv0, const char *classic, int trouble);

/* Call it next. While a watch exists, it starts the tool again under the shim. */
void sets_tool_obey_watches(char **argv);

/* getopt_long() returns codes from here up for the set options; a tool keeps its own below. */
#define SETS_TOOL_OPTIONS 0x1000

/* The tool's own options and, unless it is plain, the set options. Call each once. */
const char *sets_tool_short_options(const char *own);
const struct option *sets_tool_long_options(const struct option *own);

/* Take a set option; false if the code is none. A bad value ends the program with a message. */
bool sets_tool_option(int code, const char *value);

/* Print the set options' part of --help, unless the tool is plain; and all of --version. */
void sets_tool_help(void);
void sets_tool_version(void);

/* What a tool asks of its set, besides what the set options say. */
struct sets_request {
	unsigned flags;	       /* such as SETS_RECURSE and SETS_STDIN */
	enum sets_order order; /* without --ordered */
	sets_filter_fn *filter;
	void *arg;
	/* The tool looks into directories itself, so it gets every shard, and asks
	 * sets_tool_owns(). */
	bool descends;
	const char *purpose; /* what tells its job from another on the same operands, or NULL */
};

/*
 * The operands, then the names of --from, as a set of SETS_ONE_PASS and SETS_MUST_MATCH. The tool
 * supplies its default operand. Directories pass --newer, --within and their kin; all else that
 * they refuse is left out. It starts the progress line and the clock of --max-time. Failure ends
 * the program. It may be called again once the set is closed.
 */
struct sets_set *sets_tool_open(char *const *operands, size_t count,
				const struct sets_request *request);

/* Whether --newer, --within and their kin let a member through: for entries of sets_list(). */
bool sets_tool_selects(struct sets_member *member);

/* Whether a member is in the shard of --shard, if that was given. */
bool sets_tool_owns(const struct sets_member *member);

/* The member's rank under --prefer, higher first; 0 without it. */
int64_t sets_tool_rank(struct sets_member *member);

/* Print --stats and close the set. Returns status, or `trouble` if --within or --without failed. */
int sets_tool_close(struct sets_set *set, int status);

/* Call before each write to standard output: it takes the progress line off the terminal. Cheap. */
void sets_tool_hush(void);

/* "TOOL: message" on standard error; on a terminal, with control characters made harmless. */
void sets_tool_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same, and exit with `trouble`. */
_Noreturn void sets_tool_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* "TOOL: NAME: CAUSE" for a failed member. */
void sets_tool_report(const struct sets_member *member);

/* Append text for a terminal: control characters and bytes that are not UTF-8 become \ooo. */
void sets_tool_defuse(struct sets_buf *out, const char *text);

#endif
