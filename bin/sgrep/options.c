#include "config.h"

#include "sgrep/options.h"

#include "base/call.h"
#include "base/map.h"
#include "sgrep/filter.h"
#include "name/name.h"
#include "sgrep/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct grep_options sets_grep = {
	.match.eol = '\n',
	.max_count = INT64_MAX,
	.label = "(standard input)",
	.before = -1,
	.after = -1,
	.group_separator = "--",
};

enum {
	BINARY_FILES = 256,
	COLOR,
	EXCLUDE,
	EXCLUDE_DIR,
	EXCLUDE_FROM,
	GROUP_SEPARATOR,
	HELP,
	INCLUDE,
	LABEL,
	LINE_BUFFERED,
	NO_GROUP_SEPARATOR,
	NO_IGNORE_CASE,
	/* From here on, those that grep lacks. */
	ENCODING,
	FOLLOW,
	GITIGNORE,
	JSON,
	NO_DECOMPRESS,
};

/* In GNU's order, which its message about an ambiguous abbreviation shows. */
static const struct flag {
	const char *name;
	int code;
	const char *value; /* how --help shows it: "=X" is required, "[=X]" optional */
	const char *help;  /* NULL for an old or a second spelling */
	bool *turns_on;
} flags[] = {
	{"basic-regexp", 'G', "", "patterns are basic regular expressions (default)", NULL},
	{"extended-regexp", 'E', "", "patterns are extended regular expressions", NULL},
	{"fixed-regexp", 'F', "", NULL, NULL},
	{"fixed-strings", 'F', "", "patterns are plain strings", NULL},
	{"perl-regexp", 'P', "", "the pattern is a Perl regular expression", NULL},
	{"after-context", 'A', "=NUM", "print NUM lines after each selected one", NULL},
	{"before-context", 'B', "=NUM", "print NUM lines before it", NULL},
	{"binary-files", BINARY_FILES, "=TYPE", "binary (default), text or without-match", NULL},
	{"byte-offset", 'b', "", "print each line's offset", &sets_grep.byte_offsets},
	{"context", 'C', "=NUM", "print NUM lines before and after; also -NUM", NULL},
	{"color", COLOR, "[=WHEN]", "highlight matches: always, never or auto", NULL},
	{"colour", COLOR, "[=WHEN]", NULL, NULL},
	{"count", 'c', "", "print only how many lines each file has selected", NULL},
	{"devices", 'D', "=ACTION", "read or skip devices, FIFOs and sockets", NULL},
	{"directories", 'd', "=ACTION", "read, recurse or skip directories", NULL},
	{"exclude", EXCLUDE, "=GLOB", "skip files with such a name", NULL},
	{"exclude-from", EXCLUDE_FROM, "=FILE", "the same for each line of FILE", NULL},
	{"exclude-dir", EXCLUDE_DIR, "=GLOB", "skip directories with such a name", NULL},
	{"file", 'f', "=FILE", "take patterns from FILE", NULL},
	{"files-with-matches", 'l', "", "print only the names of files that match", NULL},
	{"files-without-match", 'L', "", "print only the names of the others", NULL},
	{"group-separator", GROUP_SEPARATOR, "=TEXT", "print TEXT between groups of context", NULL},
	{"help", HELP, "", "print this", NULL},
	{"include", INCLUDE, "=GLOB", "search only files with such a name", NULL},
	{"ignore-case", 'i', "", "let letters match in any case", &sets_grep.match.ignore_case},
	{"no-ignore-case", NO_IGNORE_CASE, "", "undo -i", NULL},
	{"initial-tab", 'T', "", "line up the text with a tab", &sets_grep.initial_tab},
	{"label", LABEL, "=NAME", "call standard input NAME", NULL},
	{"line-buffered", LINE_BUFFERED, "", "hold no output back", &sets_grep.line_buffered},
	{"line-number", 'n', "", "print each line's number", &sets_grep.line_numbers},
	{"line-regexp", 'x', "", "match whole lines only", &sets_grep.match.lines},
	{"max-count", 'm', "=NUM", "leave a file after NUM selected lines", NULL},
	{"no-filename", 'h', "", "never print the file's name", NULL},
	{"no-group-separator", NO_GROUP_SEPARATOR, "", "print nothing between groups", NULL},
	{"no-messages", 's', "", "say nothing of unreadable files", &sets_grep.no_messages},
	{"null", 'Z', "", "end each file name with a NUL", &sets_grep.null_after_name},
	{"null-data", 'z', "", "lines end with a NUL", NULL},
	{"only-matching", 'o', "", "print each match, not its line", &sets_grep.only_matching},
	{"quiet", 'q', "", "print nothing, and stop at the first match", &sets_grep.quiet},
	{"recursive", 'r', "", "search directories", NULL},
	{"dereference-recursive", 'R', "", "the same, following every symbolic link", NULL},
	{"regexp", 'e', "=PATTERNS", "search for PATTERNS, one a line", NULL},
	{"invert-match", 'v', "", "select the lines that do not match", &sets_grep.invert},
	{"silent", 'q', "", NULL, NULL},
	{"text", 'a', "", "search binary files as text; -I skips them", NULL},
	{"binary", 'U', "", NULL, NULL},
	{"unix-byte-offsets", 'u', "", NULL, NULL},
	{"version", 'V', "", "print the version", NULL},
	{"with-filename", 'H', "", "always print the file's name", NULL},
	{"word-regexp", 'w', "", "match whole words only", &sets_grep.match.words},
	{"encoding", ENCODING, "=NAME", "convert files from this, such as UTF-16", NULL},
	{"follow", FOLLOW, "", "keep searching files as they grow, and new ones",
	 &sets_grep.follow},
	{"gitignore", GITIGNORE, "", "skip what git ignores", &sets_grep.gitignore},
	{"json", JSON, "", "print one JSON object a line", &sets_grep.json},
	{"no-decompress", NO_DECOMPRESS, "", "do not look inside compressed files and archives",
	 &sets_grep.no_decompress},
};

