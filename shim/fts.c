/*
 * fts(3), for a walk with a root of ours; libc's reads directories where we cannot see. It never
 * changes directory, and each entry owns its path.
 */
#include "config.h"

#include "shim/route.h"

#include <dirent.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#define OUR_WALK 0x40000000 /* in fts_options */

typedef int compare_fn(const FTSENT **a, const FTSENT **b);

struct walk {
	FTS fts;
	compare_fn *compare;
	FTSENT *top; /* the roots' parent */
	bool started, names_only;
};

static struct walk *ours(FTS *fts)
{
	return fts->fts_options & OUR_WALK ? (struct walk *)fts : NULL;
}

static FTSENT *new_entry(FTSENT *parent, const char *name)
{
	size_t above = parent ? parent->fts_pathlen : 0, length = strlen(name);
	size_t head = sizeof(FTSENT) + length + above + length + 2;

	head += -head % _Alignof(struct stat);
	if (above + length >= USHRT_MAX) {
		errno = ENAMETOOLONG;
		return NULL;
	}
	FTSENT *entry = calloc(1, head + sizeof(struct stat));
	if (!entry)
		return NULL;
	char *own_name = (char *)entry + offsetof(FTSENT, fts_name);
	char *end = entry->fts_path = entry->fts_accpath = stpcpy(own_name, name) + 1;
	if (above) {
		end = mempcpy(end, parent->fts_path, above);
		if (end[-1] != '/')
			*end++ = '/';
	}
	entry->fts_pathlen = (unsigned short)(stpcpy(end, name) - entry->fts_path);
	entry->fts_namelen = (unsigned short)length;
	entry->fts_statp = (void *)((char *)entry + head);
	entry->fts_parent = parent;
	entry->fts_level = (short)(parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL);
	entry->fts_instr = FTS_NOINSTR;
	return entry;
}

static void free_list(FTSENT *entry)
{
	for (FTSENT *next; entry; entry = next) {
		next = entry->fts_link;
		free(entry);
	}
}

