#include "config.h"

#include "group/notes.h"

#include "base/buf.h"
#include "base/io.h"
#include "fetch/cache.h"
#include "name/name.h"
#include "wire/places.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "sets note 1"
#define NOTE_MAX ((size_t)4 * SETS_NAME_MAX)

static int open_folder(const char *folder, bool create)
{
	char path[PATH_MAX];

	if (sets_dir_path(NULL, SETS_DIR_STATE, folder, path, sizeof(path)))
		return -1;
	int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir >= 0 || errno != ENOENT || !create || sets_make_dirs(path, S_IRWXU))
		return dir;
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void name_note(const char *group, const char *path, char name[SETS_DIGEST_TEXT])
{
	char key[SETS_NAME_MAX + 64];

	snprintf(key, sizeof(key), "%s/%s", group, path);
	sets_digest_text(key, strlen(key), name);
}

/* Not truncated: what a crash leaves of a note's rewriting is still a note. */
int sets_note_write(struct sets_call *call, const char *folder, const struct sets_note *note,
		    bool durable)
{
	char name[SETS_DIGEST_TEXT];
	struct sets_buf text = {0};
	int dir = open_folder(folder, true), result = 0;

	name_note(note->group, note->path, name);
	sets_buf_printf(&text, MAGIC "%c%s%c%s%c%s%c", 0, note->group, 0, note->path, 0, note->text,
			0);
	int fd =
		dir < 0 ? -1 : openat(dir, name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0 || text.failed || sets_write_all(fd, text.data, text.length) ||
	    (durable && (fsync(fd) || fsync(dir))))
		result = sets_fail(call, errno == ENOENT ? EIO : errno,
				   "cannot note it in the state directory: %s", strerror(errno));
	if (fd >= 0)
		close(fd);
	if (dir >= 0)
		close(dir);
	sets_buf_free(&text);
	return result;
}

void sets_note_remove(const char *folder, const char *group, const char *path)
{
	char name[SETS_DIGEST_TEXT];
	int dir = open_folder(folder, false);

	if (dir < 0)
		return;
	name_note(group, path, name);
	unlinkat(dir, name, 0);
	close(dir);
}

static bool read_note(int dir, const char *name, char *bytes, struct sets_note *note)
{
	int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : sets_read_all(fd, bytes, NOTE_MAX);
	const char *fields[4], *at = bytes;

	if (fd >= 0)
		close(fd);
	for (size_t i = 0; i < SETS_COUNT(fields); i++) {
		fields[i] = at;
		if (at - bytes >= length || !(at = memchr(at, '\0', (size_t)(bytes + length - at))))
			return false;
		at++;
	}
	*note = (struct sets_note){fields[1], fields[2], fields[3]};
	return !strcmp(fields[0], MAGIC);
}

int sets_notes_each(const char *folder, int (*each)(const struct sets_note *note, void *arg),
		    void *arg)
{
	int fd = open_folder(folder, false), result = 0;
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	char *bytes = dir ? malloc(NOTE_MAX) : NULL;
	struct sets_note note;

	for (const struct dirent *entry; bytes && !result && (entry = readdir(dir));)
		if (*entry->d_name != '.' && read_note(fd, entry->d_name, bytes, &note))
			result = each(&note, arg);
	free(bytes);
	if (dir)
		closedir(dir);
	else if (fd >= 0)
		close(fd);
	return result;
}