static const char letters[] = "0123456789A:B:C:D:EFGHIPTUVX:abcd:e:f:hiLlm:noqRrsuvwxyZz";

/* What is settled only once all options are read. */
struct reading {
	bool has_dialect, has_patterns, count, help, version;
	enum showing list;
	enum choice color;
	int64_t context;
	struct sets_map seen; /* patterns */
};

static bool offered(const struct flag *flag)
{
	return !sets_tool.plain || flag->code < ENCODING;
}

static void put_synopsis(FILE *to)
{
	fprintf(to, "Usage: %s [OPTION]... PATTERNS [FILE]...\n", sets_tool.name);
}

static _Noreturn void misused(int status)
{
	put_synopsis(stderr);
	fprintf(stderr, "Try '%s --help' for more information.\n", sets_tool.name);
	exit(status);
}

static void put_help(void)
{
	put_synopsis(stdout);
	puts("Print the lines of each FILE that match one of PATTERNS.");
	if (!sets_tool.plain)
		puts("A FILE may be a set, such as 'src/**/*.c' or 'https://host/logs/*.gz'.");
	putchar('\n');
	for (const struct flag *flag = flags; flag < flags + SETS_COUNT(flags); flag++) {
		if (!flag->help || !offered(flag))
			continue;
		if (flag->code < BINARY_FILES)
			printf("  -%c, ", flag->code);
		else
			printf("%6s", "");
		printf("--%s%-*s %s\n", flag->name, 21 - (int)strlen(flag->name), flag->value,
		       flag->help);
	}
	sets_tool_help();
	puts("\nWith no FILE, read standard input, or with -r the current directory.\n"
	     "The status is 0 if a line was selected, 1 if none was, and 2 after trouble.");
}

static const struct option *long_options(void)
{
	static struct option options[SETS_COUNT(flags) + 1];

	for (size_t i = 0; i < SETS_COUNT(flags) && offered(&flags[i]); i++) {
		char value = *flags[i].value;

		options[i].name = flags[i].name;
		options[i].val = flags[i].code;
		options[i].has_arg = !value	    ? no_argument
				     : value == '=' ? required_argument
						    : optional_argument;
	}
	return sets_tool_long_options(options);
}

/* A file's bytes, or those of standard input for "-". */
static struct sets_buf slurp(const char *path)
{
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
	struct sets_buf all = {0};

