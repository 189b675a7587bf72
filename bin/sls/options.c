/* The command line and the environment, read as GNU ls reads them. */
#include "config.h"

#include "sls/sls.h"

#include "base/value.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define UNSET (-1)

struct options options;

enum {
	OPTION_COLOR = 256,
	OPTION_DIRECTORIES_FIRST,
	OPTION_FULL_TIME,
	OPTION_HELP,
	OPTION_JSON,
	OPTION_QUOTING,
	OPTION_SHOW_CONTROLS,
	OPTION_SORT,
	OPTION_TIME_STYLE,
	OPTION_VERSION,
	OPTION_TIME,
};

/* The first is not ls's. */
static const struct option long_options[] = {
	{"json", no_argument, NULL, OPTION_JSON},
	{"all", no_argument, NULL, 'a'},
	{"almost-all", no_argument, NULL, 'A'},
	{"classify", optional_argument, NULL, 'F'},
	{"color", optional_argument, NULL, OPTION_COLOR},
	{"dereference", no_argument, NULL, 'L'},
	{"dereference-command-line", no_argument, NULL, 'H'},
	{"directory", no_argument, NULL, 'd'},
	{"full-time", no_argument, NULL, OPTION_FULL_TIME},
	{"group-directories-first", no_argument, NULL, OPTION_DIRECTORIES_FIRST},
	{"help", no_argument, NULL, OPTION_HELP},
	{"hide-control-chars", no_argument, NULL, 'q'},
	{"human-readable", no_argument, NULL, 'h'},
	{"inode", no_argument, NULL, 'i'},
	{"literal", no_argument, NULL, 'N'},
	{"no-group", no_argument, NULL, 'G'},
	{"numeric-uid-gid", no_argument, NULL, 'n'},
	{"quoting-style", required_argument, NULL, OPTION_QUOTING},
	{"recursive", no_argument, NULL, 'R'},
	{"reverse", no_argument, NULL, 'r'},
	{"show-control-chars", no_argument, NULL, OPTION_SHOW_CONTROLS},
	{"sort", required_argument, NULL, OPTION_SORT},
	{"time", required_argument, NULL, OPTION_TIME},
	{"time-style", required_argument, NULL, OPTION_TIME_STYLE},
	{"version", no_argument, NULL, OPTION_VERSION},
	{"width", required_argument, NULL, 'w'},
	{0},
};

static void help(void)
{
	printf("Usage: %s [OPTION...] [%s...]\n", sets_tool.name,
	       sets_tool.plain ? "FILE" : "SPEC");
	puts("List files, and what directories hold; by default, the current one.\n"
	     "\nWhat to list:\n"
	     "  -a, --all                 names that start with a dot too\n"
	     "  -A, --almost-all          the same, without . and ..\n"
	     "  -d, --directory           directories themselves, not what they hold\n"
	     "  -R, --recursive           subdirectories too\n"
	     "  -L, --dereference         what symbolic links lead to\n"
	     "  -H, --dereference-command-line  the same, for operands only\n"
	     "\nFormat:\n"
	     "  -1                        a name a line\n"
	     "  -C                        columns\n"
	     "  -l                        with mode, links, owner, group, size and time\n"
	     "  -n, --numeric-uid-gid     -l, with numbers for owner and group\n"
	     "  -g                        -l, without the owner\n"
	     "  -o                        -l, without the group\n"
	     "  -G, --no-group            leave the group out of -l\n"
	     "  -h, --human-readable      sizes such as 1.5K and 20M\n"
	     "  -i, --inode               with inode numbers\n"
	     "  -F, --classify[=WHEN]     mark types with */=@|\n"
	     "  -p                        mark directories with /\n"
	     "      --color[=always|auto|never]  colour names as LS_COLORS says\n"
	     "      --time-style=full-iso|long-iso|iso|locale  or +FORMAT, as for date\n"
	     "      --full-time           -l --time-style=full-iso\n"
	     "      --time=mtime|ctime|atime  the time to show and sort by\n"
	     "  -c                        --time=ctime\n"
	     "  -u                        --time=atime\n"
	     "  -w, --width=COLUMNS       the width of a line; 0 for no limit\n"
	     "      --quoting-style=literal|shell-escape|shell-escape-always\n"
	     "  -N, --literal             never quote names\n"
	     "  -q, --hide-control-chars  show unprintable characters as ?\n"
	     "      --show-control-chars  print them, even on a terminal");
	if (!sets_tool.plain)
		puts("      --json                a JSON object a line");
	puts("\nOrder:\n"
	     "  -t                        newest first\n"
	     "  -S                        largest first\n"
	     "  -v                        by name, with numbers in their order\n"
	     "  -X                        by extension\n"
	     "  -U                        as they come\n"
	     "      --sort=name|time|size|version|extension|none\n"
	     "  -r, --reverse             the other way round\n"
	     "      --group-directories-first\n"
	     "\n"
	     "      --help                print this\n"
	     "      --version             print the version");
	sets_tool_help();
}

