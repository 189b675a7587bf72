#include "config.h"

#include "sgrep/search.h"

#include "base/task.h"
#include "sgrep/filter.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/recode.h"
#include "sgrep/split.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE (2 * CLASSIC_READ)
#define WAITING_THREADS 14

struct worker {
	struct searcher *searcher;
	struct block block;
	struct output output;
	struct report report;
	struct sets_member *member;
	int64_t stdin_start; /* where standard input stood, or -1 */
	struct worker *next;
};

static struct matcher *matcher;
static _Atomic(struct worker *) workers;
static _Thread_local struct worker *own_worker;
static atomic_bool any_selected, any_trouble;
static _Thread_local bool own_trouble; /* with the member in hand */
static atomic_flag splitting = ATOMIC_FLAG_INIT;

void sets_search_trouble(struct output *output, const char *name, const char *cause)
{
	any_trouble = own_trouble = true;
	if (!sets_grep.no_messages && (!output || sets_output_sync(output)))
		sets_tool_warn("%s: %s", name, cause);
}

bool sets_search_was_matched(struct sets_member *member)
{
	size_t index = sets_spec_index(member);

	if (index >= sets_grep.operand_count)
		return sets_tool.from;
	const char *spec = sets_grep.operands[index];

	return strpbrk(spec, PATTERN_SIGNS) && strcmp(spec, sets_name(member));
}

static bool shows_name(struct sets_member *member, bool inside)
{
	if (sets_grep.names != CHOICE_AUTO)
		return sets_grep.names == CHOICE_ALWAYS;
	return sets_grep.operand_count > 1 || sets_tool.from || inside ||
	       !(sets_traits(member) & SETS_IS_NAMED) || sets_search_was_matched(member);
}

/* What the kernel knows of a file that is read as it is; otherwise NULL. */
static const struct sets_info *regular_file(struct sets_member *leaf)
{
	unsigned traits = sets_traits(leaf);

	if (!(traits & (SETS_IS_LOCAL | SETS_IS_STDIN)) || (traits & SETS_IS_UNPACKED))
		return NULL;
	const struct sets_info *info = sets_info(leaf, true);

	return info && S_ISREG(info->mode) ? info : NULL;
}

/* Reading what we print would never end. */
static bool is_the_output(struct sets_member *leaf)
{
	const struct stat *out = &sets_destination.status;

	if (!S_ISREG(out->st_mode) || sets_grep.showing != SHOW_LINES || sets_grep.max_count <= 1)
		return false;
	const struct sets_info *info = regular_file(leaf);

	return info && info->dev == out->st_dev && info->ino == out->st_ino;
}

/* Enough digits for any line number or offset in the file. */
static int number_width(struct sets_member *leaf)
{
	const struct sets_info *info =
		sets_traits(leaf) & SETS_IS_UNPACKED ? NULL : sets_info(leaf, true);
	bool known = info && S_ISREG(info->mode) && info->size >= 0 && info->size < INT64_MAX;

	return snprintf(NULL, 0, "%" PRId64,
			known ? info->size + sets_grep.line_numbers : INT64_MAX);
}

/* A hole reads as NULs, so a file that has one is binary from its start. */
static void look_for_hole(struct block *block, struct sets_member *leaf,
			  const struct sets_info *info)
{
	if (!info || !sets_grep.match.eol || sets_grep.binary == BINARY_AS_TEXT ||
	    info->blocks * 512 >= info->size)
		return;
	int fd = sets_fd(leaf);
	off_t was = lseek(fd, 0, SEEK_CUR), hole = lseek(fd, (off_t)CLASSIC_READ, SEEK_HOLE);

	lseek(fd, was, SEEK_SET);
	if (hole >= 0 && hole < info->size)
		block->binary_at = 0;
}

static void hint_at_encoding(struct worker *worker, const char *bytes, size_t length)
{
	if (length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)) &&
	    !sets_tool.plain && !sets_grep.no_messages && !sets_grep.quiet &&
	    sets_output_sync(&worker->output))
		sets_tool_warn("%s: starts with a UTF-16 byte-order mark; try --encoding UTF-16",
			       worker->report.printer.name);
}

static void search_block(struct worker *worker)
{
	struct report *report = &worker->report;

	if (!worker->block.length && worker->block.binary_at == NOT_BINARY)
		return;
	if (!worker->block.binary_at)
		report->binary_at = 0;
	bool skipped = !report->binary_at && sets_grep.binary == BINARY_NEVER_MATCH;

	sets_block_search(&worker->block, worker->searcher,
			  skipped ? 0 : sets_report_wants(report));
	sets_report_block(report, &worker->block, worker->searcher);
	sets_block_advance(&worker->block);
}

/* Only one file at a time gets more threads. Returns whether this one did, and sets its result. */
static bool split(struct worker *worker, struct sets_member *leaf, const struct sets_info *info,
		  int *result)
{
	unsigned threads = sets_processors();

	if (sets_tool.jobs && sets_tool.jobs < threads)
		threads = sets_tool.jobs;
	if (threads < 2 || info->size < SPLIT_MIN || worker->stdin_start > 0 ||
	    atomic_flag_test_and_set(&splitting))
		return false;
	*result = sets_split(leaf, worker->block.offset, threads, matcher, &worker->report);
	atomic_flag_clear(&splitting);
	return true;
}