	while (file && !feof(file) && !ferror(file)) {
		char *room = sets_must(sets_buf_room(&all, BUFSIZ));

		sets_buf_truncate(&all, all.length += fread(room, 1, BUFSIZ, file));
	}
	if (!file || ferror(file)) {
		char shown[SETS_NAME_MAX];

		sets_tool_die("%s: %s",
			      sets_name_public(path, shown, sizeof(shown)) < 0 ? path : shown,
			      strerror(errno));
	}
	if (file != stdin)
		fclose(file);
	return all;
}

static void add_pattern(struct reading *reading, const struct pattern *pattern)
{
	char *text = sets_must(calloc(1, pattern->length + 1));

	memcpy(text, pattern->text, pattern->length);
	if (strlen(text) == pattern->length) {
		if (sets_map_get(&reading->seen, text)) {
			free(text);
			return;
		}
		if (sets_map_put(&reading->seen, text, text))
			sets_must(NULL);
	}
	sets_grep.patterns =
		sets_grow(sets_grep.patterns, sets_grep.pattern_count, sizeof(*pattern));
	sets_grep.patterns[sets_grep.pattern_count] = *pattern;
	sets_grep.patterns[sets_grep.pattern_count++].text = text;
}

/* In a file a newline ends a pattern; in an argument it starts another. */
static void add_patterns(struct reading *reading, const char *text, size_t length, const char *file)
{
	reading->has_patterns = true;
	for (size_t at = 0, line = 1; at < length + !file; line++) {
		const char *newline = memchr(text + at, '\n', length - at);
		size_t end = newline ? (size_t)(newline - text) : length;

		add_pattern(reading, &(struct pattern){text + at, end - at, file, line});
		at = end + 1;
	}
}

static void take_file(struct reading *reading, int code, const char *path)
{
	struct sets_buf all = slurp(path);

	if (code == 'f')
		add_patterns(reading, all.data, all.length, path);
	else
		sets_filter_add_lines(all.data);
	sets_buf_free(&all);
}

static void take_dialect(struct reading *reading, enum dialect dialect)
{
	if (reading->has_dialect && sets_grep.match.dialect != dialect)
		sets_tool_die("conflicting matchers specified");
	reading->has_dialect = true;
	sets_grep.match.dialect = dialect;
}

/* The index of a word in a list that ends with NULL, or -1. */
static int word_index(const char *word, const char *const *list,
		      int (*compare)(const char *, const char *))
{
	for (int i = 0; list[i]; i++)
		if (!compare(word, list[i]))
			return i;
	return -1;
}

static int one_of(const char *word, const char *const *list, const char *complaint)
{
	int index = word_index(word, list, strcmp);

	if (index < 0)
		sets_tool_die("%s", complaint);
	return index;
}

static void take_matcher(struct reading *reading, const char *name)
{
	int index =
		word_index(name, (const char *[]){"grep", "egrep", "fgrep", "perl", NULL}, strcmp);

	if (index < 0)
		sets_tool_die("invalid matcher %s", name);
	take_dialect(reading, (enum dialect)index);
}

static void take_color(struct reading *reading, const char *when)
{
	static const char *const words[] = {"auto", "tty",    "if-tty", "never", "no",
					    "none", "always", "yes",	"force", NULL};
	int index = when ? word_index(when, words, strcasecmp) : 0;

	reading->help |= index < 0;
	reading->color = (enum choice)(index / 3);
}

static void take_directories(const char *word)
{
	static const char *const actions[] = {"read", "recurse", "skip"};
	const char *open = sets_grep.match.utf8 ? "\u2018" : "'";
	const char *close = sets_grep.match.utf8 ? "\u2019" : "'";
	int matches = 0;

	for (size_t i = 0; i < SETS_COUNT(actions); i++) {
		if (!strncmp(word, actions[i], strlen(word))) {
			sets_grep.directories = (enum action)(ACTION_READ + i);
			matches++;
		}
	}
	if (matches == 1)
		return;
	sets_tool_warn("%s argument %s%s%s for %s--directories%s",
		       matches ? "ambiguous" : "invalid", open, word, close, open, close);
	fputs("Valid arguments are:\n", stderr);
	for (size_t i = 0; i < SETS_COUNT(actions); i++)
		fprintf(stderr, "  - %s%s%s\n", open, actions[i], close);
	misused(EXIT_FAILURE);
}

/* One too large for the type is as good as the largest. */
static bool parse_count(const char *text, int64_t *count)
{
	char *end;

	*count = strtoimax(text, &end, 10);
	return end > text && !*end;
}