static _Noreturn void misused(int status)
{
	fprintf(stderr, "Try '%s --help' for more information.\n", sets_tool.name);
	exit(status);
}

struct word {
	const char *text;
	int value;
};

/* The value of the word that text is, or is the start of; or UNSET. */
static int find_word(const struct word *words, const char *text)
{
	int value = UNSET;
	bool ambiguous = false;

	for (; words->text; words++) {
		if (!strcmp(words->text, text))
			return words->value;
		if (!strncmp(words->text, text, strlen(text))) {
			ambiguous |= value != UNSET && value != words->value;
			value = words->value;
		}
	}
	return ambiguous ? UNSET : value;
}

static int choose(const char *option, const struct word *words, const char *text, int status)
{
	int value = find_word(words, text);

	if (value != UNSET)
		return value;
	sets_tool_warn("invalid argument '%s' for '%s'", text, option);
	fputs("Valid arguments are:\n", stderr);
	for (; words->text; words++)
		fprintf(stderr, "  - '%s'\n", words->text);
	misused(status);
}

static bool applies(const char *option, const char *when)
{
	bool tty = options.terminal;
	const struct word words[] = {{"always", 1},   {"yes", 1},  {"force", 1},  {"never", 0},
				     {"no", 0},	      {"none", 0}, {"auto", tty}, {"tty", tty},
				     {"if-tty", tty}, {0}};
	return !when || choose(option, words, when, 1);
}

static const struct word sorts[] = {{"none", SORT_NONE},
				    {"time", SORT_TIME},
				    {"size", SORT_SIZE},
				    {"extension", SORT_EXTENSION},
				    {"version", SORT_VERSION},
				    {"name", SORT_NAME},
				    {0}};
static const struct word clocks[] = {{"mtime", TIME_MODIFIED},
				     {"ctime", TIME_CHANGED},
				     {"status", TIME_CHANGED},
				     {"atime", TIME_ACCESSED},
				     {"access", TIME_ACCESSED},
				     {"use", TIME_ACCESSED},
				     {0}};
static const struct word quotings[] = {{"literal", QUOTING_LITERAL},
				       {"shell-escape", QUOTING_AS_NEEDED},
				       {"shell-escape-always", QUOTING_ALWAYS},
				       {0}};

static void set_time_style(const char *style)
{
	static const struct word styles[] = {
		{"full-iso", 0}, {"long-iso", 1}, {"iso", 2}, {"locale", 3}, {0}};
	static const char *const formats[][2] = {
		{"%Y-%m-%d %H:%M:%S.%N %z", "%Y-%m-%d %H:%M:%S.%N %z"},
		{"%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M"},
		{"%Y-%m-%d ", "%m-%d %H:%M"},
		{"%b %e  %Y", "%b %e %H:%M"},
	};

	if (style && !strncmp(style, "posix-", 6))
		style = strcmp(setlocale(LC_TIME, NULL), "C") ? style + 6 : NULL;
	if (!style || *style != '+') {
		int index = choose("time style", styles, style ? style : "locale", 2);
		memcpy(options.time_formats, formats[index], sizeof(formats[index]));
		return;
	}
	char *old = must(strdup(style + 1)), *newline = strchr(old, '\n');
	if (newline && strchr(newline + 1, '\n'))
		sets_tool_die("invalid time style format '%s'", old);
	if (newline)
		*newline = '\0';
	options.time_formats[0] = old;
	options.time_formats[1] = newline ? newline + 1 : old;
}

static size_t from_environment(const char *variable, const char *what, size_t fallback)
{
	const char *text = getenv(variable);
	int64_t number;

	if (!text || !*text)
		return fallback;
	if (!sets_parse_number(text, 0, INT64_MAX, &number))
		return number;
	sets_tool_warn("ignoring invalid %s in environment variable %s: '%s'", what, variable,
		       text);
	return fallback;
}

static size_t default_width(void)
{
	struct winsize window;

	if (options.terminal && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_col)
		return window.ws_col;
	return from_environment("COLUMNS", "width", 80);
}

static enum quoting default_quoting(void)
{
	const char *style = getenv("QUOTING_STYLE");
	int value = style ? find_word(quotings, style) : UNSET;

	if (value != UNSET)
		return value;
	if (style)
		sets_tool_warn("ignoring invalid value of environment variable QUOTING_STYLE: '%s'",
			       style);
	return options.terminal ? QUOTING_AS_NEEDED : QUOTING_LITERAL;
}

/* Options whose defaults depend on others. */
struct asked {
	int format, sort, quoting;
	int64_t width;
	const char *time_style;
	bool json, prefer;
};