/* Whether a read may wait for another program, for any length of time. */
static bool is_stream(const struct worker *worker)
{
	unsigned traits = sets_traits(worker->member);

	if (traits & SETS_IS_STDIN)
		return worker->stdin_start < 0 || isatty(STDIN_FILENO);
	return (traits & SETS_IS_LOCAL) && !S_ISREG(sets_type(worker->member, true));
}

/* Returns NULL, or why the file could not be read to its end. */
static const char *read_and_search(struct worker *worker, struct sets_member *leaf,
				   struct recoder *recoder)
{
	struct block *block = &worker->block;
	struct report *report = &worker->report;
	bool remote = worker->output.remote, stream = is_stream(worker);
	int result = 0;

	sets_block_start(block, 0);
	for (size_t total = 0; !report->done && !sets_output_stopped();) {
		size_t wanted = recoder ? READ_SIZE : READ_SIZE - total % READ_SIZE;
		char *room = sets_block_room(block, wanted);
		ssize_t got = recoder ? sets_recoder_read(recoder, leaf, room, wanted)
				      : sets_read(leaf, room, wanted);

		if (got <= 0) {
			if (!got)
				sets_block_finish(block);
			if (total > CLASSIC_READ && total < READ_SIZE && !recoder)
				look_for_hole(block, leaf, regular_file(leaf));
			search_block(worker);
			return got ? sets_cause(leaf) : NULL;
		}
		if (!total && !recoder)
			hint_at_encoding(worker, room, (size_t)got);
		total += (size_t)got;
		sets_block_add(block, (size_t)got);
		/* Where nothing is to be waited for, blocks do not depend on how reads fall. */
		if ((size_t)got < wanted && !remote && !stream && !recoder)
			continue;
		const struct sets_info *info =
			total == READ_SIZE && !recoder ? regular_file(leaf) : NULL;

		look_for_hole(block, leaf, info);
		search_block(worker);
		if (report->done || (info && split(worker, leaf, info, &result)))
			break;
		/* Of several remote members, one that stalls must not be holding up the rest. */
		sets_output_pause(&worker->output,
				  stream || (remote && !shows_name(worker->member, false)));
	}
	return result ? sets_cause(leaf) : NULL;
}

/* Leave standard input after the last line that -m allowed, or else at its end. */
static void leave_stdin(struct worker *worker, struct sets_member *leaf)
{
	const struct report *report = &worker->report;

	if (report->selected == sets_grep.max_count) {
		if (worker->stdin_start >= 0 && leaf == worker->member && !sets_grep.encoding)
			lseek(STDIN_FILENO, worker->stdin_start + report->resume_at, SEEK_SET);
	} else if (worker->stdin_start >= 0) {
		if (leaf == worker->member)
			lseek(STDIN_FILENO, 0, SEEK_END);
	} else if (report->done) {
		sets_block_start(&worker->block, 0);
		while (sets_read(leaf, sets_block_room(&worker->block, READ_SIZE), READ_SIZE) > 0)
			continue;
	}
}

static void report_damage(struct worker *worker, const struct recoder *recoder)
{
	char cause[SETS_CAUSE_MAX];

	if (!recoder || sets_recoder_damage(recoder) < 0)
		return;
	snprintf(cause, sizeof(cause), "cannot convert from %s at byte %" PRId64,
		 sets_grep.encoding, sets_recoder_damage(recoder));
	sets_search_trouble(&worker->output, worker->report.printer.name, cause);
}

static void search_file(struct worker *worker, struct sets_member *leaf, const char *name,
			bool inside)
{
	struct report *report = &worker->report;
	unsigned traits = sets_traits(leaf);
	bool classic = (traits & (SETS_IS_LOCAL | SETS_IS_STDIN)) && !(traits & SETS_IS_UNPACKED);
	struct recoder *recoder = sets_grep.encoding ? sets_recoder_new(sets_grep.encoding) : NULL;

	sets_report_begin(report, &worker->output, name, shows_name(worker->member, inside));
	if (sets_grep.initial_tab)
		report->printer.width = number_width(leaf);
	/* With nobody reading, one match settles it; but other files may yet turn out damaged. */
	if (sets_destination.null && (classic || sets_grep.quiet) && report->limit)
		report->limit = 1;
	const char *failure = read_and_search(worker, leaf, recoder);

	if (failure)
		sets_search_trouble(&worker->output, name, failure);
	report_damage(worker, recoder);
	sets_recoder_free(recoder);
	if (*report->fault && sets_output_sync(&worker->output))
		sets_tool_warn("%s: %s", name, report->fault);
	if (*report->fault)
		any_trouble = own_trouble = true;
	/* grep sums up what it could read. Of other files, a count would pass for the whole. */
	else if (!failure || classic)
		sets_report_end(report);
	if (report->selected && !any_selected)
		any_selected = true;
	if (report->selected && sets_grep.quiet) {
		if (sets_output_sync(&worker->output))
			sets_output_stop();
	} else if ((sets_traits(worker->member) & SETS_IS_STDIN) &&
		   sets_grep.showing != SHOW_MATCHING_FILES &&
		   sets_grep.showing != SHOW_OTHER_FILES) {
		leave_stdin(worker, leaf);
	}
}

