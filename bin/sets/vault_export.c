/*
 * sets vault export. Everything is made below one descriptor, exclusively and without following
 * links, so that no name or link in the vault can lead a write elsewhere.
 */
#include "config.h"

#include "sets/vault.h"

#include "base/io.h"
#include "store/local_write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPEN_DIR (O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW)

struct export
{
	struct sets_opened opened;
	int top, dir;
};

static int fail_writing(struct sets_call *call)
{
	return sets_fail(call, errno, "cannot write its copy: %m");
}

static int to_file(struct sets_call *call, const char *bytes, size_t length, void *fd)
{
	return sets_write_all(*(int *)fd, bytes, length) ? fail_writing(call) : 0;
}

static int to_buf(struct sets_call *call, const char *bytes, size_t length, void *arg)
{
	struct sets_buf *buf = arg;

	sets_buf_add(buf, bytes, length);
	return buf->failed ? sets_fail_errno(call, ENOMEM) : 0;
}

/* Set-id bits are left out: they would give a writer the rights of whoever exports. */
static int stamp(struct sets_visit *visit, int fd, const struct sets_dentry *entry)
{
	return sets_local_stamp(visit->call, fd, entry->head.node.mode & ~(S_ISUID | S_ISGID),
				sets_dentry_mtime(visit, entry));
}

static int export_file(struct export *self, const char *name, const struct sets_dentry *file)
{
	struct sets_visit *visit = &self->opened.visit;
	int fd = openat(self->dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return fail_writing(visit->call);
	int result = sets_vault_read(visit, file, to_file, &fd) || stamp(visit, fd, file);
	if (close(fd) && !result)
		result = fail_writing(visit->call);
	if (result)
		unlinkat(self->dir, name, 0);
	return result ? -1 : 0;
}

static int export_link(struct export *self, const char *name, const struct sets_dentry *link)
{
	struct timespec times[2] = {{.tv_nsec = UTIME_OMIT},
				    sets_local_timespec(link->head.node.mtime)};
	struct sets_buf target = {0};
	int result = sets_vault_read(&self->opened.visit, link, to_buf, &target);

	if (!result && (symlinkat(target.data ? target.data : "", self->dir, name) ||
			utimensat(self->dir, name, times, AT_SYMLINK_NOFOLLOW)))
		result = fail_writing(self->opened.call);
	sets_buf_free(&target);
	return result;
}

static int move_to(struct export *self, const char *name)
{
	int fd = openat(self->dir, name, OPEN_DIR);

	if (fd < 0)
		return fail_writing(self->opened.call);
	close(self->dir);
	self->dir = fd;
	return 0;
}

static int export_entry(struct sets_survey *survey, struct sets_found *found)
{
	struct export *self = (struct export *)survey;
	const char *name = found->entry->head.name;
	uint32_t mode = found->file->head.node.mode;

	if (!*found->path)
		return 0;
	if (S_ISDIR(mode)) {
		found->skip =
			(mkdirat(self->dir, name, 0700) && fail_writing(survey->visit->call)) ||
			move_to(self, name);
		return -found->skip;
	}
	if (found->file != found->entry && found->first_path &&
	    !linkat(self->top, found->first_path, self->dir, name, 0))
		return 0;
	return (S_ISLNK(mode) ? export_link : export_file)(self, name, found->file);
}

/* The top stays private, whatever the root's mode. */
static int leave_directory(struct sets_survey *survey, struct sets_found *found)
{
	struct export *self = (struct export *)survey;
	int left = self->dir;

	if (!*found->path)
		return 0;
	self->dir = openat(left, "..", OPEN_DIR);
	int result = self->dir < 0 ? fail_writing(survey->visit->call)
				   : stamp(survey->visit, left, found->entry);
	close(left);
	return result;
}

static int announce_stray(struct sets_survey *survey, struct sets_dentry *stray)
{
	sets_opened_say((struct sets_opened *)survey, "",
			"note: a directory that no name leads to is exported as %s",
			stray->head.name);
	return 0;
}

static int is_entry(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
}

static bool is_in_store(const struct export *self, const char *out)
{
	const struct sets_depot *depot = &self->opened.vault->depot;
	size_t length = strlen(depot->path);
	char real[PATH_MAX];

	return realpath(out, real) && !strncmp(real + 1, depot->path, length) &&
	       (!real[length + 1] || real[length + 1] == '/');
}

static int open_top(struct export *self, const char *out)
{
	struct sets_call *call = self->opened.call;
	bool made = !mkdir(out, 0700);
	struct dirent **entries;

	if (!made && errno != EEXIST)
		return sets_fail(call, errno, "%s: %m", out);
	if (is_in_store(self, out)) {
		if (made)
			rmdir(out);
		return sets_fail(call, EINVAL, "%s is in the store, where no plaintext may go",
				 out);
	}
	self->top = open(out, OPEN_DIR & ~O_NOFOLLOW);
	int count = self->top < 0 ? -1 : scandirat(self->top, ".", &entries, is_entry, NULL);
	if (count < 0)
		return sets_fail(call, errno, "%s: %m", out);
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	if (count)
		return sets_fail(call, ENOTEMPTY, "%s is not empty", out);
	self->dir = openat(self->top, ".", OPEN_DIR);
	return self->dir < 0 ? fail_writing(call) : 0;
}

int sets_vault_export(const struct sets_words *words)
{
	struct export self = {.top = -1, .dir = -1};
	struct sets_survey *survey = &self.opened.survey;
	int result = sets_opened_enter(&self.opened, words, SETS_READER);

	survey->each = export_entry;
	survey->leave = leave_directory;
	result = result || open_top(&self, words->operands[1]) || sets_survey_all(survey) ||
		 sets_survey_strays(survey, announce_stray);
	if (self.top >= 0)
		close(self.top);
	if (self.dir >= 0)
		close(self.dir);
	return sets_opened_close(&self.opened, result);
}