static void take_option(struct asked *asked, int code)
{
	switch (code) {
	case 'a':
	case 'A':
		options.hidden = code == 'a' ? HIDDEN_ALL : HIDDEN_ALMOST_ALL;
		break;
	case 'd':
		options.directory = true;
		break;
	case 'R':
		options.recursive = true;
		break;
	case 'L':
	case 'H':
		options.links = code == 'L' ? LINKS_ALL : LINKS_OPERANDS;
		break;
	case '1':
		if (asked->format != FORMAT_LONG)
			asked->format = FORMAT_LINES;
		break;
	case 'C':
		asked->format = FORMAT_COLUMNS;
		break;
	case OPTION_FULL_TIME:
		asked->time_style = "full-iso";
		/* fall through */
	case 'l':
	case 'n':
	case 'g':
	case 'o':
		asked->format = FORMAT_LONG;
		/* fall through */
	case 'G':
		options.numeric |= code == 'n';
		options.no_owner |= code == 'g';
		options.no_group |= code == 'o' || code == 'G';
		break;
	case 'h':
		options.human = true;
		break;
	case 'i':
		options.inode = true;
		break;
	case 'F':
		if (applies("--classify", optarg))
			options.marks = MARKS_ALL;
		break;
	case 'p':
		options.marks = MARKS_SLASH;
		break;
	case OPTION_COLOR:
		options.color = applies("--color", optarg);
		break;
	case OPTION_TIME_STYLE:
		asked->time_style = optarg;
		break;
	case OPTION_TIME:
		options.clock = choose("--time", clocks, optarg, 1);
		break;
	case 'c':
	case 'u':
		options.clock = code == 'c' ? TIME_CHANGED : TIME_ACCESSED;
		break;
	case 'w':
		if (sets_parse_number(optarg, 0, INT64_MAX, &asked->width))
			sets_tool_die("invalid line width: '%s'", optarg);
		break;
	case OPTION_QUOTING:
		asked->quoting = choose("--quoting-style", quotings, optarg, 1);
		break;
	case 'N':
		asked->quoting = QUOTING_LITERAL;
		break;
	case 'q':
	case OPTION_SHOW_CONTROLS:
		options.hide_controls = code == 'q';
		break;
	case OPTION_JSON:
		asked->json = true;
		break;
	case 'U':
	case 't':
	case 'S':
	case 'X':
	case 'v':
		/* The letters are in the order of enum sort. */
		asked->sort = strcspn("UtSXv", (char[]){code, '\0'});
		break;
	case OPTION_SORT:
		asked->sort = choose("--sort", sorts, optarg, 1);
		break;
	case 'r':
		options.reverse = true;
		break;
	case OPTION_DIRECTORIES_FIRST:
		options.directories_first = true;
		break;
	case OPTION_HELP:
	case OPTION_VERSION:
		(code == OPTION_HELP ? help : sets_tool_version)();
		exit(output_finish());
	default:
		if (!sets_tool_option(code, optarg))
			misused(2);
	}
}

static void settle_order(const struct asked *asked)
{
	if (asked->sort != UNSET)
		options.sort = asked->sort;
	else if (options.clock != TIME_MODIFIED && options.format != FORMAT_LONG)
		options.sort = SORT_TIME;
	else
		options.sort = asked->prefer ? SORT_RANK : SORT_NAME;

	bool sorted =
		options.sort != SORT_NONE && (asked->sort != UNSET || options.sort != SORT_NAME ||
					      options.reverse || options.directories_first);
	options.stream = !sorted && !sets_tool.ordered && options.format != FORMAT_COLUMNS;
}

static void settle(const struct asked *asked)
{
	if (asked->json)
		options.format = FORMAT_JSON;
	else if (asked->format != UNSET)
		options.format = asked->format;
	else
		options.format = options.terminal ? FORMAT_COLUMNS : FORMAT_LINES;
	settle_order(asked);
	options.details = options.format >= FORMAT_LONG || options.inode ||
			  options.sort == SORT_TIME || options.sort == SORT_SIZE;

	if (options.format == FORMAT_COLUMNS || options.color)
		options.width = asked->width == UNSET ? default_width() : (size_t)asked->width;
	options.color = options.color && !asked->json && color_init();
	if (options.format == FORMAT_COLUMNS && !options.color)
		options.tab = from_environment("TABSIZE", "tab size", 8);
	options.quoting =
		asked->quoting == UNSET ? default_quoting() : (enum quoting)asked->quoting;
	if (options.format == FORMAT_LONG)
		set_time_style(asked->time_style);
	if (options.links == LINKS_DEFAULT)
		options.links = options.directory || options.marks == MARKS_ALL ||
						options.format == FORMAT_LONG
					? LINKS_NONE
					: LINKS_OPERANDS_TO_DIRECTORIES;
}

int parse_options(int argc, char **argv)
{
	const char *shorts = sets_tool_short_options("1ACFGHLNRSUXacdghilnopqrtuvw:");
	const struct option *longs = sets_tool_long_options(long_options + sets_tool.plain);
	struct asked asked = {UNSET, UNSET, UNSET, UNSET, getenv("TIME_STYLE"), false, false};

	options.hide_controls = options.terminal = isatty(STDOUT_FILENO);
	for (int code, index; (code = getopt_long(argc, argv, shorts, longs, &index)) != -1;) {
		asked.prefer |= code >= SETS_TOOL_OPTIONS && !strcmp(longs[index].name, "prefer");
		take_option(&asked, code);
	}
	settle(&asked);
	return optind;
}
