/* scat: cat for sets. */
#include "config.h"

#include "common/follow.h"
#include "common/parts.h"
#include "common/quote.h"
#include "scat/show.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK (256 << 10)

enum {
	OPTION_HELP = 256,
	OPTION_VERSION,
	OPTION_DECOMPRESS,
	OPTION_FOLLOW
};

/* The first OWN_OPTIONS are not cat's. */
#define OWN_OPTIONS 2
static const struct option long_options[] = {
	{"decompress", no_argument, NULL, OPTION_DECOMPRESS},
	{"follow", no_argument, NULL, OPTION_FOLLOW},
	{"number-nonblank", no_argument, NULL, 'b'},
	{"number", no_argument, NULL, 'n'},
	{"squeeze-blank", no_argument, NULL, 's'},
	{"show-nonprinting", no_argument, NULL, 'v'},
	{"show-ends", no_argument, NULL, 'E'},
	{"show-tabs", no_argument, NULL, 'T'},
	{"show-all", no_argument, NULL, 'A'},
	{"help", no_argument, NULL, OPTION_HELP},
	{"version", no_argument, NULL, OPTION_VERSION},
	{0},
};

static bool decompress, follow, may_bypass;
static struct stat output;
static unsigned complaints;

static void help(void)
{
	printf("Usage: %s [OPTION...] [%s...]\n", sets_tool.name,
	       sets_tool.plain ? "FILE" : "SPEC");
	puts("Copy files to standard output. With none, or for -, copy standard input.\n\n"
	     "  -n, --number            number the lines\n"
	     "  -b, --number-nonblank   number only those that are not empty\n"
	     "  -s, --squeeze-blank     print one empty line for a run of them\n"
	     "  -E, --show-ends         mark each line's end with $\n"
	     "  -T, --show-tabs         show tabs as ^I\n"
	     "  -v, --show-nonprinting  show other unprintable bytes with ^ and M-\n"
	     "  -A, --show-all          -vET\n"
	     "  -e                      -vE\n"
	     "  -t                      -vT\n"
	     "  -u                      no effect: output is never held back");
	if (!sets_tool.plain)
		puts("      --decompress        print what compressed files and archives hold\n"
		     "      --follow            keep reading files as they grow, and new ones");
	puts("      --help              print this\n"
	     "      --version           print the version");
	sets_tool_help();
}

static _Noreturn void finish(int result)
{
	if (fclose(stdout))
		sets_tool_die("write error: %s", strerror(errno));
	exit(result);
}

static void parse_options(int argc, char **argv)
{
	const char *shorts = sets_tool_short_options("AbeEnstTuv");
	const struct option *longs =
		sets_tool_long_options(long_options + (sets_tool.plain ? OWN_OPTIONS : 0));
	struct show_options wanted = {0};

	for (int code; (code = getopt_long(argc, argv, shorts, longs, NULL)) != -1;) {
		if (code == OPTION_HELP || code == OPTION_VERSION) {
			(code == OPTION_HELP ? help : sets_tool_version)();
			finish(0);
		}
		if (code == '?') {
			fprintf(stderr, "Try '%s --help' for more information.\n", sets_tool.name);
			exit(1);
		}
		if (sets_tool_option(code, optarg))
			continue;
		decompress |= code == OPTION_DECOMPRESS;
		follow |= code == OPTION_FOLLOW;
		wanted.number |= code == 'n' || code == 'b';
		wanted.nonblank |= code == 'b';
		wanted.squeeze |= code == 's';
		wanted.ends |= code == 'E' || code == 'A' || code == 'e';
		wanted.tabs |= code == 'T' || code == 'A' || code == 't';
		wanted.nonprinting |= code == 'v' || code == 'A' || code == 'e' || code == 't';
	}
	if (follow && decompress)
		sets_tool_die("--follow cannot be used with --decompress");
	/* --stats counts only what is read through the set. */
	may_bypass = show_start(&wanted) && !sets_given.stats;
}

static void complain(const struct sets_member *member, const char *cause)
{
	const char *name = sets_name(member);
	struct sets_buf quoted = {0};

	/* Only messages depend on the locale, and loading it is a good part of a short run. */
	setlocale(LC_CTYPE, "");
	if (sets_tool.plain && sets_needs_quotes(name, ":"))
		sets_quote(&quoted, name);
	sets_tool_warn("%s: %s", quoted.data ? quoted.data : name, cause);
	sets_buf_free(&quoted);
	complaints++;
}

