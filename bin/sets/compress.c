/* sets compress, decompress, compact and info: local files, in this process. */
#include "config.h"

#include "sets/commands.h"

#include "base/value.h"
#include "codec/decoded.h"
#include "layer/compress/stored.h"
#include "name/cue.h"
#include "store/local.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK (1 << 20)

/* A regular file, by its real name. */
struct subject {
	const char *name; /* as typed or found */
	bool typed;	  /* not found in a directory, so it may not be passed over in silence */
	struct sets_stored stored;
	struct sets_stat st;
	const struct sets_shape *shape; /* from --layout, or NULL */
};

struct command {
	const char *usage;
	int (*each)(struct sets_call *call, const struct subject *subject);
	bool takes_layout;
	bool follows; /* symbolic links that are operands */
};

static int pass_over(struct sets_call *call, const struct subject *subject, const char *why)
{
	return subject->typed ? sets_fail(call, EINVAL, "%s", why) : 0;
}

/* Whether the copy reads back as the original does. */
static int check(struct sets_call *call, struct sets_file *original, const struct sets_stored *copy)
{
	char *bytes = malloc(2 * CHUNK);
	struct sets_file *file = NULL;
	ssize_t got = -1;

	if (!bytes)
		sets_fail_errno(call, ENOMEM);
	else if (!sets_stored_open(copy, call, SETS_OPEN_SEQUENTIAL, &file))
		got = CHUNK;
	for (int64_t offset = 0; got == CHUNK; offset += CHUNK) {
		ssize_t wanted = sets_file_read_all(original, call, bytes, CHUNK, offset);

		got = wanted < 0 ? -1
				 : sets_file_read_all(file, call, bytes + CHUNK, CHUNK, offset);
		if (got >= 0 && (got != wanted || memcmp(bytes, bytes + CHUNK, (size_t)got)))
			got = sets_fail(call, EIO, "the new file does not read back the same");
	}
	sets_file_close(file);
	free(bytes);
	return got < 0 ? -1 : 0;
}

static int unchanged(struct sets_call *call, const struct subject *subject)
{
	struct sets_stat now;

	if (sets_store_stat(subject->stored.store, call, subject->stored.path, 0, &now))
		return -1;
	return strcmp(now.version, subject->st.version)
		       ? sets_fail(call, ESTALE, "it changed meanwhile, and was left as it is")
		       : 0;
}

/* Refuse a name that is taken, or that would make two files one name in a view. */
static int vacant(struct sets_call *call, const struct subject *subject, const char *stem,
		  const struct sets_codec *codec)
{
	for (const struct sets_codec *const *other = sets_codecs;; other++) {
		char path[PATH_MAX + 8];

		snprintf(path, sizeof(path), "/%s%s", stem, *other ? (*other)->suffix : "");
		if ((codec || !*other) && strcmp(path + 1, subject->stored.path) &&
		    !faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW))
			return sets_fail(call, EEXIST, "%s already exists", strrchr(path, '/') + 1);
		if (!*other)
			return 0;
	}
}

/* Write the content under a passing name, with the original's mode, time and owner, and check it.
 */
static int copy(struct sets_call *call, const struct subject *subject,
		const struct sets_stored *draft, struct sets_shape shape)
{
	struct sets_attributes owner = {subject->st.mode, subject->st.uid, subject->st.gid,
					SETS_NO_TIME};
	struct sets_file *content;
	struct sets_stat st;

	if (sets_stored_open(&subject->stored, call, SETS_OPEN_SEQUENTIAL, &content))
		return -1;
	struct sets_change change = sets_change_of(content);
	change.exclusive = change.durable = true;
	change.mode = S_IFREG | 0600;
	change.mtime = subject->st.mtime;
	int result = sets_stored_commit(draft, call, shape, &change, &st);
	if (!result)
		result = check(call, content, draft);
	sets_file_close(content);
	if (result || !sets_store_set_attributes(draft->store, call, draft->path, &owner))
		return result;

	/* Another user's file becomes ours, and must not run as us. */
	owner.mode &= ~(uint32_t)(S_ISUID | S_ISGID);
	owner.uid = SETS_NO_OWNER;
	if (!sets_store_set_attributes(draft->store, call, draft->path, &owner))
		return 0;
	owner.gid = SETS_NO_OWNER;
	return sets_store_set_attributes(draft->store, call, draft->path, &owner);
}

static atomic_bool interrupted;
static volatile sig_atomic_t interrupt;

