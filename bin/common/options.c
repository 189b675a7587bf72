/* The set options: one table for getopt, for --help and for their meaning. */
#include "config.h"

#include "common/parts.h"

#include "base/call.h"
#include "base/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define JOBS_MAX 1024
#define TICKETS_MAX 1000000
#define OWN_OPTIONS_MAX 128

struct sets_tool sets_tool;
struct sets_given sets_given = {.time = {INT64_MIN, INT64_MAX}, .size = {INT64_MIN, INT64_MAX}};

struct set_option {
	const char *name, *value, *help;
	bool *flag;		  /* which it sets, if it takes no value */
	struct sets_texts *texts; /* to which it adds its value */
	/* Otherwise, what reads its value; and what the value should have been if that fails. */
	int (*take)(const char *value);
	const char *expected;
	bool selects;
};

void sets_texts_add(struct sets_texts *texts, const char *text)
{
	/* The room doubles at each power of two. */
	if (!(texts->count & (texts->count - 1)))
		texts->at = reallocarray(texts->at, 2 * texts->count + 1, sizeof(*texts->at));
	if (!texts->at)
		sets_tool_die("memory exhausted");
	texts->at[texts->count++] = text;
}

static int take_jobs(const char *value)
{
	int64_t jobs;

	if (sets_parse_number(value, 1, JOBS_MAX, &jobs))
		return -1;
	sets_tool.jobs = (unsigned)jobs;
	return 0;
}

static int take_tickets(const char *value)
{
	return sets_parse_number(value, 1, TICKETS_MAX, &sets_given.tickets);
}

static int take_max_time(const char *value)
{
	return sets_parse_duration(value, &sets_given.max_time) || sets_given.max_time <= 0 ? -1
											    : 0;
}

static int take_shard(const char *value)
{
	char *index = strndup(value, strcspn(value, "/"));
	const char *slash = strchr(value, '/');
	int64_t shard, shards;
	bool bad = !index || !slash || sets_parse_number(index, 0, INT64_MAX, &shard) ||
		   sets_parse_number(slash + 1, 1, INT32_MAX, &shards);

	free(index);
	if (bad)
		return -1;
	sets_tool.shard = (unsigned)(shard % shards);
	sets_tool.shards = (unsigned)shards;
	return 0;
}

static int take_queue(const char *value)
{
	sets_tool.queue = value;
	return 0;
}

static int take_lease(const char *value)
{
	return sets_parse_duration(value, &sets_given.lease) || sets_given.lease <= 0 ? -1 : 0;
}

static bool parse_clock(const char **at, struct tm *tm, int64_t *fraction)
{
	*at = strptime(*at, "%H:%M", tm);
	if (*at && **at == ':')
		*at = strptime(*at, ":%S", tm);
	if (*at && (**at == '.' || **at == ','))
		for (int64_t unit = SETS_SECOND / 10; *++*at >= '0' && **at <= '9'; unit /= 10)
			*fraction += (**at - '0') * unit;
	return *at;
}

/* A duration ago, or ISO 8601, in local time unless it gives a zone. */
static int parse_time(const char *text, int64_t *time)
{
	struct tm tm = {.tm_isdst = -1};
	int64_t fraction = 0;
	const char *at = strptime(text, "%Y-%m-%d", &tm);

	if (!at) {
		if (sets_parse_duration(text, time))
			return -1;
		*time = sets_wall() - *time;
		return 0;
	}
	if (*at && strchr("Tt ", *at) && (at++, !parse_clock(&at, &tm, &fraction)))
		return -1;
	bool zoned = *at;
	if (zoned && (!(at = strptime(strcmp(at, "z") ? at : "Z", "%z", &tm)) || *at))
		return -1;

	int day = tm.tm_mday;
	int64_t offset = zoned ? tm.tm_gmtoff : 0;
	int64_t seconds = (zoned ? timegm(&tm) : mktime(&tm)) - offset;
	return tm.tm_mday != day || __builtin_mul_overflow(seconds, SETS_SECOND, time) ||
			       __builtin_add_overflow(*time, fraction, time)
		       ? -1
		       : 0;
}

static int take_newer(const char *value)
{
	return parse_time(value, &sets_given.time.above);
}

static int take_older(const char *value)
{
	return parse_time(value, &sets_given.time.below);
}

static int take_larger(const char *value)
{
	return sets_parse_size(value, &sets_given.size.above);
}

static int take_smaller(const char *value)
{
	return sets_parse_size(value, &sets_given.size.below);
}

static int take_prefer(const char *value)
{
	static const char *const names[] = {[SETS_PREFER_NEWEST] = "newest",
					    [SETS_PREFER_SMALLEST] = "smallest",
					    [SETS_PREFER_LARGEST] = "largest"};

	for (size_t i = SETS_PREFER_NEWEST; i < SETS_COUNT(names); i++) {
		if (!strcasecmp(value, names[i])) {
			sets_given.preference = i;
			return 0;
		}
	}
	return -1;
}

#define A_TIME "a duration ago, such as 2h or 7d, or a date, such as 2026-01-31T09:00"
#define A_SIZE "a size, such as 512, 10K or 2G"

