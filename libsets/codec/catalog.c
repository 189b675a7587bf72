#include "config.h"

#include "codec/catalog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define OVERHEAD 32 /* of an allocation, and of a slot in the map */

static void *allocate(struct sets_catalog *catalog, struct sets_call *call, size_t size)
{
	catalog->bytes += size + OVERHEAD;
	if (catalog->bytes > SETS_CATALOG_MAX) {
		sets_fail(call, EFBIG, "its list of members is over the limit of %d MiB",
			  SETS_CATALOG_MAX >> 20);
		return NULL;
	}

	void *memory = calloc(1, size);
	if (!memory)
		sets_fail_errno(call, ENOMEM);
	return memory;
}

static struct sets_node *add_node(struct sets_catalog *catalog, struct sets_call *call,
				  struct sets_node *parent, const char *path, size_t length)
{
	struct sets_node *node = allocate(catalog, call, sizeof(*node) + length + 1);

	if (!node)
		return NULL;
	memcpy(node->path, path, length);
	const char *slash = strrchr(node->path, '/');
	node->name = slash ? slash + 1 : node->path;
	node->number = ++catalog->numbers;
	STAILQ_INIT(&node->children);
	if (sets_map_put(&catalog->nodes, node->path, node)) {
		free(node);
		sets_fail_errno(call, ENOMEM);
		return NULL;
	}
	if (parent)
		STAILQ_INSERT_TAIL(&parent->children, node, sibling);
	return node;
}

/* The node at path, made along with its parents if need be. */
static struct sets_node *reach(struct sets_catalog *catalog, struct sets_call *call,
			       const char *path)
{
	char known[SETS_MEMBER_PATH_MAX];
	size_t length = strnlen(path, sizeof(known) - 1), at = length;
	struct sets_node *node;

	*(char *)mempcpy(known, path, length) = '\0';
	while (!(node = sets_map_get(&catalog->nodes, known))) {
		const char *slash = memrchr(known, '/', at);

		at = slash ? (size_t)(slash - known) : 0;
		known[at] = '\0';
	}
	while (node && at < length) {
		at += 1 + strcspn(path + at + 1, "/");
		node = add_node(catalog, call, node, path, at);
	}
	return node;
}

int sets_catalog_init(struct sets_catalog *catalog, struct sets_call *call)
{
	*catalog = (struct sets_catalog){0};
	STAILQ_INIT(&catalog->inodes);
	return add_node(catalog, call, NULL, "", 0) ? 0 : -1;
}

void sets_catalog_free(struct sets_catalog *catalog)
{
	for (struct sets_inode *inode = STAILQ_FIRST(&catalog->inodes), *next; inode;
	     inode = next) {
		next = STAILQ_NEXT(inode, next);
		free(inode);
	}
	sets_map_free(&catalog->nodes, free);
	sets_buf_free(&catalog->record);
	*catalog = (struct sets_catalog){0};
}

static struct sets_inode *add_inode(struct sets_catalog *catalog, struct sets_call *call,
				    const struct sets_entry *entry, const struct sets_node *node)
{
	size_t target = entry->link && !entry->member.hard ? strlen(entry->link) + 1 : 0;
	struct sets_inode *inode = allocate(catalog, call, sizeof(*inode) + target);

	if (!inode)
		return NULL;
	inode->member = entry->member;
	inode->number = ++catalog->numbers;
	inode->path = node->path;
	if (target) {
		inode->target = memcpy(inode + 1, entry->link, target);
		inode->member.size = (int64_t)target - 1;
	}
	if (entry->member.hard && entry->member.size <= 0)
		inode->member.route = SETS_ROUTE_NONE;
	STAILQ_INSERT_TAIL(&catalog->inodes, inode, next);
	return inode;
}

int sets_catalog_add(struct sets_catalog *catalog, struct sets_call *call,
		     const struct sets_entry *entry)
{
	const struct sets_node *linked = entry->member.hard && entry->link
						 ? sets_map_get(&catalog->nodes, entry->link)
						 : NULL;
	struct sets_inode *inode = linked ? linked->inode : NULL;
	struct sets_node *node = reach(catalog, call, entry->path);

	if (!node)
		return -1;
	/* cpio stores the bytes with the last of a file's names. */
	if (inode && entry->member.size > 0 && S_ISREG(inode->member.mode))
		inode->member = entry->member;
	if (!inode && !(inode = add_inode(catalog, call, entry, node)))
		return -1;
	if (node->inode)
		node->inode->links--;
	node->inode = inode;
	inode->links++;

	if (catalog->recording) {
		const char *link = entry->link ? entry->link : "";

		sets_buf_add(&catalog->record, &entry->member, sizeof(entry->member));
		sets_buf_add(&catalog->record, entry->path, strlen(entry->path) + 1);
		sets_buf_add(&catalog->record, link, strlen(link) + 1);
		catalog->recording = catalog->record.length < SETS_CATALOG_MAX / 4;
	}
	return 0;
}

int sets_catalog_replay(struct sets_catalog *catalog, struct sets_call *call,
			const struct sets_buf *record)
{
	const char *at = record->data, *end = at + record->length;
	struct sets_entry entry = {0};

	while (end - at > (ssize_t)sizeof(entry.member)) {
		memcpy(&entry.member, at, sizeof(entry.member));
		entry.path = at + sizeof(entry.member);
		at = entry.path + strlen(entry.path) + 1;
		if (at >= end)
			break;
		entry.link = *at ? at : NULL;
		at += strlen(at) + 1;
		if (sets_catalog_add(catalog, call, &entry))
			return -1;
	}
	return 0;
}

bool sets_node_is_directory(const struct sets_node *node)
{
	return !node->inode || S_ISDIR(node->inode->member.mode) || !STAILQ_EMPTY(&node->children);
}
