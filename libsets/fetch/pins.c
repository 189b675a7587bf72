/* A pin is a file: its specification as it may be shown, a NUL, and its entries' names, each with a
 * NUL. */
#include "config.h"

#include "fetch/pins.h"

#include "base/io.h"
#include "base/map.h"
#include "name/name.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define PREFIX "pin-"
#define NEW_FILE "new-pin"
#define PIN_MAX ((size_t)1 << 30)

/* One that a job is making. */
struct making {
	LIST_ENTRY(making) link;
	pid_t job;
	struct sets_map names;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int dir = -1;
static struct sets_map pinned;
static struct sets_buf shown;
static LIST_HEAD(, making) makings;
static atomic_bool any;

static int add_name(struct sets_map *names, const char *name)
{
	char *copy = sets_map_get(names, name) ? NULL : strdup(name);

	if (!copy || !sets_map_put(names, copy, copy))
		return sets_map_get(names, name) ? 0 : -1;
	free(copy);
	return -1;
}

static void read_pin(const char *file_name, struct sets_map *names, struct sets_buf *lines)
{
	int fd = openat(dir, file_name, O_RDONLY | O_CLOEXEC);
	struct sets_call call = {0};
	struct sets_file *file = fd < 0 ? NULL : sets_file_of_fd(&call, fd);
	struct sets_buf text = {0};

	if (file && !sets_file_slurp(file, &call, PIN_MAX, &text) && text.length) {
		if (lines)
			sets_buf_printf(lines, "pinned: %s\n", text.data);
		for (size_t at = strlen(text.data) + 1; at < text.length;
		     at += strlen(text.data + at) + 1)
			add_name(names, text.data + at);
	}
	sets_file_close(file);
	sets_buf_free(&text);
}

static void reload(void)
{
	int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);

	if (!stream)
		return;
	sets_map_free(&pinned, free);
	sets_buf_free(&shown);
	for (const struct dirent *file; (file = readdir(stream));)
		if (!strncmp(file->d_name, PREFIX, strlen(PREFIX)))
			read_pin(file->d_name, &pinned, &shown);
	closedir(stream);
	any = pinned.count || !LIST_EMPTY(&makings);
}

void sets_pins_load(int cache)
{
	pthread_mutex_lock(&lock);
	if (dir >= 0)
		close(dir);
	mkdirat(cache, "pins", 0700);
	dir = openat(cache, "pins", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	reload();
	pthread_mutex_unlock(&lock);
}

static bool is_pinned(const char *name)
{
	const struct making *making;

	LIST_FOREACH (making, &makings, link)
		if (sets_map_get(&making->names, name))
			return true;
	return sets_map_get(&pinned, name);
}

bool sets_pins_has(const char *name)
{
	if (!any)
		return false;
	pthread_mutex_lock(&lock);
	bool has = is_pinned(name);
	pthread_mutex_unlock(&lock);
	return has;
}

static struct making *making_of(pid_t job)
{
	struct making *making;

	LIST_FOREACH (making, &makings, link)
		if (making->job == job)
			break;
	return making;
}

bool sets_pins_making(const struct sets_call *call)
{
	if (!any)
		return false;
	pthread_mutex_lock(&lock);
	bool making = making_of(call->job);
	pthread_mutex_unlock(&lock);
	return making;
}

bool sets_pins_touch(const struct sets_call *call, const char *name, struct sets_entry *entry)
{
	if (!any)
		return false;
	pthread_mutex_lock(&lock);
	struct making *making = making_of(call->job);
	if (making && !add_name(&making->names, name) && entry)
		entry->changed = true;
	bool has = is_pinned(name);
	pthread_mutex_unlock(&lock);
	return has;
}

/* That of this job, and those of jobs that have died. */
static void drop_makings(pid_t job)
{
	for (struct making *making = LIST_FIRST(&makings), *next; making; making = next) {
		next = LIST_NEXT(making, link);
		if (making->job != job && !kill(making->job, 0))
			continue;
		LIST_REMOVE(making, link);
		sets_map_free(&making->names, free);
		free(making);
	}
}

static int begin(struct sets_call *call)
{
	struct making *making = calloc(1, sizeof(*making));

	if (!making)
		return sets_fail_errno(call, ENOMEM);
	making->job = call->job;
	LIST_INSERT_HEAD(&makings, making, link);
	any = true;
	return 0;
}

static int write_pin(struct sets_call *call, const char *file_name, const char *spec,
		     const struct sets_map *names)
{
	char public[SETS_NAME_MAX];
	struct sets_buf text = {0};
	size_t cursor = 0;

	if (sets_name_public(spec, public, sizeof(public)) < 0)
		return sets_fail_errno(call, ENAMETOOLONG);
	sets_buf_add(&text, public, strlen(public) + 1);
	for (const char *name; (name = sets_map_next(names, &cursor));)
		sets_buf_add(&text, name, strlen(name) + 1);

	int fd = text.failed
			 ? -1
			 : openat(dir, NEW_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int result = fd < 0 || sets_write_all(fd, text.data, text.length) || syncfs(fd) ||
				     renameat(dir, NEW_FILE, dir, file_name) || fsync(dir)
			     ? sets_fail(call, errno, "cannot record the pin: %s", strerror(errno))
			     : 0;
	if (fd >= 0)
		close(fd);
	sets_buf_free(&text);
	return result;
}

int sets_pins_change(struct sets_call *call, enum sets_pinning step, const char *spec)
{
	char file_name[sizeof(PREFIX) + SETS_DIGEST_TEXT] = PREFIX;
	int result = 0;

	sets_digest_text(spec, strlen(spec), file_name + strlen(PREFIX));
	pthread_mutex_lock(&lock);
	struct making *making = making_of(call->job);
	if (making && step == SETS_PIN_ADD)
		read_pin(file_name, &making->names, NULL);
	if (step == SETS_PIN_END || step == SETS_PIN_ADD)
		result =
			making ? write_pin(call, file_name, spec, &making->names)
			       : sets_fail(call, EIO, "setsd stopped while the pin was being made");
	else if (step == SETS_PIN_REMOVE && unlinkat(dir, file_name, 0))
		result = sets_fail(call, errno, "%s",
				   errno == ENOENT ? "it is not pinned; 'sets status' lists what is"
						   : strerror(errno));
	drop_makings(call->job);
	reload();
	if (step == SETS_PIN_BEGIN)
		result = begin(call);
	pthread_mutex_unlock(&lock);
	return result;
}

void sets_pins_status(struct sets_buf *text)
{
	pthread_mutex_lock(&lock);
	sets_buf_add(text, shown.data, shown.length);
	pthread_mutex_unlock(&lock);
}
