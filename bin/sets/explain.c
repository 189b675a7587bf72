/* sets explain: how long reading a set would take, with sets and one file at a time. */
#include "config.h"

#include "sets/commands.h"

#include "base/map.h"
#include "base/task.h"
#include "base/value.h"
#include "common/tool.h"
#include "name/name.h"
#include "sets/links.h"
#include "wire/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define STAT_WIDTH 256
/* A link is measured with this much of its biggest file, unless that takes longer than this. */
#define SAMPLE_BYTES (24 << 20)
#define SAMPLE_TIME (3 * SETS_SECOND / 2)
#define SAMPLE_LEAST (128 << 10)

struct file {
	char *name;
	struct sets_stat stat;
};

struct host {
	int64_t files, cached, unsized, bytes, big;
	struct file *biggest;
	struct sets_map dirs;
	double rate;
	char name[];
};

struct survey {
	struct sets_store *session;
	struct sets_buf files;
	struct sets_map hosts;
	int64_t local;
	double listing;
	atomic_int status;
};

static void *checked(void *memory)
{
	if (!memory)
		sets_tool_die("out of memory");
	return memory;
}

static double seconds(int64_t time)
{
	return (double)time / SETS_SECOND;
}

static void list(struct survey *survey, char *const *specs, size_t count)
{
	int64_t began = sets_now();
	struct sets_set *set = sets_tool_open(
		specs, count, &(struct sets_request){.flags = SETS_RECURSE | SETS_TYPES_ONLY});

	for (struct sets_member *member; (member = sets_digest(set)); sets_release(member)) {
		struct sets_name name;

		if (sets_errno(member)) {
			sets_tool_report(member);
			survey->status = 1;
		} else if (sets_name_parse(sets_name(member), &name) || !name.host.at) {
			survey->local++;
		} else {
			sets_buf_add(&survey->files,
				     &(struct file){.name = checked(strdup(sets_name(member)))},
				     sizeof(struct file));
		}
	}
	survey->listing = seconds(sets_now() - began);
	survey->status = sets_tool_close(set, survey->status);
	checked(survey->files.failed ? NULL : survey);
}

static int stat_file(struct sets_call *call, size_t index, void *arg)
{
	struct survey *survey = arg;
	struct file *file = (struct file *)survey->files.data + index;

	if (sets_store_stat(survey->session, call, file->name, SETS_STAT_FOLLOW, &file->stat)) {
		survey->status = sets_command_fail(file->name, call);
		sets_stat_init(&file->stat, S_IFREG);
	}
	return 0;
}

static void count_file(struct survey *survey, struct file *file)
{
	struct sets_name name;

	sets_name_parse(file->name, &name);
	char *key = checked(
		sets_format("%s://%.*s", name.scheme->name, (int)name.host.length, name.host.at));
	struct host *host = sets_map_get(&survey->hosts, key);
	if (!host) {
		host = checked(calloc(1, sizeof(*host) + strlen(key) + 1));
		memcpy(host->name, key, strlen(key));
		checked(sets_map_put(&survey->hosts, host->name, host) ? NULL : host);
	}
	free(key);

	char *dir = checked(strndup(file->name, (size_t)(strrchr(file->name, '/') - file->name)));
	if (sets_map_get(&host->dirs, dir) || sets_map_put(&host->dirs, dir, dir))
		free(dir);
	host->files++;
	host->cached += file->stat.cached;
	host->unsized += file->stat.size == SETS_NO_SIZE;
	if (file->stat.cached || file->stat.size == SETS_NO_SIZE)
		return;
	host->bytes += file->stat.size;
	host->big += file->stat.size > 2 * SAMPLE_LEAST;
	if (!host->biggest || file->stat.size > host->biggest->stat.size)
		host->biggest = file;
}

static int64_t fetched(struct sets_call *call, const char *host)
{
	struct sets_link_table table = {0};
	const struct sets_link_row *row = sets_link_table_read(call, &table)
						  ? NULL
						  : sets_link_table_find(&table, host, 0, 0);
	int64_t bytes = row ? row->usage.tally.fetched : 0;

	sets_buf_free(&table.memory);
	return bytes;
}

