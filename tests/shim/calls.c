/*
 * calls CASE DIR: make a family of libc's calls on the tree that tree.bash makes, and print what
 * they return. The output must not depend on where the tree is.
 */
#include "config.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <locale.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <wchar.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A function by its exported name, which the headers may hide or rename. */
#define CALL(type, name) ((type)dlsym(RTLD_DEFAULT, name))
#define SHOW(call) show(#call, (long)(call))

static const char *root;
static const char *const files[] = {"small.txt", "big.txt"};

static char *in_tree(const char *name)
{
	static char paths[8][PATH_MAX];
	static unsigned turn;
	char *path = paths[turn++ % COUNT(paths)];

	snprintf(path, PATH_MAX, "%s/%s", root, name);
	return path;
}

static const char *relative(const char *path)
{
	return path + strlen(root);
}

static void show(const char *what, long result)
{
	printf("%s = %ld %s\n", what, result, result < 0 ? strerror(errno) : "");
}

static void show_bytes(const char *what, const char *bytes, long length)
{
	unsigned long sum = 0;

	for (long i = 0; i < length; i++)
		sum = sum * 31 + (unsigned char)bytes[i];
	printf("%s = %ld %lx %s\n", what, length, sum, length < 0 ? strerror(errno) : "");
}

static void show_opened(const char *how, int fd)
{
	char bytes[100];

	printf("%s: descriptor %d, flags %d, ", how, fd, fcntl(fd, F_GETFD));
	show_bytes("read", bytes, read(fd, bytes, sizeof(bytes)));
	close(fd);
}

static void show_stream(const char *how, FILE *stream)
{
	char line[100];

	if (!stream)
		abort();
	printf("%s: %s", how, fgets(line, sizeof(line), stream));
	SHOW(fseek(stream, -4, SEEK_END));
	SHOW(ftell(stream));
	printf("%s", fgets(line, sizeof(line), stream));
	SHOW(fgetc(stream) == EOF && feof(stream) && !ferror(stream));
	fclose(stream);
}

static void opens(void)
{
	static const char *const plain[] = {"open", "open64", "__open", "__open_2", "__open64_2"};
	static const char *const at[] = {"openat", "openat64", "__openat_2", "__openat64_2"};
	int dir = open(root, O_PATH | O_DIRECTORY);
	wchar_t wide[20];

	for (size_t file = 0; file < COUNT(files); file++) {
		const char *name = files[file];

		for (size_t i = 0; i < COUNT(plain); i++)
			show_opened(plain[i], CALL(int (*)(const char *, int, ...),
						   plain[i])(in_tree(name), O_RDONLY));
		for (size_t i = 0; i < COUNT(at); i++)
			show_opened(at[i], CALL(int (*)(int, const char *, int, ...),
						at[i])(dir, name, O_CLOEXEC | O_NOFOLLOW));
		show_stream("fopen", fopen(in_tree(name), "r"));
		show_stream("fopen64", fopen64(in_tree(name), "rbem"));
		show_stream("freopen", freopen(in_tree(name), "r", fopen("/dev/null", "r")));
		show_stream("fdopen", fdopen(open(in_tree(name), O_RDONLY), "r"));
		FILE *stream = fopen(in_tree(name), "r");
		printf("wide: %ls", fgetws(wide, COUNT(wide), stream));
		fclose(stream);
	}
	show_opened("dots", openat(dir, "./sub/../small.txt", O_RDONLY));
	show_opened("climbing", openat(openat(dir, "sub", O_RDONLY), "../small.txt", O_RDONLY));
	show_opened("a directory", openat(dir, "sub", O_RDONLY));
	SHOW(open(in_tree("missing"), O_RDONLY));
	SHOW(open(in_tree("small.txt"), O_RDONLY | O_DIRECTORY));
	SHOW(open(in_tree("sub"), O_WRONLY));
	SHOW(open(in_tree("small.txt"), O_RDONLY | O_CREAT | O_EXCL, 0600));
	SHOW(openat(dir, "", O_RDONLY));
	SHOW(mkdir(in_tree("sub"), 0777));
	SHOW(opendir(in_tree("small.txt")) ? 0 : -1);
	SHOW(fdopendir(open(in_tree("big.txt"), O_RDONLY)) ? 0 : -1);
	SHOW(fchdir(open(in_tree("big.txt"), O_RDONLY)));
}

