#include "config.h"

#include "store_rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/wait.h>

#define CRASHED 99

struct sets_call call;
char rig_dir[PATH_MAX];
struct sets_store *rig_store;
struct sets_buf rig_trace;
int64_t rig_written;
bool rig_no_tmpfile;

static enum rig_fault fault;
static int countdown;
static bool fired;
static uint64_t random_state;
static pthread_mutex_t trace_lock = PTHREAD_MUTEX_INITIALIZER;

/* With its usual quarantine, ASan makes each fork many times slower. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "quarantine_size_mb=8";
}

static bool strikes(char letter, bool grows)
{
	pthread_mutex_lock(&trace_lock);
	sets_buf_add(&rig_trace, &letter, 1);
	pthread_mutex_unlock(&trace_lock);
	if (!countdown && !fired)
		return false;

	bool now = countdown && !--countdown;
	fired |= now;
	if (now && fault == RIG_CRASH && letter != 'w')
		_exit(CRASHED);
	errno = fault == RIG_ERROR ? EIO : ENOSPC;
	return fault == RIG_DISK_FULL ? fired && grows : now;
}

static int faulty_openat(int dir, const char *name, int flags, ...)
{
	if (rig_no_tmpfile && (flags & O_TMPFILE) == O_TMPFILE) {
		errno = EOPNOTSUPP;
		return -1;
	}
	return strikes('o', flags & (O_CREAT | O_TMPFILE)) ? -1 : openat(dir, name, flags, 0600);
}

static ssize_t faulty_pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
	struct stat st;

	if (fstat(fd, &st) || strikes('w', offset + (off_t)length > st.st_size)) {
		int error = errno;

		if (pwrite(fd, bytes, length / 2, offset) < 0 || fault == RIG_CRASH)
			_exit(CRASHED);
		errno = error;
		return -1;
	}
	__atomic_fetch_add(&rig_written, (int64_t)length, __ATOMIC_RELAXED);
	return pwrite(fd, bytes, length, offset);
}

static int faulty_ftruncate(int fd, off_t length)
{
	return strikes('t', false) ? -1 : ftruncate(fd, length);
}

/* No test cuts the power, so none waits for the disk. */
static int faulty_sync(int fd)
{
	struct stat st;

	return fstat(fd, &st) || strikes(S_ISDIR(st.st_mode) ? 'D' : 'S', false) ? -1 : 0;
}

static int faulty_fchmod(int fd, mode_t mode)
{
	return strikes('m', false) ? -1 : fchmod(fd, mode);
}

static int faulty_futimens(int fd, const struct timespec times[2])
{
	return strikes('m', false) ? -1 : futimens(fd, times);
}

static int faulty_linkat(int from_dir, const char *from, int to_dir, const char *to, int flags)
{
	return strikes('l', true) ? -1 : linkat(from_dir, from, to_dir, to, flags);
}

static int faulty_renameat2(int from_dir, const char *from, int to_dir, const char *to,
			    unsigned flags)
{
	if (rig_no_tmpfile && flags) {
		errno = EINVAL;
		return -1;
	}
	return strikes('r', false) ? -1 : renameat2(from_dir, from, to_dir, to, flags);
}

static int faulty_unlinkat(int dir, const char *name, int flags)
{
	return strikes('u', false) ? -1 : unlinkat(dir, name, flags);
}

bool rig_inject(enum rig_fault kind, int step, int (*act)(void), int *result)
{
	int status = 0;

	fault = kind;
	countdown = step;
	if (kind == RIG_CRASH) {
		pid_t child = fork();

		if (!child)
			_exit(act() ? 1 : 0);
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_true(WIFEXITED(status));
		fired = WEXITSTATUS(status) == CRASHED;
		*result = status ? -1 : 0;
	} else {
		*result = act();
	}
	bool reached = fired;
	countdown = fired = false;
	return reached;
}

int rig_setup(void **state)
{
	const char *top = getenv("TMPDIR");
	char made[PATH_MAX], home[PATH_MAX + 8];

	(void)state;
	snprintf(made, sizeof(made), "%s/sets-XXXXXX", top ? top : "/tmp");
	if (!mkdtemp(made) || chdir(made) || mkdir("work", 0755) || chdir("work"))
		return -1;
	snprintf(home, sizeof(home), "%s/home", made);
	if (setenv("SETS_HOME", home, 1) || !getcwd(made, sizeof(made)))
		return -1;
	snprintf(rig_dir, sizeof(rig_dir), "%s", made + 1);
	sets_sys = (struct sets_local_calls){faulty_openat,   faulty_pwrite, faulty_ftruncate,
					     faulty_sync,     faulty_sync,   faulty_fchmod,
					     faulty_futimens, faulty_linkat, faulty_renameat2,
					     faulty_unlinkat};
	sets_call_init(&call);
	rig_store = sets_store_local();
	rig_no_tmpfile = false;
	rig_seed(1);
	return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *place)
{
	(void)st;
	(void)type;
	return place->level ? remove(path) : 0;
}