static int64_t context_length(const char *text)
{
	int64_t length;

	if (!parse_count(text, &length) || length < 0)
		sets_tool_die("%s: invalid context length argument", text);
	return length;
}

static bool take_search_option(struct reading *reading, int code, const char *value)
{
	static const char dialects[] = "GEFP";

	switch (code) {
	case 'G':
	case 'E':
	case 'F':
	case 'P':
		take_dialect(reading, (enum dialect)(strchr(dialects, code) - dialects));
		break;
	case 'X':
		take_matcher(reading, value);
		break;
	case 'e':
		add_patterns(reading, value, strlen(value), NULL);
		break;
	case 'f':
	case EXCLUDE_FROM:
		take_file(reading, code, value);
		break;
	case 'y':
	case NO_IGNORE_CASE:
		sets_grep.match.ignore_case = code == 'y';
		break;
	case 'z':
		sets_grep.match.eol = 0;
		break;
	case 'm':
		if (!parse_count(value, &sets_grep.max_count))
			sets_tool_die("invalid max count");
		break;
	case 'a':
	case 'I':
		sets_grep.binary = code == 'a' ? BINARY_AS_TEXT : BINARY_NEVER_MATCH;
		break;
	case BINARY_FILES:
		sets_grep.binary = (enum binary_files)one_of(
			value, (const char *[]){"binary", "text", "without-match", NULL},
			"unknown binary-files type");
		break;
	case 'D':
		sets_grep.devices = one_of(value, (const char *[]){"read", "skip", NULL},
					   "unknown devices method")
					    ? ACTION_SKIP
					    : ACTION_READ;
		break;
	case 'd':
		take_directories(value);
		break;
	case 'r':
	case 'R':
		sets_grep.directories = ACTION_RECURSE;
		sets_grep.follow_links |= code == 'R';
		break;
	case EXCLUDE:
	case EXCLUDE_DIR:
	case INCLUDE:
		sets_filter_add(value, code == INCLUDE, code == EXCLUDE_DIR);
		break;
	case ENCODING:
		sets_grep.encoding = value;
		break;
	default:
		return false;
	}
	return true;
}

static bool take_output_option(struct reading *reading, int code, const char *value)
{
	switch (code) {
	case 'A':
		sets_grep.after = context_length(value);
		break;
	case 'B':
		sets_grep.before = context_length(value);
		break;
	case 'C':
		reading->context = context_length(value);
		break;
	case GROUP_SEPARATOR:
	case NO_GROUP_SEPARATOR:
		sets_grep.group_separator = code == GROUP_SEPARATOR ? value : NULL;
		break;
	case 'H':
	case 'h':
		sets_grep.names = code == 'H' ? CHOICE_ALWAYS : CHOICE_NEVER;
		break;
	case 'l':
	case 'L':
		reading->list = code == 'l' ? SHOW_MATCHING_FILES : SHOW_OTHER_FILES;
		break;
	case 'c':
		reading->count = true;
		break;
	case COLOR:
		take_color(reading, value);
		break;
	case LABEL:
		sets_grep.label = value;
		break;
	case HELP:
		reading->help = true;
		break;
	case 'V':
		reading->version = true;
		break;
	case 'u':
		sets_tool_warn("warning: --unix-byte-offsets (-u) is obsolete");
		break;
	case 'U':
		break;
	default:
		return false;
	}
	return true;
}

static bool take_switch(int code)
{
	for (size_t i = 0; i < SETS_COUNT(flags); i++)
		if (flags[i].code == code && flags[i].turns_on)
			return *flags[i].turns_on = true;
	return false;
}

static void read_options(struct reading *reading, int argc, char **argv)
{
	const char *shorts = sets_tool_short_options(letters);
	const struct option *longs = long_options();
	int number_at = 0; /* where getopt stood before the last option, if that was a digit */

	for (int code, before = optind; (code = getopt_long(argc, argv, shorts, longs, NULL)) != -1;
	     before = optind) {
		if (code >= '0' && code <= '9') {
			int64_t tens = number_at == before ? reading->context : 0;

			reading->context =
				tens > INT64_MAX / 10 - 1 ? INT64_MAX : tens * 10 + code - '0';
			/* It moves on skipping an operand too, so to grep "FILE -12" is -1 -2. */
			number_at = before;
			continue;
		}
		number_at = 0;
		if (!take_switch(code) && !take_search_option(reading, code, optarg) &&
		    !take_output_option(reading, code, optarg) && !sets_tool_option(code, optarg))
			misused(STATUS_TROUBLE);
	}
}

