/*
 * Finding the function that one of ours hides. dlsym() would do it, but it takes a lock, may
 * allocate, and discards the message that the program is about to get from dlerror().
 */
#include "config.h"

#include "shim/shim.h"

#include <link.h>

#define OLD_VERSION 0x8000

/* The loader has relocated these addresses on most machines, but not on all. */
static const void *dynamic_table(const struct link_map *object, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
		Elf64_Addr address = entry->d_un.d_ptr;

		if (entry->d_tag == tag)
			return sets_pointer(address < object->l_addr ? object->l_addr + address
								     : address);
	}
	return NULL;
}

/* A sanitizer calls us as it starts, when its strcmp does not work yet. */
static bool is_same(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return *a == *b;
}

static const Elf64_Sym *look_up(const struct link_map *object, const char *name, uint32_t hash)
{
	const struct {
		uint32_t buckets, first_symbol, filter_words, shift;
		uint64_t filter[];
	} *table = dynamic_table(object, DT_GNU_HASH);

	if (!table || !table->buckets)
		return NULL;
	const uint32_t *buckets = (const uint32_t *)(table->filter + table->filter_words);
	const uint32_t *chain = buckets + table->buckets;
	const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
	const Elf64_Half *versions = dynamic_table(object, DT_VERSYM);
	const char *names = dynamic_table(object, DT_STRTAB);

	for (uint32_t i = buckets[hash % table->buckets]; i; i++) {
		uint32_t link = chain[i - table->first_symbol];

		if ((link | 1) == (hash | 1) && symbols[i].st_shndx != SHN_UNDEF &&
		    !(versions && (versions[i] & OLD_VERSION)) &&
		    is_same(names + symbols[i].st_name, name))
			return &symbols[i];
		if (link & 1)
			break;
	}
	return NULL;
}

const struct link_map *sets_find_definition(const char *name, void **address)
{
	const struct link_map *object = _r_debug.r_map;
	uint32_t hash = 5381;

	for (const char *at = name; *at; at++)
		hash = hash * 33 + (unsigned char)*at;
	while (object && object->l_ld != _DYNAMIC)
		object = object->l_next;
	while (object && (object = object->l_next)) {
		const Elf64_Sym *symbol = look_up(object, name, hash);

		if (symbol) {
			*address = sets_pointer(object->l_addr + symbol->st_value);
			break;
		}
	}
	return object;
}

static long missing(void)
{
	return sets_refuse(ENOSYS);
}

void *sets_find_next(const char *name, void *_Atomic *memo)
{
	void *address = (void *)missing;

	sets_find_definition(name, &address);
	atomic_store_explicit(memo, address, memory_order_relaxed);
	return address;
}
