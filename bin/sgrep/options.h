/* The command line. */
#ifndef SETS_SGREP_OPTIONS_H
#define SETS_SGREP_OPTIONS_H

#include "sgrep/match/matcher.h"

#include <stdint.h>

#define STATUS_TROUBLE 2

/* An operand that has none of these is one name. */
#define PATTERN_SIGNS "*?[{("

enum showing {
	SHOW_LINES,
	SHOW_COUNTS,
	SHOW_MATCHING_FILES,
	SHOW_OTHER_FILES,
	SHOW_NOTHING
};

enum binary_files {
	BINARY_REPORT,
	BINARY_AS_TEXT,
	BINARY_NEVER_MATCH
};

enum action {
	ACTION_DEFAULT,
	ACTION_READ,
	ACTION_RECURSE,
	ACTION_SKIP
};

enum choice {
	CHOICE_AUTO,
	CHOICE_NEVER,
	CHOICE_ALWAYS
};

/* Set once, before any thread starts. */
extern struct grep_options {
	struct match_options match;
	struct pattern *patterns; /* at least one, and none twice */
	size_t pattern_count;
	bool invert;
	int64_t max_count;

	char *const *operands;
	size_t operand_count;
	enum action directories, devices;
	bool follow_links;
	enum binary_files binary;
	bool no_decompress, gitignore, follow;
	const char *encoding;

	enum showing showing;
	bool quiet; /* the first match ends the program */
	bool no_messages, line_buffered;
	enum choice names;
	bool line_numbers, byte_offsets, only_matching, initial_tab, null_after_name;
	bool color, json;
	bool spans_eol; /* a match is the whole line, with its end */
	const char *label;
	int64_t before, after;
	const char *group_separator; /* NULL without context */
} sets_grep;

/* Ends the program after --help, --version or a mistake. */
void sets_grep_parse(int argc, char **argv);

static inline int sets_grep_status(bool selected, bool trouble)
{
	return trouble && !(selected && sets_grep.quiet) ? STATUS_TROUBLE : !selected;
}

#endif
