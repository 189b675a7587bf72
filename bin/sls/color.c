/* LS_COLORS, as dircolors(1) writes it. */
#include "config.h"

#include "sls/sls.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum kind {
	LEFT,
	RIGHT,
	END,
	RESET,
	CLEAR,
	NORMAL,
	REGULAR,
	DIRECTORY,
	LINK,
	FIFO,
	SOCKET,
	BLOCK,
	CHARACTER,
	DOOR,
	MISSING,
	ORPHAN,
	EXECUTABLE,
	SETUID,
	SETGID,
	CAPABLE,
	LINKED,
	STICKY,
	WRITABLE,
	STICKY_WRITABLE,
	KINDS
};

static struct rule {
	const char *key;
	const char *code; /* or NULL */
} kinds[KINDS] = {
	[LEFT] = {"lc", "\033["},	[RIGHT] = {"rc", "m"},
	[END] = {"ec", NULL},		[RESET] = {"rs", "0"},
	[CLEAR] = {"cl", "\033[K"},	[NORMAL] = {"no", NULL},
	[REGULAR] = {"fi", NULL},	[DIRECTORY] = {"di", "01;34"},
	[LINK] = {"ln", "01;36"},	[FIFO] = {"pi", "33"},
	[SOCKET] = {"so", "01;35"},	[BLOCK] = {"bd", "01;33"},
	[CHARACTER] = {"cd", "01;33"},	[DOOR] = {"do", "01;35"},
	[MISSING] = {"mi", NULL},	[ORPHAN] = {"or", NULL},
	[EXECUTABLE] = {"ex", "01;32"}, [SETUID] = {"su", "37;41"},
	[SETGID] = {"sg", "30;43"},	[CAPABLE] = {"ca", NULL},
	[LINKED] = {"mh", NULL},	[STICKY] = {"st", "37;44"},
	[WRITABLE] = {"ow", "34;42"},	[STICKY_WRITABLE] = {"tw", "30;42"},
};

static struct suffix {
	const char *text, *code;
	size_t length;
} * suffixes;
static size_t suffix_count;
static bool links_as_targets; /* ln=target */

static bool has_color(enum kind kind)
{
	const char *code = kinds[kind].code;
	return code && *code && strcmp(code, "0") && strcmp(code, "00");
}

/* Decode what follows a backslash, and move past it. */
static char unescape(char **at)
{
	static const char letters[] = "abefnrtv?_", meanings[] = "\a\b\033\f\n\r\t\v\177 ";
	char first = **at;

	if (first >= '0' && first <= '7')
		return strtol(*at, at, 8);
	++*at;
	if (first == 'x' || first == 'X')
		return isxdigit((unsigned char)**at) ? strtol(*at, at, 16) : 0;
	const char *letter = strchr(letters, first);
	return letter ? meanings[letter - letters] : first;
}

/* Decode in place, up to the end or one of `stops`, which is returned and passed; -1 if bad. */
static int decode(char **at, const char *stops)
{
	char *out = *at;

	while (**at && !strchr(stops, **at)) {
		char c = *(*at)++;
		if (c == '\\' && !**at)
			return -1;
		if (c == '^' && (**at < '?' || **at > '~'))
			return -1;
		if (c == '\\') {
			c = unescape(at);
		} else if (c == '^') {
			c = **at == '?' ? 0x7f : **at & 0x1f;
			++*at;
		}
		*out++ = c;
	}
	unsigned char stop = **at;
	*at += !!stop;
	*out = '\0';
	return stop;
}

static bool parse_rule(char **at)
{
	char *key = *at;
	if (decode(at, ":=") != '=')
		return false;
	char *code = *at;
	if (decode(at, ":") < 0)
		return false;

	if (*key == '*') {
		suffixes[suffix_count++] = (struct suffix){key + 1, code, strlen(key + 1)};
		return true;
	}
	for (struct rule *rule = kinds; rule < kinds + KINDS; rule++) {
		if (!strcmp(rule->key, key)) {
			rule->code = code;
			return true;
		}
	}
	sets_tool_warn("unrecognized prefix: '%s'", key);
	return false;
}

static bool terminal_has_color(void)
{
	const char *claim = getenv("COLORTERM"), *type = getenv("TERM");

	return (claim && *claim) ||
	       (type &&
		!fnmatch("@(*color*|*direct*|xterm*|screen*|tmux*|rxvt*|con[0-9]*x[0-9]*|"
			 "Eterm|ansi|cons25|console|cygwin|dtterm|gnome|hurd|jfbterm|konsole|"
			 "kterm|linux|linux-c|mlterm|putty|st|terminator|vt100)",
			 type, FNM_EXTMATCH));
}

