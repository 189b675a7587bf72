#include "config.h"

#include "sgrep/match/syntax.h"

#include "sgrep/memory.h"

#include <stdlib.h>

#define ARENA_BLOCK 16384

void *sets_syntax_alloc(struct syntax *syntax, size_t size)
{
	size = (size + sizeof(void *)) & ~(sizeof(void *) - 1);
	if (size > syntax->arena_left) {
		syntax->arena_left = size > ARENA_BLOCK ? size : ARENA_BLOCK;
		syntax->arena_next = sets_must(calloc(1, syntax->arena_left));
		sets_buf_add(&syntax->arena, &syntax->arena_next, sizeof(char *));
	}
	syntax->arena_left -= size;
	syntax->arena_next += size;
	return syntax->arena_next - size;
}

struct node *sets_syntax_node(struct syntax *syntax, enum node_kind kind, struct node *child)
{
	struct node *node = sets_syntax_alloc(syntax, sizeof(*node));

	node->kind = kind;
	node->child = child;
	return node;
}

void sets_syntax_add(struct syntax *syntax, const struct node *root, bool backrefs)
{
	syntax->branches = sets_grow(syntax->branches, syntax->branch_count, sizeof(struct branch));
	syntax->branches[syntax->branch_count++] = (struct branch){root, backrefs};
}

void sets_syntax_free(struct syntax *syntax)
{
	for (size_t i = 0; i < syntax->set_count; i++)
		sets_charset_free(syntax->sets[i]);
	for (size_t i = 0; i < syntax->arena.length / sizeof(char *); i++)
		free(((char **)(void *)syntax->arena.data)[i]);
	sets_buf_free(&syntax->arena);
	sets_buf_free(&syntax->stray_repeats);
	sets_map_free(&syntax->sets_by_source, NULL);
	free(syntax->sets);
	free(syntax->branches);
}
