/*
 * Directories. The main thread prints them in order, while helpers list and render those that come
 * next, so that a distant tree costs a round trip a level rather than one a directory.
 */
#include "config.h"

#include "sls/sls.h"

#include "base/task.h"
#include "common/quote.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* How far the helpers may run ahead of the output. */
#define AHEAD_BYTES (16 << 20)
#define AHEAD_DIRECTORIES 256
#define REMOTE_HELPERS 32
#define HELPERS_MAX 256

struct directory {
	struct sets_member *member;
	struct directory *parent, *first_child, *sibling;

	uint64_t dev, ino;
	bool local;

	TAILQ_ENTRY(directory) queued;
	enum {
		WAITING,
		TAKEN,
		DONE
	} state;

	struct text heading, body; /* the heading is empty if it is not to be shown */
	struct entries entries;
	bool streams;	      /* each entry is printed as it comes */
	size_t seen, dots[2]; /* how many entries have come, and where . and .. go among them */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, directory) queue = TAILQ_HEAD_INITIALIZER(queue);
static size_t waiting, ahead_bytes, ahead_directories;
static pthread_t helpers[HELPERS_MAX];
static unsigned helper_count, idle, processors;
static bool finished, with_headings;

static const char *const dot_names[] = {".", ".."};

static void print_heading(struct directory *directory)
{
	static bool printed;

	if (!directory->heading.bytes.length)
		return;
	struct text gap = {0};
	sets_buf_add(&gap.bytes, "\n", printed);
	output(&gap);
	output(&directory->heading);
	printed = true;
}

static void drop_others(struct entries *entries)
{
	size_t kept = 0;

	for (size_t i = 0; i < entries->count; i++) {
		if (entries->at[i]->elsewhere)
			entry_free(entries->at[i]);
		else
			entries->at[kept++] = entries->at[i];
	}
	entries->count = kept;
}

static void render_entries(struct directory *directory)
{
	struct layout layout = {0};

	for (size_t i = 0; i < directory->entries.count; i++)
		layout_widen(&layout, directory->entries.at[i]);
	render(&directory->body, &layout, &directory->entries);
	entries_free(&directory->entries);
}

/* Returns the entry, unless it has been printed already. */
static struct entry *add(struct directory *directory, struct sets_member *member, const char *name)
{
	const char *shown = options.format == FORMAT_JSON ? sets_name(member) : name;
	struct entry *entry =
		entry_new(member, shown, sets_name(directory->member), &directory->body);

	entry->elsewhere = !sets_tool_owns(member);
	entries_add(&directory->entries, entry);
	if (!directory->streams)
		return entry;
	print_heading(directory);
	drop_others(&directory->entries);
	render_entries(directory);
	output(&directory->body);
	return NULL;
}

static void add_dots(struct directory *directory)
{
	if (options.hidden != HIDDEN_ALL || options.format == FORMAT_JSON)
		return;
	for (size_t i = 0; i < 2; i++) {
		if (directory->dots[i] != directory->seen)
			continue;
		/* Above a store's root there is nothing to ask about. */
		struct sets_member *dot =
			directory->local ? must(sets_child(directory->member, dot_names[i])) : NULL;
		add(directory, dot ? dot : directory->member, dot_names[i]);
		sets_release(dot);
		directory->seen++;
		i = -1;
	}
}

/* Unsorted, . and .. come where the file system has them, which sets_list() does not tell. */
static void find_dots(struct directory *directory)
{
	directory->dots[1] = 1;
	if (options.hidden != HIDDEN_ALL || options.sort != SORT_NONE || !directory->local)
		return;
	DIR *stream = opendir(sets_name(directory->member));
	if (!stream)
		return;
	const struct dirent *entry;
	for (size_t position = 0; (entry = readdir(stream)); position++)
		for (size_t i = 0; i < 2; i++)
			if (!strcmp(entry->d_name, dot_names[i]))
				directory->dots[i] = position;
	closedir(stream);
}

static int take_entry(struct sets_member *member, void *arg)
{
	struct directory *directory = arg;
	const char *name = sets_base_name(member);

	add_dots(directory);
	directory->seen++;
	if (*name == '.' && !options.hidden)
		return 0;
	if (!sets_tool_owns(member) &&
	    !(options.recursive && S_ISDIR(sets_type(member, options.links == LINKS_ALL))))
		return 0;
	if (sets_tool.selects && !S_ISDIR(sets_type(member, options.links == LINKS_ALL)) &&
	    !sets_tool_selects(member))
		return 0;
	struct entry *entry = add(directory, member, name);
	if (entry && options.recursive && S_ISDIR(entry->info.mode))
		entry->member = must(sets_keep(member));
	return 0;
}

/* Directories for those of the entries that have members, in order. */
static struct directory *directories_of(const struct entries *entries, struct directory *parent)
{
	struct directory *first = NULL;

	for (size_t i = entries->count; i--;) {
		const struct entry *entry = entries->at[i];
		if (!entry->member)
			continue;
		struct directory *directory = must(malloc(sizeof(*directory)));
		*directory =
			(struct directory){.member = entry->member,
					   .parent = parent,
					   .sibling = first,

					   .local = sets_traits(entry->member) & SETS_IS_LOCAL};
		first = directory;
	}
	return first;
}