/* Copying the output file to itself would fill the disk. */
static bool is_output(const struct stat *input)
{
	return input->st_dev == output.st_dev && input->st_ino == output.st_ino;
}

/*
 * From file to file, the kernel can copy or share the blocks itself. Returns whether it did. When
 * it fails it has moved the descriptor past what it copied, so reading can take over.
 */
static bool copy_in_kernel(int fd)
{
	bool some = false;
	ssize_t copied;

	while ((copied = copy_file_range(fd, NULL, STDOUT_FILENO, NULL, 1 << 30, 0)) > 0)
		some = true;
	/* Files in /proc claim to be empty. */
	return some && !copied;
}

/* A bigger pipe takes fewer turns between us and its reader. */
static void widen_pipe(void)
{
	static bool done;

	if (!done && S_ISFIFO(output.st_mode) && fcntl(STDOUT_FILENO, F_GETPIPE_SZ) < 2 * BLOCK)
		fcntl(STDOUT_FILENO, F_SETPIPE_SZ, 2 * BLOCK);
	done = true;
}

/* From the descriptor if there is one. */
static void copy(struct sets_member *member, int fd)
{
	static _Alignas(4096) char block[BLOCK];
	ssize_t got;

	while ((got = fd < 0 ? sets_read(member, block, BLOCK) : read(fd, block, BLOCK)) > 0) {
		if (got == BLOCK)
			widen_pipe();
		show(block, got);
	}
	if (got < 0)
		complain(member, fd < 0 ? sets_cause(member) : strerror(errno));
}

static int copy_leaf(struct sets_member *leaf, void *unused)
{
	(void)unused;
	if (sets_errno(leaf))
		complain(leaf, sets_cause(leaf));
	else
		copy(leaf, -1);
	/* The member itself has been reported, and sets_leaves() must not say so again. */
	return sets_errno(leaf) && !(sets_traits(leaf) & SETS_IS_UNPACKED);
}

static void copy_member(struct sets_member *member)
{
	bool direct =
		S_ISREG(output.st_mode) && sets_traits(member) & (SETS_IS_LOCAL | SETS_IS_STDIN);
	int fd = direct && !sets_errno(member) ? sets_fd(member) : -1;
	struct stat input;

	if (sets_errno(member)) {
		complain(member, sets_cause(member));
	} else if (fd >= 0 && !fstat(fd, &input) && is_output(&input) &&
		   lseek(fd, 0, SEEK_CUR) < input.st_size) {
		complain(member, "input file is output file");
	} else if (decompress) {
		if (sets_leaves(member, copy_leaf, NULL) < 0)
			complain(member, sets_cause(member));
	} else if (fd < 0 || !may_bypass || !copy_in_kernel(fd)) {
		copy(member, may_bypass ? fd : -1);
	}
}

static int show_growth(const char *name, void **state, const char *bytes, size_t length,
		       int64_t offset, void *unused)
{
	struct stat input;

	(void)state, (void)unused;
	if (!offset && S_ISREG(output.st_mode) && !stat(name, &input) && is_output(&input))
		sets_tool_die("%s: input file is output file", name);
	show(bytes, length);
	return 0;
}

int main(int argc, char **argv)
{
	static char *const standard_input[] = {"-"};
	const struct sets_request request = {.flags = SETS_STDIN, .order = SETS_ORDER_SPECS};

	sets_tool_init(argv[0], "cat", 1);
	sets_tool_obey_watches(argv);
	argv[0] = (char *)sets_tool.name;
	parse_options(argc, argv);
	if (fstat(STDOUT_FILENO, &output))
		sets_tool_die("standard output: %s", strerror(errno));

	bool given = optind < argc || sets_tool.from;
	char *const *operands = given ? argv + optind : standard_input;
	size_t count = given ? argc - optind : 1;

	/* Wildcards match characters, and sort, by the locale. */
	for (size_t i = 0; i < count && !sets_tool.plain; i++) {
		if (strpbrk(operands[i], "*?[")) {
			setlocale(LC_ALL, "");
			break;
		}
	}
	if (follow) {
		int status = !!sets_follow(operands, count, &request,
					   &(struct sets_follower){.data = show_growth});
		show_finish();
		finish(status);
	}
	struct sets_set *set = sets_tool_open(operands, count, &request);
	for (struct sets_member *member; (member = sets_next(set)); sets_release(member)) {
		unsigned before = complaints;

		copy_member(member);
		sets_set_outcome(member,
				 complaints > before ? SETS_OUTCOME_FAILED : SETS_OUTCOME_DONE);
	}
	show_finish();
	finish(sets_tool_close(set, complaints > 0));
}