/* Ask for the start of the biggest file, and watch the daemon's count over the middle of that. */
static void measure(struct survey *survey, struct sets_call *call, struct host *host)
{
	int64_t size = MIN(host->biggest->stat.size, SAMPLE_BYTES),
		start = fetched(call, host->name);
	int64_t began = sets_now(), first_at = 0, first = 0, last_at = 0, last = 0;
	struct sets_file *file;

	if (sets_store_open(survey->session, call, host->biggest->name, 0, &file))
		return;
	sets_file_advise(file, call, 0, size);
	while (last < size &&
	       sets_now() - began < SAMPLE_TIME + (first_at ? first_at - began : 0)) {
		sets_call_sleep(call, 2 * SETS_MS);
		last = fetched(call, host->name) - start;
		last_at = sets_now();
		if (!first_at && last > SAMPLE_LEAST) {
			first = last;
			first_at = last_at;
		}
	}
	sets_file_close(file);
	if (first_at && last > first)
		host->rate = (double)(last - first) / seconds(last_at - first_at);
}

/* Add the host's time with sets, in which hosts overlap, and without, in which nothing does. */
static void predict(const struct host *host, const struct sets_link *link, double *with,
		    double *without)
{
	double latency = seconds(link->latency),
	       rate = host->rate > 0 ? host->rate : (double)link->rate;
	double sending = rate > 0 ? (double)host->bytes / rate : 0;
	int64_t rounds = howmany(host->files, MAX(link->requests, 1));
	char bytes[SETS_SIZE_TEXT], speed[SETS_SIZE_TEXT];

	/* The link idles until the first reply, and again while a lone big file's rest is asked
	 * for. */
	double waiting = latency * (host->big && host->files < 4 ? 2 : 1);
	*with = MAX(*with,
		    MAX((double)rounds * latency + sending / (double)rounds, waiting + sending));
	*without += (double)(host->files + (int64_t)host->dirs.count + 1) * latency + sending;

	sets_command_put(host->name, stdout);
	printf(": %" PRId64 " files (%" PRId64 " cached, %" PRId64
	       " of unknown size), %s to fetch\n",
	       host->files, host->cached, host->unsized, sets_size_text(host->bytes, bytes));
	printf("  latency %.1f ms, %" PRId64 " requests at once, ", latency * 1000, link->requests);
	if (rate > 0)
		printf("bandwidth %s/s\n", sets_size_text((int64_t)rate, speed));
	else
		puts("bandwidth not measured: no file is big enough");
}

static void free_host(void *host)
{
	sets_map_free(&((struct host *)host)->dirs, free);
	free(host);
}

static int report(struct survey *survey, struct sets_call *call)
{
	struct sets_link_table table = {0};
	double with = 0, without = 0;
	size_t cursor = 0;
	struct host *host;

	while ((host = sets_map_next(&survey->hosts, &cursor)))
		if (host->biggest && host->biggest->stat.size > SAMPLE_LEAST)
			measure(survey, call, host);
	if (sets_link_table_read(call, &table))
		return -1;
	for (cursor = 0; (host = sets_map_next(&survey->hosts, &cursor));) {
		const struct sets_link_row *row = sets_link_table_find(&table, host->name, 0, 0);

		if (row)
			predict(host, &row->link, &with, &without);
	}
	sets_buf_free(&table.memory);
	if (survey->local)
		printf("%" PRId64 " local files, which are not counted\n", survey->local);
	printf("with sets: %.2f s, of which %.2f s to list\n", survey->listing + with,
	       survey->listing);
	printf("one file at a time: %.2f s\n", MAX(without, survey->listing + with));
	return 0;
}

int sets_command_explain(int argc, char **argv)
{
	struct survey survey = {0};
	struct sets_call call;

	if (argc < 2)
		return sets_command_misused("a SPEC is needed");
	sets_tool_init("sets", "", 1);
	sets_call_init(&call);
	survey.session = checked(sets_session_new(&call));
	list(&survey, argv + 1, (size_t)argc - 1);

	struct file *files = (struct file *)survey.files.data;
	size_t count = survey.files.length / sizeof(*files);
	sets_task_each(&call, count, STAT_WIDTH, stat_file, &survey);
	for (size_t i = 0; i < count; i++)
		count_file(&survey, &files[i]);
	if (report(&survey, &call))
		survey.status = sets_command_fail(NULL, &call);
	for (size_t i = 0; i < count; i++)
		free(files[i].name);
	sets_buf_free(&survey.files);
	sets_map_free(&survey.hosts, free_host);
	sets_store_release(survey.session);
	return survey.status;
}