static bool is_own_ancestor(struct directory *directory)
{
	const struct sets_info *info = options.recursive && options.links == LINKS_ALL
					       ? sets_info(directory->member, true)
					       : NULL;
	if (!info || !info->ino)
		return false;
	directory->dev = info->dev;
	directory->ino = info->ino;
	for (const struct directory *above = directory->parent; above; above = above->parent)
		if (above->dev == info->dev && above->ino == info->ino)
			return true;
	return false;
}

static void load(struct directory *directory)
{
	struct sets_member *member = directory->member;
	struct text *body = &directory->body;
	const char *name = sets_name(member);

	if (is_own_ancestor(directory)) {
		if (sets_needs_quotes(name, ":"))
			sets_quote(&body->messages, name);
		else
			sets_buf_puts(&body->messages, name);
		sets_buf_printf(&body->messages, ": not listing already-listed directory%c", '\0');
		body->status = 2;
		return;
	}
	if (with_headings)
		render_heading(&directory->heading, name);
	find_dots(directory);
	if (sets_list(member, take_entry, directory)) {
		text_fail(body, failure_status(member),
			  directory->seen ? "reading directory" : "cannot open directory", name,
			  sets_cause(member));
		if (!directory->seen) {
			sets_buf_free(&directory->heading.bytes);
			return;
		}
	}
	add_dots(directory);
	entries_sort(&directory->entries);
	directory->first_child = directories_of(&directory->entries, directory);
	drop_others(&directory->entries);
	if (options.format == FORMAT_LONG)
		render_total(body, &directory->entries);
	render_entries(directory);
}

static void *help(void *unused);

static bool room_ahead(void)
{
	return ahead_bytes < AHEAD_BYTES && ahead_directories < AHEAD_DIRECTORIES;
}

/* These come next in the output, so they go to the front. The caller holds the lock. */
static void enqueue(struct directory *first)
{
	bool local = true;

	for (struct directory *at = first, *before = NULL; at; before = at, at = at->sibling) {
		if (before)
			TAILQ_INSERT_AFTER(&queue, before, at, queued);
		else
			TAILQ_INSERT_HEAD(&queue, at, queued);
		local &= at->local;
		waiting++;
	}
	if (waiting < 2 && !helper_count)
		return;
	if (!processors)
		processors = sets_processors();
	unsigned wanted = (sets_tool.jobs ? sets_tool.jobs
			   : local	  ? processors
					  : REMOTE_HELPERS) -
			  1;
	while (helper_count < wanted && helper_count < HELPERS_MAX && idle < waiting &&
	       !sets_thread_start(&helpers[helper_count], help, NULL)) {
		helper_count++;
		idle++;
	}
	if (first)
		pthread_cond_broadcast(&work);
}

/* The caller holds the lock, which is let go meanwhile. */
static void process(struct directory *directory)
{
	TAILQ_REMOVE(&queue, directory, queued);
	waiting--;
	directory->state = TAKEN;
	pthread_mutex_unlock(&lock);
	load(directory);
	sets_release(directory->member);
	pthread_mutex_lock(&lock);
	directory->state = DONE;
	ahead_bytes += directory->body.bytes.length;
	ahead_directories++;
	enqueue(directory->first_child);
	pthread_cond_signal(&done);
}

static void *help(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!finished) {
		if (!waiting || !room_ahead()) {
			pthread_cond_wait(&work, &lock);
			continue;
		}
		idle--;
		process(TAILQ_FIRST(&queue));
		idle++;
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

static bool may_stream(void)
{
	bool unsorted = options.stream || options.sort == SORT_NONE;

	return unsorted && !options.recursive &&
	       (options.format == FORMAT_LINES || options.format == FORMAT_JSON);
}

static void print(struct directory *directory)
{
	if (!directory->local)
		output_flush();
	pthread_mutex_lock(&lock);
	while (directory->state != DONE) {
		if (directory->state == WAITING) {
			directory->streams = may_stream();
			process(directory);
		} else if (waiting && room_ahead() && TAILQ_FIRST(&queue)->local) {
			process(TAILQ_FIRST(&queue));
		} else {
			pthread_cond_wait(&done, &lock);
		}
	}
	bool was_full = !room_ahead();
	ahead_bytes -= directory->body.bytes.length;
	ahead_directories--;
	if (was_full)
		pthread_cond_broadcast(&work);
	pthread_mutex_unlock(&lock);

	print_heading(directory);
	output(&directory->body);
}

void walk(const struct entries *directories, bool headings)
{
	struct directory *at = directories_of(directories, NULL);

	with_headings = headings && options.format != FORMAT_JSON;
	pthread_mutex_lock(&lock);
	enqueue(at);
	pthread_mutex_unlock(&lock);

	while (at) {
		print(at);
		struct directory *next = at->first_child;
		while (at && !next) {
			struct directory *parent = at->parent;
			next = at->sibling;
			free(at);
			at = parent;
		}
		at = next;
	}

	pthread_mutex_lock(&lock);
	finished = true;
	pthread_cond_broadcast(&work);
	pthread_mutex_unlock(&lock);
	for (unsigned i = 0; i < helper_count; i++)
		pthread_join(helpers[i], NULL);
	helper_count = idle = 0;
	finished = false;
}
