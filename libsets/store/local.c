#include "config.h"

#include "store/local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int absolute(struct sets_call *call, const char *path, char out[PATH_MAX])
{
	return snprintf(out, PATH_MAX, "/%s", path) < PATH_MAX
		       ? 0
		       : sets_fail_errno(call, ENAMETOOLONG);
}

static int local_stat(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	char full[PATH_MAX];
	struct stat system;

	(void)store;
	(void)flags;
	if (absolute(call, path, full))
		return -1;
	if (lstat(full, &system))
		return sets_fail_errno(call, errno);
	sets_stat_from_system(st, &system);
	return 0;
}

static int local_list(struct sets_store *store, struct sets_call *call, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	char full[PATH_MAX];
	int result = 0;

	(void)store;
	if (absolute(call, path, full))
		return -1;
	DIR *dir = opendir(full);
	if (!dir)
		return sets_fail_errno(call, errno);
	while (!result) {
		struct sets_stat st;
		struct stat system;

		errno = 0;
		const struct dirent *entry = readdir(dir);
		if (!entry) {
			result = errno ? sets_fail_errno(call, errno) : 0;
			break;
		}
		const char *name = entry->d_name;
		if (!strcmp(name, ".") || !strcmp(name, "..") ||
		    strncmp(name, prefix, strlen(prefix)))
			continue;
		if (((flags & SETS_LIST_DETAILS) || entry->d_type == DT_UNKNOWN) &&
		    !fstatat(dirfd(dir), name, &system, AT_SYMLINK_NOFOLLOW)) {
			sets_stat_from_system(&st, &system);
		} else {
			sets_stat_init(&st, entry->d_type ? DTTOIF(entry->d_type) : S_IFREG);
			st.ino = entry->d_ino;
			st.partial = true;
		}
		result = each(call, name, &st, arg);
	}
	closedir(dir);
	return result;
}

static int local_readlink(struct sets_store *store, struct sets_call *call, const char *path,
			  struct sets_buf *target)
{
	char full[PATH_MAX], text[PATH_MAX];

	(void)store;
	if (absolute(call, path, full))
		return -1;
	ssize_t length = readlink(full, text, sizeof(text));
	if (length < 0)
		return sets_fail_errno(call, errno);
	sets_buf_add(target, text, (size_t)length);
	return 0;
}

static int local_open(struct sets_store *store, struct sets_call *call, const char *path,
		      unsigned flags, struct sets_file **file)
{
	char full[PATH_MAX];

	(void)store;
	(void)flags;
	if (absolute(call, path, full))
		return -1;
	/* O_NONBLOCK, so that a FIFO put in a file's place cannot hold us. */
	int fd = open(full, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return sets_fail_errno(call, errno);
	*file = sets_file_of_fd(call, fd);
	if (!*file)
		return -1;
	uint32_t mode = (*file)->stat.mode;
	if (S_ISREG(mode))
		return 0;
	sets_file_close(*file);
	*file = NULL;
	return S_ISDIR(mode) ? sets_fail_errno(call, EISDIR)
			     : sets_fail(call, ENXIO, "not a regular file");
}

struct sets_store *sets_store_local(void)
{
	static const struct sets_store_ops ops = {
		.stat = local_stat,
		.list = local_list,
		.readlink = local_readlink,
		.open = local_open,
	};
	static char id[] = "file";
	static struct sets_store store = {.ops = &ops, .references = UINT_MAX / 2, .id = id};

	return &store;
}