static int search_leaf(struct sets_member *leaf, void *arg)
{
	struct worker *worker = arg;
	const char *name = sets_name(leaf);
	bool inside = leaf != worker->member && strcmp(name, sets_name(worker->member));
	char *labelled = NULL;

	if (sets_traits(worker->member) & SETS_IS_STDIN)
		name = labelled = sets_must(sets_format("%s%s", sets_grep.label, name + 1));
	if (sets_errno(leaf) && leaf != worker->member)
		sets_search_trouble(&worker->output, name, sets_cause(leaf));
	else if (is_the_output(leaf))
		sets_search_trouble(&worker->output, name, "input file is also the output");
	else if (sets_errno(leaf) || sets_filter_leaf(worker->member, leaf))
		search_file(worker, leaf, name, inside);
	free(labelled);
	if (worker->output.text.length >= OUTPUT_BATCH)
		sets_output_pass(&worker->output);
	return sets_output_stopped();
}

static void report_failure(struct worker *worker, struct sets_member *member)
{
	unsigned traits = sets_traits(member);

	if (traits & SETS_IS_LOOP) {
		if (!sets_grep.no_messages && sets_output_sync(&worker->output))
			sets_tool_warn("%s: warning: recursive directory loop", sets_name(member));
	} else if (sets_errno(member) == EISDIR && (traits & (SETS_IS_LOCAL | SETS_IS_STDIN))) {
		/* For grep it is the reading that fails, so -c and -L still mention it. */
		search_leaf(member, worker);
	} else if ((traits & SETS_IS_NAMED) ||
		   (sets_errno(member) != ENOENT && sets_errno(member) != ELOOP) ||
		   !sets_filter_excludes(member)) {
		sets_search_trouble(&worker->output,
				    traits & SETS_IS_STDIN ? sets_grep.label : sets_name(member),
				    sets_cause(member));
	}
}

static struct worker *this_worker(void)
{
	if (!own_worker) {
		own_worker = sets_must(calloc(1, sizeof(*own_worker)));
		own_worker->searcher = sets_searcher_new(matcher);
		own_worker->next = atomic_exchange(&workers, own_worker);
	}
	return own_worker;
}

static int search_member(struct sets_member *member, void *arg)
{
	struct worker *worker = this_worker();
	unsigned traits = sets_traits(member);

	(void)arg;
	worker->member = member;
	own_trouble = false;
	sets_output_begin(&worker->output, sets_position(member),
			  !(traits & (SETS_IS_LOCAL | SETS_IS_STDIN)));
	/* What has been read from standard input is gone, so it is not read ahead of its turn. */
	if ((traits & SETS_IS_STDIN) && !sets_output_sync(&worker->output))
		return 1;
	worker->stdin_start = traits & SETS_IS_STDIN ? lseek(STDIN_FILENO, 0, SEEK_CUR) : -1;
	if (!sets_errno(member) && sets_grep.no_decompress)
		search_leaf(member, worker);
	else if (sets_errno(member) || sets_leaves(member, search_leaf, worker) < 0)
		report_failure(worker, member);
	if (sets_tool.queue) {
		/* The queue is told of a member only once its results are out of this process. */
		sets_output_sync(&worker->output);
		sets_set_outcome(member, sets_output_stopped() ? SETS_OUTCOME_RETURNED
					 : own_trouble	       ? SETS_OUTCOME_FAILED
							       : SETS_OUTCOME_DONE);
	}
	sets_output_end(&worker->output);
	return sets_output_stopped();
}

/* 0 is one for each processor. A thread that reads a remote member mostly waits. */
static unsigned thread_count(void)
{
	bool remote = sets_tool.from;

	for (size_t i = 0; i < sets_grep.operand_count && !sets_tool.plain; i++)
		remote |= strstr(sets_grep.operands[i], "://") ||
			  !strncmp(sets_grep.operands[i], "/sets/", strlen("/sets/"));
	if (!remote && !sets_tool.jobs)
		return 0;
	unsigned most = sets_processors() + (remote ? WAITING_THREADS : 0);

	return sets_tool.jobs && sets_tool.jobs < most ? sets_tool.jobs : most;
}

int sets_search(struct sets_set *set, struct matcher *with)
{
	matcher = with;
	sets_apply(set, thread_count(), search_member, NULL);
	sets_output_flush();
	for (struct worker *worker = workers, *next; worker; worker = next) {
		next = worker->next;
		sets_searcher_free(worker->searcher);
		sets_block_free(&worker->block);
		sets_buf_free(&worker->output.text);
		sets_report_free(&worker->report);
		free(worker);
	}
	return sets_grep_status(any_selected, any_trouble);
}
