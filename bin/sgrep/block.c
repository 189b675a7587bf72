#include "config.h"

#include "sgrep/block.h"

#include "sgrep/memory.h"
#include "sgrep/options.h"
#include "sgrep/text.h"

struct selection {
	struct block *block;
	int64_t wanted;
	size_t done; /* where the last matching line ended */
};

void sets_block_free(struct block *block)
{
	free(block->memory);
	free(block->runs);
}

void sets_block_start(struct block *block, int64_t offset)
{
	block->text = block->memory;
	block->length = block->filled = block->lines = 0;
	block->offset = offset;
	block->binary_at = NOT_BINARY;
	block->ascii = true;
	block->unended = false;
}

char *sets_block_room(struct block *block, size_t more)
{
	size_t needed = block->filled + more + 1 + TEXT_PADDING;

	if (block->text != block->memory)
		memmove(block->memory, block->text, block->filled);
	if (needed > block->capacity) {
		block->capacity = needed + needed / 4;
		block->memory = sets_must(realloc(block->memory, block->capacity));
	}
	block->text = block->memory;
	return block->text + block->filled;
}

void sets_block_add(struct block *block, size_t count)
{
	const char eol = sets_grep.match.eol;
	char *fresh = block->text + block->filled;
	struct survey survey = sets_text_survey(fresh, count, eol);

	block->ascii &= survey.ascii;
	block->lines += survey.eols;
	if (survey.nul && eol && sets_grep.binary != BINARY_AS_TEXT) {
		int64_t at = block->offset + ((char *)rawmemchr(fresh, 0) - block->text);

		at -= at % (int64_t)CLASSIC_READ;
		if (at < block->binary_at)
			block->binary_at = at;
		sets_text_replace_nuls(fresh, count, eol);
	}
	const char *last = memrchr(fresh, eol, count);

	block->filled += count;
	if (last)
		block->length = (size_t)(last + 1 - block->text);
}

void sets_block_finish(struct block *block)
{
	block->unended = block->filled > block->length;
	if (block->unended)
		block->text[block->filled++] = sets_grep.match.eol;
	block->length = block->filled;
}

void sets_block_advance(struct block *block)
{
	block->text += block->length;
	block->offset += (int64_t)block->length;
	block->filled -= block->length;
	block->length = block->lines = 0;
	block->ascii = block->ascii || sets_text_survey(block->text, block->filled, 0).ascii;
}

static void select_lines(struct block *block, size_t start, size_t end, size_t count)
{
	struct run last = block->run_count ? block->runs[block->run_count - 1] : (struct run){0};
	size_t line = last.line + last.count;

	if (block->run_count && start == last.end) {
		block->runs[block->run_count - 1].end = end;
		block->runs[block->run_count - 1].count += count;
	} else {
		if (block->run_count == block->run_capacity) {
			block->run_capacity = 2 * block->run_capacity + 64;
			block->runs = sets_must(
				reallocarray(block->runs, block->run_capacity, sizeof(struct run)));
		}
		if (sets_grep.line_numbers)
			line += sets_text_count(block->text + last.end, start - last.end,
						sets_grep.match.eol);
		block->runs[block->run_count++] = (struct run){start, end, line, count};
	}
	block->selected += count;
}

static void select_gap(struct selection *selection, size_t end)
{
	struct block *block = selection->block;
	size_t start = selection->done;

	if (start < end)
		select_lines(
			block, start, end,
			sets_text_count(block->text + start, end - start, sets_grep.match.eol));
}

static bool on_match(void *arg, const char *start, const char *end)
{
	struct selection *selection = arg;
	struct block *block = selection->block;

	if (sets_grep.invert)
		select_gap(selection, (size_t)(start - block->text));
	else
		select_lines(block, (size_t)(start - block->text), (size_t)(end - block->text), 1);
	selection->done = (size_t)(end - block->text);
	return (int64_t)block->selected < selection->wanted;
}

void sets_block_search(struct block *block, struct searcher *searcher, int64_t wanted)
{
	struct selection selection = {block, wanted, 0};

	block->run_count = block->selected = 0;
	block->fault = NULL;
	if (wanted && sets_search_lines(searcher, block->text, block->text + block->length,
					block->ascii, on_match, &selection))
		block->fault = sets_searcher_fault(searcher);
	else if (sets_grep.invert && (int64_t)block->selected < wanted)
		select_gap(&selection, block->length);
}
