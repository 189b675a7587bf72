/* ftw(3) and nftw(3), for a walk with a root of ours, on top of fts.c. */
#include "config.h"

#include "shim/route.h"

#include "wire/frame.h"

#include <fts.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef int old_visit_fn(const char *path, const struct stat *st, int type);
typedef int visit_fn(const char *path, const struct stat *st, int type, struct FTW *place);

struct walk {
	old_visit_fn *old_visit;
	visit_fn *visit;
	int flags;
	FTS *fts;
	int origin; /* the working directory, with FTW_CHDIR */
	void *seen; /* a tree of the directories, when links are followed */
};

static int by_identity(const void *a, const void *b)
{
	const struct stat *first = a, *second = b;

	return first->st_dev != second->st_dev
		       ? (first->st_dev < second->st_dev ? -1 : 1)
		       : (first->st_ino > second->st_ino) - (first->st_ino < second->st_ino);
}

/* 1 the first time, then 0; or -1. */
static int is_new(struct walk *walk, const struct stat *st)
{
	if (tfind(st, &walk->seen, by_identity))
		return 0;
	struct stat *copy = malloc(sizeof(*copy));
	if (copy && tsearch(memcpy(copy, st, sizeof(*copy)), &walk->seen, by_identity))
		return 1;
	free(copy);
	return -1;
}

static int report(struct walk *walk, FTSENT *entry, int type)
{
	struct FTW place = {entry->fts_pathlen - entry->fts_namelen, entry->fts_level};

	if (walk->old_visit)
		return walk->old_visit(entry->fts_path, entry->fts_statp,
				       type == FTW_SLN ? FTW_NS : type);
	if ((walk->flags & FTW_CHDIR) && place.base && chdir(strndupa(entry->fts_path, place.base)))
		return -1;
	int result = walk->visit(entry->fts_path, entry->fts_statp, type, &place);
	return (walk->flags & FTW_CHDIR) && fchdir(walk->origin) ? -1 : result;
}

/* Pass over a directory's content and its second visit. */
static void leave(struct walk *walk, FTSENT *dir)
{
	fts_set(walk->fts, dir, FTS_SKIP);
	fts_read(walk->fts);
}

static int enter(struct walk *walk, FTSENT *dir)
{
	int fresh = walk->flags & FTW_PHYS ? 1 : is_new(walk, dir->fts_statp);

	if (fresh <= 0) {
		leave(walk, dir);
		return fresh;
	}
	if (!fts_children(walk->fts, 0) && errno) {
		if (errno != EACCES)
			return -1;
		leave(walk, dir);
		return report(walk, dir, FTW_DNR);
	}
	int result = walk->flags & FTW_DEPTH ? 0 : report(walk, dir, FTW_D);
	if (result)
		leave(walk, dir);
	return result;
}

static int step(struct walk *walk, FTSENT *entry)
{
	bool foreign = (walk->flags & FTW_MOUNT) && entry->fts_level && entry->fts_info != FTS_NS &&
		       entry->fts_statp->st_dev != walk->fts->fts_dev;

	if (foreign && entry->fts_info == FTS_D)
		leave(walk, entry);
	switch (foreign ? FTS_DC : entry->fts_info) {
	case FTS_DC:
		return 0;
	case FTS_D:
		return enter(walk, entry);
	case FTS_DP:
		return walk->flags & FTW_DEPTH ? report(walk, entry, FTW_DP) : 0;
	case FTS_DNR:
		return sets_refuse(entry->fts_errno);
	case FTS_NS:
		if (!entry->fts_level || (entry->fts_errno != EACCES && entry->fts_errno != ENOENT))
			return sets_refuse(entry->fts_errno);
		return report(walk, entry, FTW_NS);
	case FTS_SL:
		return report(walk, entry, FTW_SL);
	case FTS_SLNONE:
		return report(walk, entry, FTW_SLN);
	default:
		return report(walk, entry, FTW_F);
	}
}

static int visit_all(struct walk *walk)
{
	for (FTSENT *entry; (entry = fts_read(walk->fts));) {
		int result = step(walk, entry);

		if (!(walk->flags & FTW_ACTIONRETVAL) ||
		    (result != FTW_SKIP_SUBTREE && result != FTW_SKIP_SIBLINGS)) {
			if (result)
				return result;
		} else if (result == FTW_SKIP_SIBLINGS) {
			while ((entry = entry->fts_link))
				fts_set(walk->fts, entry, FTS_SKIP);
		}
	}
	return errno ? -1 : 0;
}

static int walk_tree(struct walk *walk, const char *root)
{
	size_t length = strlen(root);
	struct stat st;
	int result = -1;

	/* Slashes at the end are dropped, unless they lead into an archive. */
	while (length > 1 && root[length - 1] == '/')
		length--;
	char *path = strndupa(root, length);
	if (root[length] && (stat(path, &st) || !S_ISDIR(st.st_mode)))
		path = strndupa(root, length + 1);

	walk->origin = walk->flags & FTW_CHDIR ? open(".", O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if (walk->origin >= 0 || !(walk->flags & FTW_CHDIR))
		walk->fts = fts_open(
			(char *[]){path, NULL},
			FTS_NOCHDIR | (walk->flags & FTW_PHYS ? FTS_PHYSICAL : FTS_LOGICAL), NULL);
	if (walk->fts) {
		result = visit_all(walk);
		fts_close(walk->fts);
	}
	if (walk->origin >= 0)
		sets_wire_close(walk->origin);
	tdestroy(walk->seen, free);
	return result;
}

EXPORT int nftw(const char *root, visit_fn *visit, int descriptors, int flags)
{
	if (!sets_watching(WATCH_WALKS) && !sets_is_ours(AT_FDCWD, root, 0))
		return REAL(nftw)(root, visit, descriptors, flags);
	return walk_tree(&(struct walk){.visit = visit, .flags = flags}, root);
}
TWIN(nftw, nftw64);

EXPORT int ftw(const char *root, old_visit_fn *visit, int descriptors)
{
	if (!sets_watching(WATCH_WALKS) && !sets_is_ours(AT_FDCWD, root, 0))
		return REAL(ftw)(root, visit, descriptors);
	return walk_tree(&(struct walk){.old_visit = visit}, root);
}
TWIN(ftw, ftw64);