static void note_interrupt(int number)
{
	interrupt = number;
	interrupted = true;
}

/* What such a program wrote later would go to a file that has no name any more. */
static int without_writers(struct sets_call *call, const struct subject *subject)
{
	int fd = open(subject->name, O_RDONLY | O_CLOEXEC);
	bool busy = fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) && errno == EAGAIN;

	if (fd >= 0)
		close(fd);
	return busy ? sets_fail(call, EBUSY, "it is open for writing, and was left as it is") : 0;
}

/* By a commit, which no write through a view can come between. */
static int replace(struct sets_call *call, const struct subject *subject,
		   const struct sets_stored *draft)
{
	struct sets_change change = sets_change_of(NULL);
	struct sets_stat st;

	if (sets_store_open(draft->store, call, draft->path, 0, &change.content))
		return -1;
	change.base = subject->st.version;
	change.mtime = subject->st.mtime;
	change.durable = true;
	if (draft->codec == &sets_codec_zstd)
		sets_index_fence(&change);
	int result = sets_store_commit(draft->store, call, subject->stored.path, &change, &st);
	sets_file_close(change.content);
	return result;
}

static void discard(const char *path)
{
	struct sets_call call;

	sets_call_init(&call);
	sets_store_remove(sets_store_local(), &call, path, false);
}

static int supersede(struct sets_call *call, const struct subject *subject,
		     const struct sets_stored *draft, const char *target)
{
	if (sets_store_rename(draft->store, call, draft->path, target, SETS_RENAME_NOREPLACE))
		return -1;
	if (!sets_store_sync(draft->store, call, target) && !unchanged(call, subject) &&
	    !sets_store_remove(draft->store, call, subject->stored.path, false))
		return 0;
	discard(target);
	return -1;
}

/* Store the file anew with this codec, or plain. The original goes last of all. */
static int convert(struct sets_call *call, const struct subject *subject,
		   const struct sets_codec *codec, struct sets_shape shape)
{
	const struct sets_stored *old = &subject->stored;
	const char *slash = strrchr(old->path, '/');
	char stem[PATH_MAX], target[PATH_MAX + 8], beside[PATH_MAX + 64];
	struct sets_stored draft = {old->store, beside, codec};
	bool in_place = codec == old->codec;

	if (!in_place && subject->st.nlink > 1)
		return sets_fail(call, EMLINK, "it has other hard links, and was left as it is");
	snprintf(stem, sizeof(stem), "%.*s",
		 (int)(strlen(old->path) - (old->codec ? strlen(old->codec->suffix) : 0)),
		 old->path);
	snprintf(target, sizeof(target), "%s%s", stem, codec ? codec->suffix : "");
	snprintf(beside, sizeof(beside), "%.*s.sets-converting-%d",
		 slash ? (int)(slash + 1 - old->path) : 0, old->path, (int)getpid());
	if ((!in_place && vacant(call, subject, stem, codec)) || without_writers(call, subject))
		return -1;

	int result = copy(call, subject, &draft, shape) || sets_call_check(call) ||
				     without_writers(call, subject)
			     ? -1
		     : in_place ? replace(call, subject, &draft)
				: supersede(call, subject, &draft, target);
	discard(beside);
	return result;
}

/* Returns as sets_index_load() does. */
static int load_index(struct sets_call *call, const struct subject *subject,
		      struct sets_index *index)
{
	struct sets_file *raw;

	*index = (struct sets_index){0};
	if (sets_store_open(subject->stored.store, call, subject->stored.path, 0, &raw))
		return -1;
	int result = sets_index_load(call, raw, index);
	sets_file_close(raw);
	return result;
}

static int compress(struct sets_call *call, const struct subject *subject)
{
	struct sets_shape shape, has;

	if (subject->shape)
		shape = *subject->shape;
	else if (sets_shape_parse(call, NULL, &shape))
		return -1;
	if (sets_stored_shape(&subject->stored, call, &has) &&
	    (!subject->shape || (has.layout == shape.layout && has.block_size == shape.block_size)))
		return 0;
	/* Other programs may depend on a .tar.gz that happens to lie in a directory. */
	if (subject->stored.codec && !subject->typed &&
	    !sets_stored_shape(&subject->stored, call, &has))
		return 0;
	return convert(call, subject, &sets_codec_zstd, shape);
}

static int decompress(struct sets_call *call, const struct subject *subject)
{
	return subject->stored.codec ? convert(call, subject, NULL, (struct sets_shape){0})
				     : pass_over(call, subject, "not a compressed file's name");
}

