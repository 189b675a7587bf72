/* sets top: each host and its jobs, live. */
#include "config.h"

#include "sets/commands.h"

#include "base/value.h"
#include "sets/links.h"

#include <getopt.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
	"Usage: sets top [OPTION...]\n"
	"Show each host and its jobs: until interrupted on a terminal, and otherwise once.\n\n"
	"  -d, --delay=DURATION  the time between updates (1)\n"
	"  -n, --count=N         stop after N updates\n";

static void print_job(int64_t job)
{
	char path[64], name[32] = "(ended)";

	snprintf(path, sizeof(path), "/proc/%" PRId64 "/comm", job);
	FILE *file = fopen(path, "re");
	if (file && fgets(name, sizeof(name), file))
		name[strcspn(name, "\n")] = '\0';
	if (file)
		fclose(file);
	printf("  %" PRId64 " ", job);
	sets_command_put(name, stdout);
}

static void print_row(const struct sets_link_row *row, const struct sets_link_row *before,
		      int64_t time)
{
	const struct sets_usage *now = &row->usage;
	char window[SETS_SIZE_TEXT], rate[SETS_SIZE_TEXT], fetched[SETS_SIZE_TEXT],
		wasted[SETS_SIZE_TEXT];
	double gained = (double)(now->tally.fetched - (before ? before->usage.tally.fetched : 0));

	/* A job's window is the part of the host's that it has under way. */
	printf("%10s %4" PRId64 "/%-4" PRId64 " %6.1f ms %10s/s %10s ",
	       sets_size_text(now->job ? now->due : row->link.bytes, window), now->active,
	       row->link.requests, (double)row->link.latency / SETS_MS,
	       sets_size_text(gained > 0 ? (int64_t)(gained * SETS_SECOND / (double)time) : 0,
			      rate),
	       sets_size_text(now->tally.fetched, fetched));
	if (now->tally.reads)
		printf("%3" PRId64 "%%", 100 * now->tally.hits / now->tally.reads);
	else
		printf("%4s", "-");
	printf(" %10s ", sets_size_text(now->tally.wasted, wasted));
	if (now->job) {
		print_job(now->job);
		printf(", %" PRId64 " tickets", now->tickets);
	} else {
		sets_command_put(row->host, stdout);
	}
	putchar('\n');
}

static void print_table(const struct sets_link_table *table, const struct sets_link_table *before)
{
	printf("%10s %9s %9s %12s %10s %4s %10s %s\n", "WINDOW", "REQUESTS", "LATENCY",
	       "THROUGHPUT", "FETCHED", "HITS", "WASTED", "HOST AND JOBS");
	for (const struct sets_link_row *row = table->rows; row < table->rows + table->count; row++)
		print_row(
			row,
			sets_link_table_find(before, row->host, row->usage.job, row->usage.tickets),
			table->when - before->when);
}

int sets_command_top(int argc, char **argv)
{
	static const struct option options[] = {{"delay", required_argument, NULL, 'd'},
						{"count", required_argument, NULL, 'n'},
						{"help", no_argument, NULL, 'h'},
						{0}};
	bool terminal = isatty(STDOUT_FILENO);
	int64_t delay = SETS_SECOND, count = terminal ? INT64_MAX : 1;
	struct sets_link_table tables[2] = {0};
	struct sets_call call;

	for (int code; (code = getopt_long(argc, argv, "d:n:", options, NULL)) != -1;) {
		if (code == 'h')
			return fputs(usage, stdout) < 0;
		if (code == 'd' ? sets_parse_duration(optarg, &delay) || delay < 10 * SETS_MS
				: code != 'n' || sets_parse_number(optarg, 1, INT64_MAX, &count))
			return sets_command_misused("bad option or value");
	}
	if (optind < argc)
		return sets_command_misused("unexpected '%s'", argv[optind]);
	sets_call_init(&call);
	int result = sets_link_table_read(&call, &tables[0]);
	for (int64_t i = 0; i < count && !result && !fflush(stdout); i++) {
		sets_call_sleep(&call, delay);
		result = sets_link_table_read(&call, &tables[(i + 1) % 2]);
		fputs(terminal ? "\033[H\033[2J" : i ? "\n" : "", stdout);
		print_table(&tables[(i + 1) % 2], &tables[i % 2]);
	}
	sets_buf_free(&tables[0].memory);
	sets_buf_free(&tables[1].memory);
	return result ? sets_command_fail(NULL, &call) : 0;
}