bool color_init(void)
{
	static char *rules;
	const char *text = getenv("LS_COLORS");

	if (!text || !*text)
		return terminal_has_color();
	rules = must(strdup(text));
	suffixes = must(calloc(strlen(text) / 2 + 1, sizeof(*suffixes)));
	for (char *at = rules; *(at += strspn(at, ":"));) {
		if (!parse_rule(&at)) {
			sets_tool_warn("unparsable value for LS_COLORS environment variable");
			return false;
		}
	}
	links_as_targets = !strcmp(kinds[LINK].code, "target");
	return true;
}

bool color_needs_targets(void)
{
	return options.color && (has_color(ORPHAN) || (has_color(EXECUTABLE) && links_as_targets) ||
				 (has_color(MISSING) && options.format == FORMAT_LONG));
}

bool color_needs_capabilities(void)
{
	return options.color && has_color(CAPABLE);
}

bool color_needs_info(uint32_t type)
{
	if (!options.color)
		return false;
	if (S_ISDIR(type))
		return has_color(STICKY) || has_color(WRITABLE) || has_color(STICKY_WRITABLE);
	if (S_ISREG(type))
		return has_color(EXECUTABLE) || has_color(SETUID) || has_color(SETGID) ||
		       has_color(CAPABLE);
	return S_ISLNK(type) && (links_as_targets || color_needs_targets());
}

static enum kind kind_of(const struct entry *entry, uint32_t mode)
{
	/* The first that holds, and has a colour, wins. */
	const struct {
		uint32_t type;
		bool holds;
		enum kind kind;
	} special[] = {
		{S_IFREG, mode & S_ISUID, SETUID},
		{S_IFREG, mode & S_ISGID, SETGID},
		{S_IFREG, entry->capable, CAPABLE},
		{S_IFREG, mode & 0111, EXECUTABLE},
		{S_IFREG, entry->info.nlink > 1, LINKED},
		{S_IFDIR, mode & S_ISVTX && mode & S_IWOTH, STICKY_WRITABLE},
		{S_IFDIR, mode & S_IWOTH, WRITABLE},
		{S_IFDIR, mode & S_ISVTX, STICKY},
	};
	static const enum kind ordinary[16] = {
		[S_IFREG >> 12] = REGULAR,  [S_IFDIR >> 12] = DIRECTORY, [S_IFLNK >> 12] = LINK,
		[S_IFIFO >> 12] = FIFO,	    [S_IFSOCK >> 12] = SOCKET,	 [S_IFBLK >> 12] = BLOCK,
		[S_IFCHR >> 12] = CHARACTER};

	for (size_t i = 0; i < SETS_COUNT(special); i++)
		if (special[i].type == (mode & S_IFMT) && special[i].holds &&
		    has_color(special[i].kind))
			return special[i].kind;
	return ordinary[mode >> 12 & 15] ? ordinary[mode >> 12 & 15] : ORPHAN;
}

static const char *code_of(const struct entry *entry, bool target)
{
	const char *name = target ? entry->target : entry->name;
	bool leads = entry->target_mode;
	enum kind kind = kind_of(entry, target || (links_as_targets && leads) ? entry->target_mode
									      : entry->info.mode);

	if (target && !leads && has_color(MISSING))
		kind = MISSING;
	if (kind == LINK && !leads && (links_as_targets || has_color(ORPHAN)))
		kind = ORPHAN;
	size_t length = strlen(name);
	for (size_t i = suffix_count; kind == REGULAR && i--;)
		if (suffixes[i].length <= length &&
		    !strcasecmp(name + length - suffixes[i].length, suffixes[i].text))
			return suffixes[i].code;
	return kinds[kind].code;
}

static void add_code(struct sets_buf *out, const char *code)
{
	sets_buf_puts(out, kinds[LEFT].code);
	sets_buf_puts(out, code);
	sets_buf_puts(out, kinds[RIGHT].code);
}

static struct sets_buf *colored(struct text *text)
{
	if (!text->colored)
		text->first_color = text->bytes.length;
	text->colored = true;
	return &text->bytes;
}

void color_start_entry(struct text *text)
{
	if (options.color && has_color(NORMAL))
		add_code(colored(text), kinds[NORMAL].code);
}

bool color_start_name(struct text *text, const struct entry *entry, bool target)
{
	if (!options.color)
		return false;
	const char *code = code_of(entry, target);
	if (code && has_color(NORMAL))
		add_code(colored(text), "");
	if (code)
		add_code(colored(text), code);
	return code || has_color(NORMAL);
}

void color_prologue(struct sets_buf *out)
{
	if (kinds[END].code)
		sets_buf_puts(out, kinds[END].code);
	else
		add_code(out, kinds[RESET].code);
}

void color_end_name(struct text *text, bool wrapped)
{
	color_prologue(&text->bytes);
	/* Otherwise a terminal that scrolls fills the rest of the line with the background. */
	if (wrapped)
		sets_buf_puts(&text->bytes, kinds[CLEAR].code);
}

void color_epilogue(struct sets_buf *out)
{
	if (strcmp(kinds[LEFT].code, "\033[") || strcmp(kinds[RIGHT].code, "m"))
		add_code(out, "");
}
