/* The operands: files first, then directories, as ls has them. */
#include "config.h"

#include "sls/sls.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* When streaming, files are aligned with those that came with them, up to this many. */
#define BATCH 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entries files;
static struct layout layout;

/* The caller holds the lock. */
static void print_files(void)
{
	struct text text = {0};

	if (!options.stream)
		entries_sort(&files);
	render(&text, &layout, &files);
	output(&text);
	entries_free(&files);
}

static void tick(void)
{
	pthread_mutex_lock(&lock);
	print_files();
	pthread_mutex_unlock(&lock);
}

/* Takes the member. Returns whether it is listed as a file. */
static bool take_operand(struct sets_member *member, struct entries *directories)
{
	struct text text = {0};
	struct entry *entry = entry_new(member, sets_name(member), NULL, &text);
	bool is_file = entry && (options.directory || !S_ISDIR(entry->info.mode));

	if (text.status)
		output(&text);
	if (is_file && !sets_tool_owns(member)) {
		entry_free(entry);
		sets_release(member);
		return false;
	}

	pthread_mutex_lock(&lock);
	/* To ls, even an operand that has failed is a reason to indent the others. */
	layout_note_name(&layout, sets_name(member));
	if (entry) {
		layout_widen(&layout, entry);
		entry->member = is_file ? NULL : member;
		entries_add(is_file ? &files : directories, entry);
	}
	if (!entry || is_file)
		sets_release(member);
	if (options.stream && files.count == BATCH)
		print_files();
	pthread_mutex_unlock(&lock);
	return is_file;
}

/* A queue is told of a member once it is printed, with all that it holds. */
static void list_drawn(struct sets_set *set)
{
	for (struct sets_member *member; (member = sets_digest(set)); sets_release(member)) {
		struct entries directories = {0};
		unsigned before = output_failures();

		take_operand(sets_keep(member), &directories);
		tick();
		walk(&directories, true);
		entries_free(&directories);
		output_flush();
		sets_set_outcome(member, output_failures() > before ? SETS_OUTCOME_FAILED
								    : SETS_OUTCOME_DONE);
	}
}

int main(int argc, char **argv)
{
	static char *const here[] = {"."};

	setlocale(LC_ALL, "");
	tzset();
	sets_tool_init(argv[0], "ls", 2);
	sets_tool_obey_watches(argv);
	argv[0] = (char *)sets_tool.name;
	int first = parse_options(argc, argv);

	const struct sets_request request = {
		.flags = options.details ? SETS_DETAILS : SETS_TYPES_ONLY,
		.order = options.sort == SORT_NONE ? SETS_ORDER_SPECS : SETS_ORDER_ANY,
		.descends = !options.directory};
	struct sets_set *set = first < argc || sets_tool.from
				       ? sets_tool_open(argv + first, argc - first, &request)
				       : sets_tool_open(here, 1, &request);
	if (sets_tool.queue) {
		list_drawn(set);
		return sets_tool_close(set, output_finish());
	}
	/* One file keeps nobody waiting, and the thread would cost more than listing it. */
	bool lone = argc - first == 1 && !sets_tool.from && !strpbrk(argv[first], "*?[{(");
	if (options.stream && !lone)
		output_pace(tick);

	struct entries directories = {0};
	size_t operands = 0;
	bool any_file = false;
	for (struct sets_member *member; (member = sets_digest(set)); operands++)
		any_file |= take_operand(member, &directories);
	tick();

	struct text gap = {0};
	if (any_file && directories.count && options.format != FORMAT_JSON)
		sets_buf_puts(&gap.bytes, "\n");
	output(&gap);
	if (options.stream && lone && directories.count)
		output_pace(tick);
	entries_sort(&directories);
	walk(&directories, operands > 1 || options.recursive);
	entries_free(&directories);
	return sets_tool_close(set, output_finish());
}