static void compare(const char *how, int result, const struct stat *a, const struct stat *b)
{
	printf("%s = %d, agrees: %d\n", how, result,
	       a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_mode == b->st_mode &&
		       a->st_size == b->st_size && a->st_nlink == b->st_nlink &&
		       !memcmp(&a->st_mtim, &b->st_mtim, sizeof(a->st_mtim)));
}

static void stats_of(const char *name)
{
	const char *path = in_tree(name);
	int fd = open(path, O_RDONLY);
	struct stat first, st;
	struct statx extended;
	struct statvfs volume;
	char text[PATH_MAX];

#define AGREES(call) (st = (struct stat){0}, compare(#call, call, &first, &st))
	SHOW(stat(path, &first));
	printf("%s: %o %ld\n", name, first.st_mode & S_IFMT,
	       S_ISREG(first.st_mode) ? first.st_size : 0);
	AGREES(lstat(path, &st));
	AGREES(fstat(fd, &st));
	AGREES(fstat(dup(fd), &st));
	AGREES(fstat(open(path, O_PATH), &st));
	AGREES(fstatat(fd, "", &st, AT_EMPTY_PATH));
	AGREES(fstatat(open(root, O_RDONLY), name, &st, 0));
	AGREES(CALL(int (*)(const char *, struct stat *), "stat64")(path, &st));
	AGREES(CALL(int (*)(int, const char *, struct stat *), "__xstat")(1, path, &st));
	AGREES(CALL(int (*)(int, const char *, struct stat *), "__lxstat64")(1, path, &st));
	AGREES(CALL(int (*)(int, int, struct stat *), "__fxstat")(1, fd, &st));
	snprintf(text, sizeof(text), "/dev/fd/%d", fd);
	AGREES(stat(text, &st));
	SHOW(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
	SHOW(extended.stx_ino == first.st_ino && extended.stx_mode == first.st_mode);
	SHOW(syscall(SYS_statx, AT_FDCWD, path, 0, STATX_BASIC_STATS, &extended));
	SHOW(extended.stx_ino == first.st_ino && (off_t)extended.stx_size == first.st_size);
	SHOW(access(path, R_OK));
	SHOW(eaccess(path, X_OK));
	SHOW(faccessat(AT_FDCWD, path, F_OK, AT_EACCESS));
	SHOW(readlink(path, text, sizeof(text)));
	SHOW(llistxattr(path, text, sizeof(text)) >= 0);
	SHOW(getxattr(path, "user.none", text, sizeof(text)) < 0 && errno != ENOENT);
	SHOW(statvfs(path, &volume));
	SHOW(pathconf(path, _PC_NAME_MAX));
	AGREES(stat(realpath(path, text), &st));
}

static void stats(void)
{
	struct stat st;
	char text[PATH_MAX];

	stats_of("small.txt");
	stats_of("big.txt");
	stats_of("sub");
	SHOW(stat(in_tree("missing"), &st));
	SHOW(access(in_tree("sub/missing"), F_OK));
	SHOW(getxattr(in_tree("missing"), "user.none", text, sizeof(text)));
	SHOW(realpath(in_tree("missing"), text) ? 0 : -1);

	char *top = realpath(root, NULL);
	SHOW(chdir(in_tree("sub/deep")));
	puts(getcwd(text, sizeof(text)) + strlen(top));
	SHOW(getcwd(text, 3) ? 0 : -1);
	SHOW(chdir(".."));
	char *here = get_current_dir_name(), *there = canonicalize_file_name("../sub/./deep");
	printf("%s %s\n", here + strlen(top), there + strlen(top));
	free(top);
	free(here);
	free(there);
}

static void reads_of(const char *name)
{
	static char bytes[3 << 20];
	struct iovec parts[] = {{bytes, 3}, {bytes + 3, 0}, {bytes + 3, 70000}};
	int fd = open(in_tree(name), O_RDONLY), copy = dup(fd), out = fileno(tmpfile()), ends[2];
	off_t offset = 2;

#define BYTES(call) show_bytes(#call, bytes, call)
	BYTES(read(fd, bytes, 2));
	BYTES(read(copy, bytes, 2));
	BYTES(read(fd, bytes, 0));
	BYTES(pread(fd, bytes, sizeof(bytes), 1));
	BYTES(pread(fd, bytes, 10, 1L << 40));
	BYTES(pread(fd, bytes, 10, -1));
	BYTES(readv(fd, parts, COUNT(parts)));
	BYTES(preadv(fd, parts, COUNT(parts), 1));
	BYTES(preadv2(fd, parts, COUNT(parts), -1, 0));
	BYTES(CALL(ssize_t(*)(int, void *, size_t, size_t), "__read_chk")(fd, bytes, 9, 9));
	SHOW(lseek(copy, 0, SEEK_CUR));
	SHOW(lseek(fd, -3, SEEK_END));
	BYTES(read(fd, bytes, 100));
	BYTES(read(fd, bytes, 100));
	SHOW(lseek(fd, 0, SEEK_CUR));
	SHOW(lseek(fd, 1, SEEK_DATA));
	SHOW(lseek(fd, 1, SEEK_HOLE));
	SHOW(lseek(fd, 1L << 40, SEEK_DATA));
	SHOW(lseek(fd, -(1L << 40), SEEK_END));
	SHOW(write(fd, "x", 1));

	long size = lseek(fd, 0, SEEK_END);
	show_bytes("mmap", mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, fd, 0), size);
	SHOW(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED ? -1 : 0);

	lseek(fd, 1, SEEK_SET);
	SHOW(sendfile(out, fd, NULL, 600000));
	SHOW(sendfile(out, fd, &offset, 3));
	SHOW(copy_file_range(fd, &offset, out, NULL, 500000, 0));
	SHOW(offset + lseek(fd, 0, SEEK_CUR));
	BYTES(pread(out, bytes, sizeof(bytes), 0));
	offset = 1;
	SHOW(pipe(ends));
	SHOW(splice(fd, &offset, ends[1], NULL, 4000, 0));
	BYTES(read(ends[0], bytes, sizeof(bytes)));
}

