#include "config.h"

#include "sgrep/report.h"

#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/text.h"

#include <stdio.h>

/* Whole lines in memory, and where in the file they are. */
struct stretch {
	const char *text, *end;
	int64_t offset, lines_before;
	bool ascii;
};

void sets_report_begin(struct report *report, struct output *output, const char *name,
		       bool shows_name)
{
	bool first_decides = sets_grep.showing > SHOW_COUNTS && !sets_destination.null;

	report->output = output;
	report->printer = (struct printer){.out = &output->text,
					   .name = name,
					   .shows_name = shows_name,
					   .painted = report->printer.painted};
	report->printer.painted.length = 0;
	report->limit = first_decides && sets_grep.max_count ? 1 : sets_grep.max_count;
	report->selected = report->resume_at = report->lines = report->owed = 0;
	report->binary_at = NOT_BINARY;
	report->binary_match = report->done = false;
	*report->fault = 0;
	report->printed_to = -1;
	report->earlier.length = report->earlier_start = 0;
	report->earlier_lines = 0;
}

void sets_report_free(struct report *report)
{
	sets_buf_free(&report->printer.painted);
	sets_buf_free(&report->earlier);
}

int64_t sets_report_wants(const struct report *report)
{
	int64_t left = report->limit - report->selected;

	return left && report->binary_at == 0 && sets_grep.showing == SHOW_LINES ? 1 : left;
}

static void print_line(struct report *report, struct stretch *from, bool selected)
{
	const char *end = sets_line_end(from->text, sets_grep.match.eol);
	struct line line = {from->text,
			    (size_t)(end - from->text) - 1,
			    ++from->lines_before,
			    from->offset,
			    selected,
			    from->ascii};

	from->offset += end - from->text;
	from->text = end;
	if (sets_print_line(&report->printer, &line)) {
		report->printed_to = from->offset;
		report->printed_lines = from->lines_before;
	}
	if (report->output->text.length >= OUTPUT_BATCH)
		sets_output_pass(report->output);
}

static void print_all(struct report *report, struct stretch lines, bool selected)
{
	while (lines.text < lines.end)
		print_line(report, &lines, selected);
}

static struct stretch stretch_of(const struct block *block, size_t start, size_t end,
				 int64_t lines_before)
{
	return (struct stretch){block->text + start, block->text + end,
				block->offset + (int64_t)start, lines_before, block->ascii};
}

/* Where what has not been printed starts in a block. */
static size_t unprinted(const struct report *report, const struct block *block)
{
	return report->printed_to > block->offset ? (size_t)(report->printed_to - block->offset)
						  : 0;
}

/* A line that is withheld is tried again, and so uses up the context: that is what grep does. */
static void print_after(struct report *report, const struct block *block, size_t end)
{
	if (report->owed && block->length && report->printed_to < block->offset) {
		report->printed_to = block->offset;
		report->printed_lines = report->lines;
	}
	for (size_t start; report->owed && (start = unprinted(report, block)) < end;) {
		struct stretch rest = stretch_of(block, start, end, report->printed_lines);

		print_line(report, &rest, false);
		report->owed = report->printed_to == rest.offset ? report->owed - 1 : 0;
	}
}

/* Keep at most the last `*most` lines, and subtract how many that is. */
static void keep_last(struct stretch *lines, int64_t lines_at_end, int64_t *most)
{
	const char *start = lines->end;

	for (; *most && start > lines->text; --*most, lines_at_end--)
		start = sets_line_start(lines->text, start - 1, sets_grep.match.eol);
	lines->offset += start - lines->text;
	lines->text = start;
	lines->lines_before = lines_at_end;
}

static void print_before(struct report *report, const struct block *block, const struct run *run)
{
	struct stretch near = stretch_of(block, unprinted(report, block), run->start, 0);
	struct stretch far = {.offset = block->offset};
	int64_t wanted = sets_grep.before;

	keep_last(&near, report->lines + (int64_t)run->line, &wanted);
	if (wanted && report->earlier_lines && report->printed_to < block->offset) {
		far.text = report->earlier.data + report->earlier_start;
		far.end = report->earlier.data + report->earlier.length;
		far.offset -= far.end - far.text;
		keep_last(&far, report->lines, &wanted);
	}
	sets_output_group(report->output,
			  (far.text < far.end ? far.offset : near.offset) != report->printed_to,
			  true);
	print_all(report, far, false);
	print_all(report, near, false);
}

/* Save the lines that the next block may want as context. */
static void remember(struct report *report, const struct block *block)
{
	struct sets_buf *earlier = &report->earlier;
	struct stretch last = stretch_of(block, unprinted(report, block), block->length, 0);
	int64_t room = sets_grep.before;

	keep_last(&last, 0, &room);
	if (last.text > block->text) {
		earlier->length = report->earlier_start = 0;
		report->earlier_lines = 0;
	}
	for (; report->earlier_lines > room; report->earlier_lines--)
		report->earlier_start =
			(size_t)(sets_line_end(earlier->data + report->earlier_start,
					       sets_grep.match.eol) -
				 earlier->data);
	if (report->earlier_start > earlier->length / 2) {
		earlier->length -= report->earlier_start;
		memmove(earlier->data, earlier->data + report->earlier_start, earlier->length);
		report->earlier_start = 0;
	}
	sets_buf_add(earlier, last.text, (size_t)(last.end - last.text));
	sets_must(sets_buf_room(earlier, TEXT_PADDING));
	report->earlier_lines += sets_grep.before - room;
}