/* The bytes before the table that are in no frame of content. */
static int64_t waste(const struct sets_index *index)
{
	int64_t bytes = index->end - SETS_LAYOUT_HEADER;

	for (size_t i = 0; i < index->count; i++)
		bytes -= index->blocks[i].stored;
	return bytes;
}

static bool is_compact(const struct sets_index *index)
{
	if (index->shape.layout == SETS_STREAM)
		return index->count <= 1;
	for (size_t i = 0; i + 1 < index->count; i++)
		if (index->blocks[i].length != index->shape.block_size)
			return false;
	/* A padded file's slack is renewed, block by block. */
	return !index->scattered && !waste(index);
}

static int compact(struct sets_call *call, const struct subject *subject)
{
	const struct sets_codec *codec = subject->stored.codec;
	struct sets_index index;

	if (!codec)
		return pass_over(call, subject, "not a compressed file's name");
	int ours = load_index(call, subject, &index);
	struct sets_shape shape = index.shape;
	bool needless = ours > 0 ? is_compact(&index) : !subject->typed;

	sets_index_free(&index);
	if (ours < 0 || (!ours && sets_shape_parse(call, "stream", &shape)))
		return -1;
	return needless ? 0 : convert(call, subject, codec, shape);
}

static void print_size(const char *label, int64_t bytes)
{
	char text[SETS_SIZE_TEXT];

	printf("  %-11s %lld (%s)\n", label, (long long)bytes, sets_size_text(bytes, text));
}

static int info(struct sets_call *call, const struct subject *subject)
{
	struct sets_stored stored = subject->stored;
	struct sets_file *file;
	struct sets_index index;

	if (sets_store_open(stored.store, call, stored.path, 0, &file))
		return -1;
	int result = sets_codec_of_file(file, call, &stored.codec);
	sets_file_close(file);
	if (result || (!stored.codec && !subject->typed))
		return result;
	if (sets_stored_open(&stored, call, SETS_OPEN_SEQUENTIAL, &file))
		return -1;
	int64_t size = sets_decoded_size(file, call);
	sets_file_close(file);
	int ours = size < 0 ? -1 : load_index(call, subject, &index);
	if (ours < 0)
		return -1;

	sets_command_put(subject->name, stdout);
	printf("\n  %-11s %s\n", "format:", stored.codec ? stored.codec->name : "plain");
	if (ours) {
		printf("  %-11s %s\n", "layout:", sets_layout_name(index.shape.layout));
		if (index.shape.layout != SETS_STREAM)
			print_size("block size:", index.shape.block_size);
		printf("  %-11s %zu\n", "frames:", index.count);
	}
	print_size("content:", size);
	print_size("stored:", subject->st.size);
	if (subject->st.size)
		printf("  %-11s %.2f\n", "ratio:", (double)size / (double)subject->st.size);
	if (ours) {
		print_size("waste:", waste(&index));
		printf("  %-11s %s\n", "zstd -d:",
		       index.scattered ? "refuses it until 'sets compact'" : "reads it");
	}
	sets_index_free(&index);
	return 0;
}

static bool is_plain_path(const char *text)
{
	struct sets_name name;

	return !sets_name_parse(text, &name) && name.spelling == SETS_SPELT_PATH &&
	       !sets_path_has_cue(text);
}

static int visit(const struct command *command, struct sets_call *call, const FTSENT *entry,
		 const struct sets_shape *shape)
{
	struct subject subject = {
		.name = entry->fts_path, .typed = !entry->fts_level, .shape = shape};
	char path[PATH_MAX];

	if (entry->fts_info == FTS_D || entry->fts_info == FTS_DP)
		return 0;
	if (entry->fts_errno && subject.typed && !is_plain_path(subject.name))
		return sets_fail(call, EINVAL, "this command takes only ordinary local paths");
	if (entry->fts_errno)
		return sets_fail_errno(call, entry->fts_errno);
	if (entry->fts_info != FTS_F)
		return pass_over(call, &subject, "not a regular file");
	/* Journals and drafts, and what marks a vault. */
	if (!subject.typed &&
	    (!strncmp(entry->fts_name, ".sets-", 6) || !strcmp(entry->fts_name, ".Vault")))
		return 0;
	if (!realpath(entry->fts_path, path))
		return sets_fail_errno(call, errno);

	const char *base = strrchr(path, '/') + 1;
	subject.stored =
		(struct sets_stored){sets_store_local(), path + 1,
				     sets_codec_of_name((struct sets_span){base, strlen(base)})};
	if (sets_store_stat(subject.stored.store, call, subject.stored.path, 0, &subject.st))
		return -1;
	return command->each(call, &subject);
}