/* The first is also -j. */
static const struct set_option options[] = {
	{"jobs", "N", "work on N files at once, on each host", .take = take_jobs,
	 .expected = "a number from 1 to 1024"},
	{"ordered", NULL, "use the classic order, not the order of arrival",
	 .flag = &sets_tool.ordered},
	{"max-time", "SECONDS", "give up on what is not done by then", .take = take_max_time,
	 .expected = "a duration, such as 30, 500ms or 5m"},
	{"tickets", "N", "claim this share of a busy link (default 100)", .take = take_tickets,
	 .expected = "a number from 1 to 1000000"},
	{"stats", NULL, "report members, bytes, cache hits and time waited",
	 .flag = &sets_given.stats},
	{"allow-exec", NULL, "let exec:(...) run its program", .flag = &sets_given.allow_exec},
	{"from", "FILE", "take names from FILE, one a line (- for standard input)",
	 .texts = &sets_given.from},
	{"null-names", NULL, "the names of --from end with a NUL byte",
	 .flag = &sets_given.null_names},
	{"within", "SPEC", "only members that SPEC has too", .texts = &sets_given.within,
	 .selects = true},
	{"without", "SPEC", "only members that SPEC has not", .texts = &sets_given.without,
	 .selects = true},
	{"newer", "TIME", "only members changed after TIME (2h, 2026-01-31)", .take = take_newer,
	 .expected = A_TIME, .selects = true},
	{"older", "TIME", "only members changed before TIME", .take = take_older,
	 .expected = A_TIME, .selects = true},
	{"larger", "SIZE", "only members larger than SIZE (512, 10K, 2G)", .take = take_larger,
	 .expected = A_SIZE, .selects = true},
	{"smaller", "SIZE", "only members smaller than SIZE", .take = take_smaller,
	 .expected = A_SIZE, .selects = true},
	{"prefer", "WHICH", "take the newest, smallest or largest first", .take = take_prefer,
	 .expected = "newest, smallest or largest"},
	{"shard", "I/N", "only the Ith of N disjoint parts (I from 0 or from 1)",
	 .take = take_shard, .expected = "a part and the number of parts, such as 3/8"},
	{"queue", "NAME", "share the work with others, through $SETS_REDIS", .take = take_queue},
	{"lease", "SECONDS", "how long a dead worker keeps its members (default 10)",
	 .take = take_lease, .expected = "a duration, such as 30, 500ms or 5m"},
};

void sets_tool_init(const char *argv0, const char *classic, int trouble)
{
	static char own[8];
	const char *slash = strrchr(argv0, '/');

	snprintf(own, sizeof(own), "s%s", classic);
	sets_tool.plain = sets_tool.ordered = !strcmp(slash ? slash + 1 : argv0, classic);
	sets_tool.name = sets_tool.plain ? classic : own;
	sets_tool.trouble = trouble;
	sets_given.lists = !strcmp(classic, "ls");
}

const char *sets_tool_short_options(const char *own)
{
	static char all[2 * OWN_OPTIONS_MAX];

	snprintf(all, sizeof(all), "%s%s", own, sets_tool.plain ? "" : "j:");
	return all;
}

const struct option *sets_tool_long_options(const struct option *own)
{
	static struct option all[OWN_OPTIONS_MAX + SETS_COUNT(options) + 1];
	size_t count = 0;

	if (sets_tool.plain)
		return own;
	for (; count < OWN_OPTIONS_MAX && own[count].name; count++)
		all[count] = own[count];
	for (size_t i = 0; i < SETS_COUNT(options); i++)
		all[count++] = (struct option){options[i].name,
					       options[i].value ? required_argument : no_argument,
					       NULL, SETS_TOOL_OPTIONS + (int)i};
	return all;
}

bool sets_tool_option(int code, const char *value)
{
	size_t index = code == 'j' ? 0 : (size_t)code - SETS_TOOL_OPTIONS;

	if (index >= SETS_COUNT(options))
		return false;

	const struct set_option *option = &options[index];
	if (option->flag)
		*option->flag = true;
	else if (option->texts)
		sets_texts_add(option->texts, value);
	else if (option->take(value))
		sets_tool_die("invalid argument '%s' for --%s: give %s", value, option->name,
			      option->expected);
	sets_tool.selects |= option->selects;
	sets_tool.from = sets_given.from.count;
	return true;
}

void sets_tool_help(void)
{
	if (sets_tool.plain)
		return;
	puts("\nSets (an operand may be a URL or a quoted wildcard; see sets(7)):");
	for (size_t i = 0; i < SETS_COUNT(options); i++) {
		const struct set_option *option = &options[i];
		char form[32];

		snprintf(form, sizeof(form), "%s%s%s", option->name, option->value ? "=" : "",
			 option->value ? option->value : "");
		printf("  %s --%-19s %s\n", i ? "   " : "-j,", form, option->help);
	}
}

void sets_tool_version(void)
{
	printf("%s (%s) %s\n", sets_tool.name, PACKAGE_NAME, PACKAGE_VERSION);
}