static void print_run(struct report *report, const struct block *block, const struct run *run)
{
	struct stretch lines =
		stretch_of(block, run->start, run->end, report->lines + (int64_t)run->line);

	if (sets_grep.group_separator || sets_grep.before || sets_grep.after) {
		/* Selected lines that are withheld break a group, unless they came by -v. */
		while (!block->ascii && !sets_grep.invert && lines.text < lines.end) {
			struct run one = {.start = (size_t)(lines.text - block->text),
					  .line = (size_t)(lines.lines_before - report->lines)};

			print_after(report, block, one.start);
			print_before(report, block, &one);
			print_line(report, &lines, true);
			report->owed = sets_grep.after;
		}
		if (lines.text == lines.end)
			return;
		print_after(report, block, run->start);
		print_before(report, block, run);
		report->owed = sets_grep.after;
	} else if (block->ascii && sets_print_is_verbatim(&report->printer)) {
		sets_buf_add(&report->output->text, lines.text, run->end - run->start);
		if (report->output->text.length >= OUTPUT_BATCH)
			sets_output_pass(report->output);
		return;
	}
	print_all(report, lines, true);
}

/* Count a run, cut to the limit. */
static void take_run(struct report *report, const struct block *block, struct run run, bool print)
{
	if ((int64_t)run.count > report->limit - report->selected) {
		const char *end = block->text + run.start;

		run.count = (size_t)(report->limit - report->selected);
		for (size_t i = 0; i < run.count; i++)
			end = sets_line_end(end, sets_grep.match.eol);
		run.end = (size_t)(end - block->text);
	}
	if (!run.count)
		return;
	report->selected += (int64_t)run.count;
	report->resume_at =
		block->offset + (int64_t)run.end - (block->unended && run.end == block->length);
	if (print)
		print_run(report, block, &run);
}

/* The part of a run between two places. */
static struct run clip(const struct block *block, struct run run, size_t start, size_t end)
{
	if (run.start >= start && run.end <= end)
		return run;
	run.start = run.start > start ? run.start : start;
	run.end = run.end < end ? run.end : end;
	run.count = run.start < run.end ? sets_text_count(block->text + run.start,
							  run.end - run.start, sets_grep.match.eol)
					: 0;
	return run;
}

static void take_runs(struct report *report, const struct block *block, size_t start, size_t end,
		      bool print)
{
	for (size_t i = 0; i < block->run_count && report->selected < report->limit; i++)
		take_run(report, block, clip(block, block->runs[i], start, end), print);
}

static void take_binary(struct report *report, const struct block *block, size_t start)
{
	int64_t before = report->selected;

	report->owed = 0;
	if (before == report->limit)
		return;
	if (sets_grep.binary == BINARY_NEVER_MATCH) {
		report->selected = 0;
		report->done = true;
		return;
	}
	take_runs(report, block, start, block->length, false);
	if (report->selected > before && sets_grep.showing == SHOW_LINES) {
		sets_output_group(report->output, false, false);
		report->binary_match = report->done = true;
	}
}

void sets_report_block(struct report *report, const struct block *block, struct searcher *searcher)
{
	bool print = sets_grep.showing == SHOW_LINES;
	size_t text_end = block->length;

	report->printer.searcher = searcher;
	if (block->binary_at < report->binary_at)
		report->binary_at = block->binary_at;
	if (report->binary_at <= block->offset)
		text_end = 0;
	else if (report->binary_at < block->offset + (int64_t)block->length)
		text_end =
			(size_t)(sets_line_start(block->text,
						 block->text + (report->binary_at - block->offset),
						 sets_grep.match.eol) -
				 block->text);
	take_runs(report, block, 0, text_end, print);
	if (!block->fault)
		print_after(report, block, text_end);
	if (report->binary_at != NOT_BINARY)
		take_binary(report, block, text_end);
	else if (print && sets_grep.before)
		remember(report, block);
	report->lines += (int64_t)block->lines;

	const char *fault = report->printer.fault;

	if (!fault && report->selected < report->limit)
		fault = block->fault;
	if (fault)
		snprintf(report->fault, sizeof(report->fault), "%s", fault);
	report->done |= fault || (report->selected == report->limit && !report->owed);
}

void sets_report_end(struct report *report)
{
	if (sets_grep.showing == SHOW_COUNTS)
		sets_print_count(&report->printer, report->selected);
	if (sets_grep.showing == (report->selected ? SHOW_MATCHING_FILES : SHOW_OTHER_FILES))
		sets_print_name(&report->printer);
	if (sets_grep.binary != BINARY_REPORT ||
	    !(report->binary_match || report->printer.withheld))
		return;
	if (sets_grep.json)
		sets_print_binary(&report->printer);
	else if (sets_output_sync(report->output))
		sets_tool_warn("%s: binary file matches", report->printer.name);
}