void rig_empty(void)
{
	assert_int_equal(nftw(".", remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

int rig_teardown(void **state)
{
	char top[PATH_MAX];

	(void)state;
	sets_store_release(rig_store);
	sets_buf_free(&rig_trace);
	if (chdir("..") || !getcwd(top, sizeof(top)))
		return -1;
	rig_empty();
	return chdir("/") || rmdir(top);
}

void rig_check(long result, int error, const char *operation, int line)
{
	if ((result < 0 ? call.error : 0) != error)
		fail_msg("line %d: %s: %s", line, operation, result < 0 ? call.cause : "succeeded");
}

const char *rig_local(const char *name)
{
	static _Thread_local char paths[4][2 * PATH_MAX];
	static _Thread_local unsigned turn;
	char *path = paths[turn++ % 4];

	snprintf(path, sizeof(paths[0]), "%s%s%s", rig_dir, *name ? "/" : "", name);
	return path;
}

static const char *path_of(const char *name)
{
	return rig_store == sets_store_local() ? rig_local(name) : name;
}

static char *names[64];
static size_t name_count;

static int note_name(struct sets_call *own, const char *name, const struct sets_stat *st, void *arg)
{
	(void)own;
	(void)st;
	(void)arg;
	assert_true(name_count < SETS_COUNT(names));
	names[name_count++] = strdup(name);
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static const char *joined_names(void)
{
	static char text[8192];
	size_t length = 0;

	*text = '\0';
	qsort(names, name_count, sizeof(*names), compare_names);
	for (size_t i = 0; i < name_count; free(names[i++]))
		length += (size_t)snprintf(text + length, sizeof(text) - length, "%s%s",
					   i ? " " : "", names[i]);
	name_count = 0;
	return text;
}

const char *rig_entries(void)
{
	DIR *dir = opendir(".");

	for (const struct dirent *entry; dir && (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			note_name(NULL, entry->d_name, NULL, NULL);
	assert_true(dir && !closedir(dir));
	return joined_names();
}

const char *rig_listing(const char *prefix)
{
	assert_ok(sets_store_list(rig_store, &call, path_of(""), prefix, 0, note_name, NULL));
	return joined_names();
}

void rig_seed(uint64_t seed)
{
	random_state = seed;
}

uint32_t rig_random(uint32_t below)
{
	random_state = random_state * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)((random_state >> 32) * below >> 32);
}

void rig_text(char *bytes, size_t length)
{
	static const char words[] =
		"ash elm oak fir yew box bay fig\nlog set the and for zip tar 404\n";

	for (size_t at = 0; at < length; at += 4)
		memcpy(bytes + at, words + 4 * rig_random(16), length - at < 4 ? length - at : 4);
}

void rig_noise(char *bytes, size_t length)
{
	while (length--)
		*bytes++ = (char)rig_random(256);
}

struct endless {
	struct sets_file file, *bytes;
	bool breaks;
};

static ssize_t endless_read(struct sets_file *file, struct sets_call *own, void *bytes,
			    size_t length, int64_t offset)
{
	const struct endless *self = (struct endless *)file;
	ssize_t got =
		sets_file_read(self->bytes, own, bytes, length < 7001 ? length : 7001, offset);

	return !got && self->breaks ? sets_fail_errno(own, EPIPE) : got;
}

static void endless_close(struct sets_file *file)
{
	sets_file_close(((struct endless *)file)->bytes);
	free(file);
}

struct sets_file *rig_endless(const char *bytes, size_t length, bool breaks)
{
	static const struct sets_file_ops ops = {.read = endless_read, .close = endless_close};
	struct endless *self = malloc(sizeof(*self));

	if (!self)
		abort();
	*self = (struct endless){{.ops = &ops}, sets_file_of_bytes(&call, bytes, length), breaks};
	sets_stat_init(&self->file.stat, S_IFREG);
	return &self->file;
}

int rig_commit(const char *name, const char *bytes, size_t length, struct sets_change change)
{
	struct sets_stat st;

	if (!change.content)
		change.content = sets_file_of_bytes(&call, bytes, length);
	int result = sets_store_commit(rig_store, &call, path_of(name), &change, &st);
	sets_file_close(change.content);
	if (!result)
		assert_int_equal(st.size, length);
	return result;
}

int rig_put(const char *name, const char *text)
{
	return rig_commit(name, text, strlen(text), sets_change_of(NULL));
}

int rig_patch(const char *name, const char *bytes, size_t length, const struct sets_extent *extents,
	      size_t count)
{
	struct sets_stat st = rig_stat(name);
	struct sets_change change = sets_change_of(NULL);

	change.patch = true;
	change.base = st.version;
	change.extents = extents;
	change.extent_count = count;
	return rig_commit(name, bytes, length, change);
}

struct sets_stat rig_stat(const char *name)
{
	struct sets_stat st;

	assert_ok(sets_store_stat(rig_store, &call, path_of(name), SETS_STAT_EXACT, &st));
	return st;
}

struct sets_file *rig_open(const char *name)
{
	struct sets_file *file = NULL;

	assert_ok(sets_store_open(rig_store, &call, path_of(name), 0, &file));
	return file;
}

bool rig_file_holds(struct sets_file *file, const char *bytes, size_t length)
{
	char *found = malloc(length + 1);
	bool same = found &&
		    sets_file_read_all(file, &call, found, length + 1, 0) == (ssize_t)length &&
		    !memcmp(found, bytes, length);

	free(found);
	return same;
}

bool rig_holds(const char *name, const char *bytes, size_t length)
{
	struct sets_file *file = rig_open(name);
	bool same = rig_file_holds(file, bytes, length) && rig_stat(name).size == (int64_t)length;

	sets_file_close(file);
	return same;
}

bool rig_says(const char *name, const char *text)
{
	return rig_holds(name, text, strlen(text));
}

void rig_write_raw(const char *name, const char *mode, const void *bytes, size_t length)
{
	FILE *file = fopen(name, mode);

	assert_true(file && fwrite(bytes, 1, length, file) == length && !fclose(file));
}

struct sets_buf rig_read_raw(const char *name)
{
	struct sets_file *file = sets_file_of_fd(&call, open(name, O_RDONLY));
	struct sets_buf buf = {0};

	assert_non_null(file);
	assert_ok(sets_file_slurp(file, &call, SIZE_MAX, &buf));
	sets_file_close(file);
	return buf;
}