/* Whether grep would search for the patterns as strings, and not with its regular expressions. */
static bool are_strings(void)
{
	const struct match_options *match = &sets_grep.match;
	const char *signs = match->dialect == DIALECT_BASIC ? "$*.[^" : "$*.[^(+?{|";
	const char *escaped = match->dialect == DIALECT_BASIC ? "BSW'<bsw`>123456789()+?{|"
							      : "BSW'<bsw`>123456789";
	bool fixed = match->dialect == DIALECT_FIXED;

	if (fixed ? !match->utf8 : sets_grep.pattern_count == 1)
		return false;
	for (size_t i = 0; i < sets_grep.pattern_count; i++) {
		const char *at = sets_grep.patterns[i].text,
			   *end = at + sets_grep.patterns[i].length;

		for (; at < end; at++) {
			if (!fixed && *at && strchr(signs, *at))
				return false;
			if (!fixed && *at == '\\' && ++at < end && *at && strchr(escaped, *at))
				return false;
			if (match->ignore_case && match->utf8 && at < end &&
			    ((*at & 0x80) || (*at | 0x20) == 's' || (*at | 0x20) == 'i'))
				return false;
		}
	}
	return true;
}

static void settle_output(const struct reading *reading)
{
	struct grep_options *grep = &sets_grep;
	const char *terminal = getenv("TERM");

	grep->showing = grep->quiet	 ? SHOW_NOTHING
			: reading->list	 ? reading->list
			: reading->count ? SHOW_COUNTS
					 : SHOW_LINES;
	grep->before = grep->before < 0 ? reading->context : grep->before;
	grep->after = grep->after < 0 ? reading->context : grep->after;
	if ((grep->before < 0 && grep->after < 0) || grep->json)
		grep->group_separator = NULL;
	grep->before = grep->before < 0 ? 0 : grep->before;
	grep->after = grep->after < 0 ? 0 : grep->after;
	grep->color = reading->color == CHOICE_ALWAYS ||
		      (reading->color == CHOICE_AUTO && terminal && strcmp(terminal, "dumb") &&
		       isatty(STDOUT_FILENO));
	grep->line_numbers |= grep->json;
	/* So it is to grep's regular expressions, given both -w and -x. */
	grep->spans_eol = grep->match.words && grep->match.lines && !grep->json &&
			  grep->match.dialect != DIALECT_PERL && !are_strings();
}

void sets_grep_parse(int argc, char **argv)
{
	struct reading reading = {.color = CHOICE_NEVER, .context = -1};

	read_options(&reading, argc, argv);
	if (reading.version || reading.help) {
		(reading.version ? sets_tool_version : put_help)();
		if (fflush(stdout))
			sets_tool_die("write error: %s", strerror(errno));
		sets_map_free(&reading.seen, NULL);
		exit(EXIT_SUCCESS);
	}
	if (!reading.has_patterns) {
		if (optind == argc)
			misused(STATUS_TROUBLE);
		add_patterns(&reading, argv[optind], strlen(argv[optind]), NULL);
		optind++;
	} else if (!sets_grep.pattern_count) {
		/* No pattern matches no line, which is what the empty pattern does not match. */
		add_patterns(&reading, "", 0, NULL);
		sets_grep.invert = !sets_grep.invert;
		sets_grep.match.words = sets_grep.match.lines = false;
	}
	sets_map_free(&reading.seen, NULL);
	if (sets_grep.max_count < 0)
		sets_grep.max_count = INT64_MAX;
	sets_grep.no_decompress |= sets_tool.plain;
	sets_grep.operands = argv + optind;
	sets_grep.operand_count = (size_t)(argc - optind);
	settle_output(&reading);
	if (sets_grep.follow &&
	    (sets_grep.showing == SHOW_COUNTS || sets_grep.showing == SHOW_OTHER_FILES ||
	     !sets_grep.match.eol || sets_grep.encoding))
		sets_tool_die("--follow cannot be used with -c, -L, -z or --encoding");
}