static bool is_dot(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static unsigned short classify(struct walk *walk, FTSENT *entry, bool follow)
{
	struct stat *st = entry->fts_statp;

	follow = follow || (walk->fts.fts_options & FTS_LOGICAL);
	if (fstatat(AT_FDCWD, entry->fts_path, st, follow ? 0 : AT_SYMLINK_NOFOLLOW)) {
		int error = errno;

		if (follow && !lstat(entry->fts_path, st))
			return FTS_SLNONE;
		*st = (struct stat){0};
		entry->fts_errno = error;
		return FTS_NS;
	}
	if (!S_ISDIR(st->st_mode))
		return S_ISREG(st->st_mode) ? FTS_F : S_ISLNK(st->st_mode) ? FTS_SL : FTS_DEFAULT;
	entry->fts_dev = st->st_dev;
	entry->fts_ino = st->st_ino;
	entry->fts_nlink = st->st_nlink;
	if (entry->fts_level > FTS_ROOTLEVEL && is_dot(entry->fts_name))
		return FTS_DOT;
	for (FTSENT *above = entry->fts_parent; above != walk->top; above = above->fts_parent) {
		if (above->fts_dev == st->st_dev && above->fts_ino == st->st_ino) {
			entry->fts_cycle = above;
			return FTS_DC;
		}
	}
	return FTS_D;
}

/* A merge sort of the first `count` entries of *list, which it takes off. */
static FTSENT *sorted(FTSENT **list, size_t count, compare_fn *compare)
{
	FTSENT *head = *list, **tail = &head;

	if (count == 1) {
		*list = head->fts_link;
		head->fts_link = NULL;
		return head;
	}
	FTSENT *a = sorted(list, count / 2, compare), *b = sorted(list, count - count / 2, compare);
	while (a && b) {
		FTSENT **first = compare((const FTSENT **)&a, (const FTSENT **)&b) <= 0 ? &a : &b;

		*tail = *first;
		tail = &(*first)->fts_link;
		*first = *tail;
	}
	*tail = a ? a : b;
	return head;
}

static FTSENT *in_order(struct walk *walk, FTSENT *list, size_t count)
{
	return walk->compare && count ? sorted(&list, count, walk->compare) : list;
}

/* NULL with errno 0 if there are none. */
static FTSENT *children(struct walk *walk, FTSENT *parent, bool names_only)
{
	int options = walk->fts.fts_options;
	bool by_type = (options & FTS_NOSTAT) && (options & FTS_PHYSICAL);
	DIR *dir = opendir(parent->fts_path);
	FTSENT *head = NULL, **tail = &head;
	struct dirent *found;
	size_t count = 0;

	if (!dir)
		return NULL;
	for (errno = 0; (found = readdir(dir)); errno = 0) {
		if (is_dot(found->d_name) && !(options & FTS_SEEDOT))
			continue;
		if (!(*tail = new_entry(parent, found->d_name)))
			break;
		bool unasked = names_only ||
			       (by_type && found->d_type != DT_DIR && found->d_type != DT_UNKNOWN);
		(*tail)->fts_info = unasked ? FTS_NSOK : classify(walk, *tail, false);
		tail = &(*tail)->fts_link;
		count++;
	}
	int error = errno;
	closedir(dir);
	if (error)
		free_list(head);
	head = error ? NULL : in_order(walk, head, count);
	errno = error;
	return head;
}

static bool has_our_root(char *const *roots)
{
	for (; *roots; roots++)
		if (sets_watching(WATCH_WALKS) || sets_is_ours(AT_FDCWD, *roots, 0))
			return true;
	return false;
}

EXPORT FTS *fts_open(char *const *roots, int options, compare_fn *compare)
{
	if ((options & ~FTS_OPTIONMASK) || !has_our_root(roots))
		return REAL(fts_open)(roots, options, compare);
	struct walk *walk = calloc(1, sizeof(*walk));
	if (!walk)
		return NULL;
	walk->fts.fts_options = options | FTS_NOCHDIR | OUR_WALK;
	walk->fts.fts_cur = walk->top = new_entry(NULL, "");
	walk->compare = compare;

	size_t count = 0;
	for (FTSENT **tail = &walk->fts.fts_child; roots[count]; count++) {
		errno = ENOENT;
		if (!walk->top || !*roots[count] || !(*tail = new_entry(walk->top, roots[count]))) {
			fts_close(&walk->fts);
			return NULL;
		}
		(*tail)->fts_info = classify(walk, *tail, options & FTS_COMFOLLOW);
		tail = &(*tail)->fts_link;
	}
	walk->fts.fts_child = in_order(walk, walk->fts.fts_child, count);
	return &walk->fts;
}
TWIN(fts_open, fts64_open);

/* Move to this entry, or to the first after it that is not skipped, or back to their parent. */
static FTSENT *arrive(struct walk *walk, FTSENT *entry, FTSENT *parent)
{
	while (entry && entry->fts_instr == FTS_SKIP && parent != walk->top) {
		FTSENT *skipped = entry;

		entry = entry->fts_link;
		free(skipped);
	}
	walk->fts.fts_cur = entry ? entry : parent;
	if (!entry) {
		parent->fts_info = FTS_DP;
		errno = 0;
		return parent == walk->top ? NULL : parent;
	}
	if (entry->fts_instr == FTS_FOLLOW) {
		entry->fts_instr = FTS_NOINSTR;
		entry->fts_info = classify(walk, entry, true);
	}
	if (parent == walk->top) {
		const char *slash = strrchr(entry->fts_path, '/');

		if (slash && entry->fts_pathlen > 1) {
			entry->fts_namelen = (unsigned short)strlen(slash + 1);
			memcpy((char *)entry + offsetof(FTSENT, fts_name), slash + 1,
			       entry->fts_namelen + 1U);
		}
		walk->fts.fts_dev = entry->fts_dev;
	}
	return entry;
}

static FTSENT *descend(struct walk *walk, FTSENT *dir, bool skip)
{
	FTSENT *first = walk->fts.fts_child;

	walk->fts.fts_child = NULL;
	skip = skip || ((walk->fts.fts_options & FTS_XDEV) && dir->fts_dev != walk->fts.fts_dev);
	if (skip || walk->names_only) {
		free_list(first);
		first = NULL;
	}
	walk->names_only = false;
	if (!skip && !first && !(first = children(walk, dir, false)) && errno) {
		dir->fts_errno = errno;
		dir->fts_info = FTS_DNR;
		return dir;
	}
	return arrive(walk, first, dir);
}

EXPORT FTSENT *fts_read(FTS *fts)
{
	struct walk *walk = ours(fts);

	if (!walk)
		return REAL(fts_read)(fts);
	FTSENT *entry = fts->fts_cur, *next = entry->fts_link, *parent = entry->fts_parent;
	if (entry == walk->top) {
		next = fts->fts_child;
		fts->fts_child = NULL;
		walk->started = true;
		return arrive(walk, next, entry);
	}
	unsigned order = entry->fts_instr;
	bool is_link = entry->fts_info == FTS_SL || entry->fts_info == FTS_SLNONE;
	entry->fts_instr = FTS_NOINSTR;
	if (order == FTS_AGAIN || (order == FTS_FOLLOW && is_link)) {
		free_list(fts->fts_child);
		fts->fts_child = NULL;
		entry->fts_info = classify(walk, entry, order == FTS_FOLLOW);
		return entry;
	}
	if (entry->fts_info == FTS_D)
		return descend(walk, entry, order == FTS_SKIP);
	free(entry);
	return arrive(walk, next, parent);
}
TWIN(fts_read, fts64_read);

EXPORT FTSENT *fts_children(FTS *fts, int options)
{
	struct walk *walk = ours(fts);

	if (!walk)
		return REAL(fts_children)(fts, options);
	errno = options && options != FTS_NAMEONLY ? EINVAL : 0;
	if (!errno && !walk->started)
		return fts->fts_child;
	if (errno || fts->fts_cur->fts_info != FTS_D)
		return NULL;
	free_list(fts->fts_child);
	walk->names_only = options;
	return fts->fts_child = children(walk, fts->fts_cur, options);
}
TWIN(fts_children, fts64_children);

EXPORT int fts_close(FTS *fts)
{
	if (!ours(fts))
		return REAL(fts_close)(fts);
	free_list(fts->fts_child);
	for (FTSENT *entry = fts->fts_cur, *parent; entry; entry = parent) {
		parent = entry->fts_parent;
		free_list(entry);
	}
	free(fts);
	return 0;
}
TWIN(fts_close, fts64_close);
