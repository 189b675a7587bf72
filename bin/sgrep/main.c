/*
 * sgrep: GNU grep, for sets.
 *
 *   options.c, filter.c, ignore.c   what to search, and for what
 *   search.c, split.c, recode.c     reading members into blocks
 *   growing.c                       the same for --follow
 *   block.c, match/                 the selected lines of a block
 *   report.c, print.c, output.c     from those to standard output
 */
#include "config.h"

#include "base/map.h"
#include "common/tool.h"
#include "sgrep/filter.h"
#include "sgrep/growing.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/print.h"
#include "sgrep/recode.h"
#include "sgrep/search.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

/* Returns whether it is UTF-8. Other encodings of several bytes are searched as bytes. */
static bool load_locale(void)
{
	setlocale(LC_CTYPE, "");
	bool utf8 = !strcmp(nl_langinfo(CODESET), "UTF-8");

	if (utf8 || MB_CUR_MAX == 1)
		setlocale(LC_COLLATE, "");
	else
		setlocale(LC_CTYPE, "C");
	return utf8;
}

static bool nothing_can_be_selected(void)
{
	const struct match_options *match = &sets_grep.match;
	bool all_match = sets_grep.pattern_count == 1 && !sets_grep.patterns->length &&
			 !match->words && !match->lines;

	return !sets_grep.max_count || (all_match && sets_grep.invert);
}

/* A search for something else, or in other files, is another job. */
static char *purpose(void)
{
	const struct match_options *match = &sets_grep.match;
	struct sets_buf text = {0};

	sets_buf_printf(&text, "%d%d%d%d%d%d %d", sets_grep.invert, match->ignore_case,
			match->words, match->lines, sets_grep.gitignore, sets_grep.no_decompress,
			(int)match->dialect);
	for (size_t i = 0; i < sets_grep.pattern_count; i++)
		sets_buf_printf(
			&text, " %" PRIx64,
			sets_hash(sets_grep.patterns[i].text, sets_grep.patterns[i].length));
	sets_filter_describe(&text);
	return sets_must(sets_buf_take(&text));
}

static int search(struct matcher *matcher)
{
	static char *const standard_input[] = {"-"}, *const current_directory[] = {NULL};
	bool recurse = sets_grep.directories == ACTION_RECURSE;
	bool devices = sets_grep.devices == ACTION_READ ||
		       (sets_grep.follow_links && sets_grep.devices != ACTION_SKIP);
	struct sets_request request = {.flags = SETS_STDIN | (recurse ? SETS_RECURSE : 0) |
						(sets_grep.follow_links ? SETS_FOLLOW : 0) |
						(devices ? SETS_DEVICES : 0),
				       .filter = sets_filter()};
	bool given = sets_grep.operand_count || sets_tool.from;
	char *const *operands = given	  ? sets_grep.operands
				: recurse ? current_directory
					  : standard_input;
	size_t count = given ? sets_grep.operand_count : 1;

	/* Standard input is searched as it comes in any case. */
	if (sets_grep.follow && operands != standard_input)
		return sets_search_growing(operands, count, &request, matcher);
	char *job = sets_tool.queue ? purpose() : NULL;

	request.purpose = job;
	struct sets_set *set = sets_tool_open(operands, count, &request);

	free(job);
	return sets_tool_close(set, sets_search(set, matcher));
}

int main(int argc, char **argv)
{
	sets_tool_init(argv[0], "grep", STATUS_TROUBLE);
	sets_tool_obey_watches(argv);
	sets_grep.match.utf8 = load_locale();
	sets_grep_parse(argc, argv);
	if (sets_grep.encoding)
		sets_recoder_free(sets_recoder_new(sets_grep.encoding));
	if (nothing_can_be_selected() && sets_grep.showing != SHOW_OTHER_FILES)
		return EXIT_FAILURE;
	sets_output_open(sets_print_open());
	if (sets_destination.null)
		sets_grep.showing = SHOW_NOTHING;
	struct matcher *matcher =
		sets_matcher_new(&sets_grep.match, sets_grep.patterns, sets_grep.pattern_count);

	if (!matcher)
		return STATUS_TROUBLE;
	int status = search(matcher);

	sets_matcher_free(matcher);
	return status;
}
