#include "config.h"

#include "sgrep/growing.h"

#include "common/follow.h"
#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/report.h"

#include <string.h>

/* Files take turns, a few whole lines at a time, so they share all but their reports. */
struct following {
	struct searcher *searcher;
	struct block block;
	struct output output;
	bool one_file; /* the operands can name no other */
	bool selected, trouble;
};

struct file {
	struct report report;
	char name[];
};

static struct file *new_file(struct following *following, const char *name)
{
	struct file *file = sets_must(calloc(1, sizeof(*file) + strlen(name) + 1));
	bool shows_name = sets_grep.names == CHOICE_AUTO ? !following->one_file
							 : sets_grep.names == CHOICE_ALWAYS;

	memcpy(file->name, name, strlen(name) + 1);
	sets_report_begin(&file->report, &following->output, file->name, shows_name);
	return file;
}

static int on_data(const char *name, void **state, const char *bytes, size_t length, int64_t offset,
		   void *arg)
{
	struct following *following = arg;
	struct block *block = &following->block;
	struct file *file = *state ? *state : (*state = new_file(following, name));
	struct report *report = &file->report;

	if (report->done)
		return 0;
	sets_block_start(block, offset);
	memcpy(sets_block_room(block, length), bytes, length);
	sets_block_add(block, length);
	sets_block_finish(block);
	sets_block_search(block, following->searcher, sets_report_wants(report));
	sets_report_block(report, block, following->searcher);
	if (report->done || report->printer.withheld)
		sets_report_end(report);
	report->printer.withheld = false;
	sets_output_sync(&following->output);
	if (*report->fault)
		sets_tool_warn("%s: %s", name, report->fault);
	following->trouble |= *report->fault != 0;
	following->selected |= report->selected > 0;
	return (following->selected && sets_grep.quiet) || (report->done && following->one_file);
}

static void on_end(void *state, void *arg)
{
	struct file *file = state;

	(void)arg;
	sets_report_free(&file->report);
	free(file);
}

int sets_search_growing(char *const *operands, size_t count, const struct sets_request *request,
			struct matcher *matcher)
{
	struct following following = {
		.searcher = sets_searcher_new(matcher),
		.one_file = count == 1 && *operands && !strpbrk(*operands, PATTERN_SIGNS) &&
			    !sets_tool.from && !(request->flags & SETS_RECURSE)};
	struct sets_follower follower = {on_data, on_end, .lines = true, .arg = &following};

	sets_output_begin(&following.output, 0, false);
	if (sets_follow(operands, count, request, &follower) < 0)
		following.trouble = true;
	sets_output_end(&following.output);
	sets_searcher_free(following.searcher);
	sets_block_free(&following.block);
	sets_buf_free(&following.output.text);
	return sets_grep_status(following.selected, following.trouble);
}
