/*
 * How a group's files are stored: the names of its objects, and the text of a head. Nothing here
 * reaches a store. docs/group-format.md describes the format.
 */
#ifndef SETS_GROUP_FORMAT_H
#define SETS_GROUP_FORMAT_H

#include "store/store.h"

#include <limits.h>

#define SETS_MARKER_FILE "sets-group.txt"
#define SETS_OBJECT_TEXT (NAME_MAX + 1)
#define SETS_SUM_BLOCK (128 << 10)

/* A version of one name. A run is a chain of versions, each made from the one before. */
struct sets_id {
	uint64_t generation; /* above those of all that its writer saw; 0 for a plain file */
	uint64_t run;
};

/* What a head's name says. */
struct sets_label {
	struct sets_id id;
	uint64_t revision; /* counts changes of the mode and the time alone */
	uint32_t mode;	   /* type and permissions; 0 for a removal */
	int64_t size, mtime;
	uint64_t data, digest; /* of a regular file: the number of its copies, and its checksum */
};

/* Where a version's copies belong. */
struct sets_policy {
	unsigned copies;
	unsigned sites;		  /* 0 for as many as can be */
	char site[SETS_SITE_MAX]; /* or "" */
	uint64_t together;	  /* what files that are kept together share; or 0 */
};

/* What a head holds. A zeroed struct is empty. */
struct sets_group_head {
	int64_t written;
	struct sets_policy policy;
	int64_t block;
	struct sets_buf after; /* of struct sets_id: the newest that it replaces of each run */
	struct sets_buf sums;  /* of uint64_t: one for each block */
	struct sets_buf name, target;
};

enum sets_group_object {
	SETS_STORED_PLAIN, /* not one of ours */
	SETS_STORED_HEAD,
	SETS_STORED_COPY, /* of which the label has only `data` */
};

/* What the names of a file's objects start with. */
void sets_stem_of(const char *name, char stem[SETS_OBJECT_TEXT]);
/* The name, within the stem; or NULL if it is too long for one, and only the heads have it. */
const char *sets_stem_name(const char *stem);

/* stem is set for every kind. */
enum sets_group_object sets_object_parse(const char *object, char stem[SETS_OBJECT_TEXT],
					 struct sets_label *label);

/* The path of one of the objects of the file at `path`, as a new string; or NULL. */
char *sets_head_path(const char *path, const struct sets_label *label);
char *sets_head_path_in(const char *dir, const char *stem, const struct sets_label *label);
char *sets_copy_path(const char *path, uint64_t data);

/* Where a version that lost a conflict is kept, likewise; and whether a name is such a one. */
char *sets_conflict_path(const char *path, struct sets_id id);
bool sets_is_conflict(const char *name);

/* The last component; and the rest, as a new string or NULL. */
const char *sets_last_name(const char *path);
char *sets_dir_name(const char *path);

uint64_t sets_checksum(const void *bytes, size_t length);
/* That of a whole file, from those of its blocks. */
uint64_t sets_digest_of_sums(const struct sets_buf *sums);

void sets_head_print(const struct sets_group_head *head, struct sets_id id, struct sets_buf *text);
/* False if the text is not the intact head of this label. Free the head in either case. */
bool sets_head_parse(const struct sets_buf *text, const struct sets_label *label,
		     struct sets_group_head *head);
void sets_head_free(struct sets_group_head *head);

bool sets_head_replaces(const struct sets_group_head *head, struct sets_id id);
void sets_head_add_ancestor(struct sets_group_head *head, struct sets_id id);

void sets_marker_print(unsigned stores, struct sets_buf *text);
/* The number of stores; 0 if it is no marker; or -1 if its format is a later one. */
int sets_marker_parse(const char *text);

#endif
