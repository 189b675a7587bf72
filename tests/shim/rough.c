/* rough CASE FILE COPY: read FILE in circumstances that are hard on a preload, and check it. */
#include "config.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 6
#define ROUNDS 40
#define PIECE 3000
#define SMALL_STACK 4096

#define CHECK(condition)                                                                           \
	((condition) ? (void)0                                                                     \
		     : (void)(dprintf(2, "line %d: %s: %m\n", __LINE__, #condition), _exit(1)))

static const char *path, *expected;
static off_t size;
static int shared;
static volatile sig_atomic_t handled;

static void check_piece(int fd, unsigned long seed)
{
	off_t offset = (off_t)(seed * 2654435761U % (unsigned long)(size - PIECE));
	char bytes[PIECE];

	CHECK(pread(fd, bytes, PIECE, offset) == PIECE && !memcmp(bytes, expected + offset, PIECE));
}

static void check_anew(unsigned long seed)
{
	int fd = open(path, O_RDONLY);
	struct stat st;

	CHECK(fd >= 0 && !fstat(fd, &st) && st.st_size == size);
	check_piece(fd, seed);
	check_piece(shared, seed + 1);
	CHECK(!close(fd));
}

static void *read_often(void *number)
{
	for (unsigned long round = 0; round < ROUNDS; round++)
		check_anew(*(unsigned long *)number * 1000 + round);
	return NULL;
}

/* Children are forked while the threads are in the middle of the shim. */
static void threads(void)
{
	pthread_t readers[THREADS];
	unsigned long numbers[THREADS];
	int status;

	for (size_t i = 0; i < THREADS; i++) {
		numbers[i] = i;
		CHECK(!pthread_create(&readers[i], NULL, read_often, &numbers[i]));
	}
	for (unsigned long i = 0; i < 20; i++) {
		if (!fork()) {
			check_anew(i);
			_exit(0);
		}
		CHECK(wait(&status) > 0 && !status);
	}
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(readers[i], NULL);
}

static void read_in_handler(int number)
{
	int error = errno;

	if (handled < ROUNDS)
		check_anew((unsigned long)number + (unsigned long)handled++);
	errno = error;
}

/* There is no SA_RESTART, and still no call may fail with EINTR. */
static void signals(void)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = read_in_handler}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	for (unsigned long round = 0; handled < ROUNDS; round++)
		check_anew(round);
}

static void closing(void)
{
	struct stat st;

	check_anew(1);
	closefrom(3);
	int own = open("own", O_WRONLY | O_CREAT | O_TRUNC, 0600);
	shared = open(path, O_RDONLY);
	CHECK(own == 3 && shared == 4);
	check_anew(2);
	CHECK(!fstat(own, &st) && !st.st_size && dup(0) == 5);

	setrlimit(RLIMIT_NOFILE, &(struct rlimit){6, 6});
	CHECK(open(path, O_RDONLY) < 0 && errno == EMFILE);
}

static void miss_in_handler(int number)
{
	char *here = __builtin_frame_address(0);
	struct stat st;

	(void)number;
	memset(here - 4 * SMALL_STACK, 'x', 3 * SMALL_STACK);
	handled = open("missing/file", O_RDONLY) < 0 && errno == ENOENT && !stat(".", &st) &&
		  !close(open(path, O_RDONLY));
	for (int i = SMALL_STACK + 1; i <= 4 * SMALL_STACK; i++)
		handled = handled && here[-i] == 'x';
}

/* On ordinary files: errno, a pending message of dlerror, and the stack of a signal handler. */
static void ordinary(void)
{
	struct stat st;
	char byte;

	CHECK(!dlopen("missing.so", RTLD_NOW));
	errno = EDOM;
	int fd = open(path, O_RDONLY);
	CHECK(!fstat(fd, &st) && read(fd, &byte, 1) == 1 && lseek(fd, 0, SEEK_END) == size);
	CHECK(!stat(".", &st) && !access("..", F_OK) && !close(fd) && errno == EDOM);
	CHECK(stat("missing/.", &st) && errno == ENOENT);
	CHECK(read(open(".", O_RDONLY), &byte, 1) < 0 && errno == EISDIR);
	CHECK(read(-1, &byte, 1) < 0 && errno == EBADF);
	CHECK(((int (*)(const char *, int))dlsym(RTLD_DEFAULT, "access"))(NULL, 0) &&
	      errno == EFAULT);
	CHECK(!dlopen("missing.so", RTLD_NOW) && unlink("missing") && dlerror());
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = miss_in_handler}, NULL);
	raise(SIGUSR1);
	CHECK(handled);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {{"threads", threads},
		     {"signals", signals},
		     {"closing", closing},
		     {"ordinary", ordinary}};

	CHECK(argc == 4);
	path = argv[2];
	int copy = open(argv[3], O_RDONLY);
	size = lseek(copy, 0, SEEK_END);
	expected = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, copy, 0);
	shared = open(path, O_RDONLY);
	CHECK(size > PIECE && expected != MAP_FAILED && shared >= 0);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