static void reads(void)
{
	for (size_t i = 0; i < COUNT(files); i++)
		reads_of(files[i]);
}

static void listings(void)
{
	DIR *dir = opendir(root);
	struct dirent **entries, *entry;
	struct stat st;
	char name[NAME_MAX + 1], records[4096];
	glob_t found;

	if (!dir)
		abort();
	while ((entry = readdir(dir)))
		if (*entry->d_name != '.' &&
		    (fstatat(dirfd(dir), entry->d_name, &st, 0) || st.st_ino != entry->d_ino ||
		     IFTODT(st.st_mode) != entry->d_type))
			printf("%s disagrees with stat\n", entry->d_name);
	rewinddir(dir);
	for (int i = 0; i < 3; i++)
		SHOW(readdir(dir) != NULL);
	long position = telldir(dir);
	snprintf(name, sizeof(name), "%s", readdir(dir)->d_name);
	seekdir(dir, position);
	SHOW(strcmp(readdir(dir)->d_name, name));
	closedir(dir);

	int fd = open(in_tree("sub"), O_RDONLY | O_DIRECTORY);
	SHOW(getdents64(fd, records, sizeof(records)));
	SHOW(syscall(SYS_getdents64, fd, records, sizeof(records)));

	int count = scandir(root, &entries, NULL, alphasort);
	for (int i = 0; i < count; i++)
		printf("scandir: %s %d\n", entries[i]->d_name, entries[i]->d_type);
	SHOW(scandirat(fd, "deep", &entries, NULL, NULL));
	SHOW(scandir(in_tree("missing"), &entries, NULL, NULL));

	SHOW(glob(in_tree("{*,*/*.[ch],s*/*/*}"), GLOB_BRACE | GLOB_MARK, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++)
		printf("glob: %s\n", relative(found.gl_pathv[i]));
	SHOW(glob(in_tree("*.none"), 0, NULL, &found));
}

static long size_of(const struct stat *st)
{
	return S_ISREG(st->st_mode) ? st->st_size : 0;
}

static int visit(const char *path, const struct stat *st, int type, struct FTW *place)
{
	printf("nftw: %s %s %d %d %ld\n", relative(path), place->level ? path + place->base : "",
	       place->level, type, size_of(st));
	return strcmp(path + place->base, "deep") || type != FTW_D ? 0 : FTW_SKIP_SUBTREE;
}

static int visit_in_place(const char *path, const struct stat *st, int type, struct FTW *place)
{
	(void)st;
	if (type == FTW_F)
		printf("chdir: %s %d\n", relative(path), access(path + place->base, F_OK));
	return 0;
}

static int old_visit(const char *path, const struct stat *st, int type)
{
	printf("ftw: %s %d %ld\n", relative(path), type, size_of(st));
	return 0;
}

/* These come in the directory's own order, so the test sorts the lines. */
static void walks(void)
{
	SHOW(nftw(root, visit, 8, FTW_PHYS | FTW_DEPTH));
	SHOW(nftw(root, visit, 8, FTW_ACTIONRETVAL | FTW_MOUNT));
	SHOW(nftw(root, visit_in_place, 8, FTW_CHDIR));
	SHOW(ftw(root, old_visit, 8));
	SHOW(ftw(in_tree("missing"), old_visit, 8));
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void traverse(int options)
{
	FTS *fts =
		fts_open((char *[]){in_tree("sub"), in_tree("small.txt"), in_tree("missing"), NULL},
			 options, by_name);

	for (FTSENT *entry; (entry = fts_read(fts));) {
		printf("fts: %s %s %d %d %ld\n", relative(entry->fts_path), entry->fts_name,
		       entry->fts_level, entry->fts_info,
		       entry->fts_info == FTS_F && !(options & FTS_NOSTAT)
			       ? size_of(entry->fts_statp)
			       : 0);
		if ((options & FTS_LOGICAL) && !strcmp(entry->fts_name, "deep")) {
			fts_set(fts, entry, entry->fts_info == FTS_D ? FTS_SKIP : FTS_NOINSTR);
			continue;
		}
		for (FTSENT *child = fts_children(fts, 0); child; child = child->fts_link)
			printf("  child: %s\n", child->fts_name);
	}
	SHOW(errno);
	SHOW(fts_close(fts));
}

static void traversals(void)
{
	traverse(FTS_PHYSICAL | FTS_NOCHDIR);
	traverse(FTS_LOGICAL | FTS_SEEDOT);
}

static void finish(const char *how, pid_t child)
{
	int status = -1;

	waitpid(child, &status, 0);
	printf("%s: %d\n", how, status);
}

static void spawn(char *const *argv, char *const *env, const char *dir, const char *input)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addchdir_np(&actions, dir);
	posix_spawn_file_actions_addopen(&actions, 7, input, O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, 7, 0);
	posix_spawn_file_actions_addclose(&actions, 7);
	int error = posix_spawnp(&child, *argv, &actions, NULL, argv, env);
	if (error)
		printf("posix_spawn: %s\n", strerror(error));
	else
		finish("posix_spawn", child);
#if __GLIBC_PREREQ(2, 39)
	int handle;
	siginfo_t end = {0};

	error = pidfd_spawnp(&handle, *argv, &actions, NULL, argv, env);
	if (!error && (waitid(P_PIDFD, (id_t)handle, &end, WEXITED) || close(handle)))
		error = errno;
	printf("pidfd_spawn: %s, status %d\n", strerror(error), end.si_status);
#endif
	posix_spawn_file_actions_destroy(&actions);
}

static __attribute__((noinline)) pid_t first_line(void)
{
	pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (!child) {
		execlp("sed", "sed", "1q", NULL);
		_exit(1);
	}
	return child;
}

/* sed and sha1sum read through stdio; with an empty environment they lack the shim. */
static void children(void)
{
	char *none[] = {NULL}, *sum[] = {"sha1sum", NULL}, bytes[10];

	for (size_t i = 0; i < COUNT(files); i++) {
		spawn(sum, environ, root, files[i]);
		spawn(sum, none, "/", in_tree(files[i]));
		close(0);
		SHOW(open(in_tree(files[i]), O_RDONLY));
		pid_t child = fork();
		if (!child)
			_exit(read(0, bytes, 2) != 2);
		finish("fork", child);
		SHOW(lseek(0, 0, SEEK_CUR));
		SHOW(system("sed 1q")); /* NOLINT(cert-env33-c) */
		finish("vfork", first_line());
		if (!(child = fork()))
			execle("/usr/bin/sha1sum", "sha1sum", NULL, none);
		finish("exec without the shim", child);
	}
	spawn((char *[]){"ls", NULL}, environ, in_tree("sub"), "one.c");
	spawn(sum, environ, root, "missing");
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {{"opens", opens},	     {"stats", stats}, {"reads", reads},
		     {"listings", listings}, {"walks", walks}, {"traversals", traversals},
		     {"children", children}};

	setlocale(LC_ALL, "");
	setvbuf(stdout, NULL, _IOLBF, 0);
	closefrom(3);
	for (size_t i = 0; argc == 3 && i < COUNT(cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			root = argv[2];
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