static bool is_vault(const FTSENT *entry)
{
	char marker[PATH_MAX];

	snprintf(marker, sizeof(marker), "%s/.Vault", entry->fts_path);
	return entry->fts_info == FTS_D && !access(marker, F_OK);
}

static int walk(const struct command *command, char *operand, const struct sets_shape *shape)
{
	FTS *tree =
		fts_open((char *[]){operand, NULL},
			 FTS_PHYSICAL | FTS_NOCHDIR | (command->follows ? FTS_COMFOLLOW : 0), NULL);
	struct sets_call call;
	int status = 0;

	sets_call_init(&call);
	call.stop = &interrupted;
	if (!tree) {
		sets_fail_errno(&call, errno);
		return sets_command_fail(operand, &call);
	}
	for (FTSENT *entry; !interrupted && (entry = fts_read(tree));) {
		int result = visit(command, &call, entry, shape);

		/* Renaming a vault's files would destroy it. */
		if (is_vault(entry)) {
			fts_set(tree, entry, FTS_SKIP);
			result = entry->fts_level ? 0 : sets_fail(&call, EINVAL, "it is a vault");
		}
		if (result && !interrupted)
			status = sets_command_fail(entry->fts_path, &call);
	}
	fts_close(tree);
	return status;
}

static int run(const struct command *command, int argc, char **argv)
{
	static const struct option options[] = {
		{"layout", required_argument, NULL, 'l'}, {"help", no_argument, NULL, 'h'}, {0}};
	struct sets_shape shape, *chosen = NULL;
	struct sets_call call;
	int status = 0;

	for (int option; (option = getopt_long(argc, argv, ":", options + !command->takes_layout,
					       NULL)) != -1;) {
		if (option == 'h')
			return printf("Usage: sets %s %s\nsets-compress(1) says more.\n", argv[0],
				      command->usage) < 0;
		if (option == ':')
			return sets_command_misused("--layout needs a value");
		if (option != 'l')
			return optopt ? sets_command_misused("unknown option '-%c'", optopt)
				      : sets_command_misused("unknown option '%s'",
							     argv[optind - 1]);
		if (sets_shape_parse(&call, optarg, chosen = &shape))
			return sets_command_misused("%s", call.cause);
	}
	if (optind == argc)
		return sets_command_misused("a path is needed");

	signal(SIGIO, SIG_IGN); /* from a lease */
	/* An interrupted conversion removes its draft. */
	static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
	for (size_t i = 0; i < SETS_COUNT(endings); i++)
		if (signal(endings[i], note_interrupt) == SIG_IGN)
			signal(endings[i], SIG_IGN);
	for (int i = optind; i < argc; i++)
		status |= walk(command, argv[i], chosen);
	if (interrupted) {
		signal(interrupt, SIG_DFL);
		raise(interrupt);
	}
	return status;
}

int sets_command_compress(int argc, char **argv)
{
	static const struct command command = {
		"[--layout L[,BYTES]] PATH...\n"
		"Replace each file, or each one below a directory, with a checked NAME.zst.\n\n"
		"  --layout stream    one frame: the best ratio, read from the start\n"
		"           blocks    random reads and appends (the default)\n"
		"           chained   random rewrites; 'sets compact' reclaims their space\n"
		"           padded    random rewrites, in place\n"
		"  BYTES is the size of a block, from 4K to 16M.\n",
		compress, .takes_layout = true};

	return run(&command, argc, argv);
}

int sets_command_decompress(int argc, char **argv)
{
	static const struct command command = {.usage = "PATH...\nReplace each compressed file, or "
							"each one below a directory, with "
							"its content.",
					       .each = decompress};

	return run(&command, argc, argv);
}

int sets_command_compact(int argc, char **argv)
{
	static const struct command command = {
		.usage =
			"PATH...\nRewrite each compressed file in order, without what changes have "
			"left behind.",
		.each = compact};

	return run(&command, argc, argv);
}

int sets_command_info(int argc, char **argv)
{
	static const struct command command = {
		.usage = "FILE...\nShow each file's format, layout, ratio and waste.",
		.each = info,
		.follows = true};

	return run(&command, argc, argv);
}
