/* sets sync: storing what is pending, and settling the writes that were kept. */
#include "config.h"

#include "sets/commands.h"
#include "sets/sync.h"

#include "name/name.h"
#include "wire/group.h"
#include "wire/places.h"
#include "wire/session.h"
#include "wire/write.h"

#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct tally {
	unsigned failed, kept;
};

static int print_failure(struct sets_call *call, struct sets_msg *reply, void *arg)
{
	struct tally *tally = arg;
	struct sets_call failure;

	(void)call;
	if (reply->op != SETS_OP_PART)
		return 0;
	const char *name = sets_msg_get_text(reply), *cause = sets_msg_get_text(reply);
	const char *id = sets_msg_get_text(reply);
	sets_fail(&failure, EIO, "%s%s%s", cause, *id ? "; kept as " : "", id);
	tally->failed += sets_command_fail(name, &failure);
	tally->kept += *id != '\0';
	return 0;
}

static int ask_to_sync(uint32_t op, const char *run, unsigned flags)
{
	unsigned char fields[128];
	struct tally tally = {0};
	struct sets_call call;
	struct sets_msg request;

	sets_call_init(&call);
	sets_msg_init(&request, op, fields, sizeof(fields));
	sets_msg_put_text(&request, run);
	if (sets_ask(&call, flags, &request, print_failure, &tally) && call.error != ESRCH)
		return sets_command_fail(NULL, &call);
	if (tally.kept)
		fputs("sets: 'sets sync' tries kept writes again; see 'sets sync --help'\n",
		      stderr);
	return tally.failed > 0;
}

static char run_mark[40];

void sets_sync_begin(void)
{
	snprintf(run_mark, sizeof(run_mark), "%d-%" PRIx64, getpid(), sets_wall());
	setenv(SETS_RUN_VARIABLE, run_mark, 1);
}

/* A daemon that died with files open has left word of them, for the next one to report. */
int sets_sync_end(void)
{
	char path[PATH_MAX];
	bool left = !sets_dir_path(NULL, SETS_DIR_RUN, SETS_ROSTER_FILE, path, sizeof(path)) &&
		    !access(path, F_OK);

	return ask_to_sync(SETS_OP_WRITE_SYNC, run_mark, left ? 0 : SETS_CONNECT_EXISTING);
}

static void count_files(const char *folder, const char *what, const char *advice)
{
	char path[PATH_MAX];
	unsigned count = 0;

	if (sets_dir_path(NULL, SETS_DIR_STATE, folder, path, sizeof(path)))
		return;
	DIR *dir = opendir(path);
	if (!dir)
		return;
	for (const struct dirent *entry; (entry = readdir(dir));)
		count += *entry->d_name != '.';
	closedir(dir);
	if (count)
		printf("%s: %u; 'sets sync' %s\n", what, count, advice);
}

void sets_command_list_kept(void)
{
	count_files(SETS_KEPT_DIR, "kept writes", "tries them again");
	count_files(SETS_PENDING_DIR, "pending in groups", "finishes them");
	count_files(SETS_NOTICES_DIR, "conflicts or losses in groups", "shows them");
}

static int settle(const char *id, enum sets_settlement how, const char *to)
{
	unsigned char fields[SETS_NAME_MAX + PATH_MAX];
	struct sets_call call;
	struct sets_msg request;
	struct sets_name parsed;
	bool relative = *to && *to != '/' && !sets_name_parse(to, &parsed) &&
			parsed.spelling == SETS_SPELT_PATH;
	char *cwd = relative ? getcwd(NULL, 0) : strdup("");
	char *name = cwd ? sets_path_join(cwd, to) : NULL;
	int result = name ? 0 : sets_fail_errno(&call, errno);

	if (name) {
		sets_call_init(&call);
		sets_msg_init(&request, SETS_OP_WRITE_SETTLE, fields, sizeof(fields));
		sets_msg_put_text(&request, id);
		sets_msg_put(&request, how);
		sets_msg_put_text(&request, name);
		result = request.bad ? sets_fail_errno(&call, ENAMETOOLONG)
				     : sets_ask(&call, 0, &request, NULL, NULL);
	}
	free(cwd);
	free(name);
	return result ? sets_command_fail(id, &call) : 0;
}

static int help(void)
{
	puts("Usage: sets sync\n"
	     "       sets sync [--force | --discard] ID...\n"
	     "       sets sync --to NAME ID\n"
	     "Store every pending write, try again those that were kept after a failure, make\n"
	     "the copies that groups still lack, and wait until all would survive a power cut.\n"
	     "With an ID, settle that kept write.\n\n"
	     "  --force    store it over whatever the file now holds\n"
	     "  --to NAME  store it as a new file\n"
	     "  --discard  give it up");
	return 0;
}

int sets_command_sync(int argc, char **argv)
{
	static const struct option options[] = {{"force", no_argument, NULL, SETS_SETTLE_FORCE},
						{"to", required_argument, NULL, SETS_SETTLE_SAVE},
						{"discard", no_argument, NULL, SETS_SETTLE_DISCARD},
						{"help", no_argument, NULL, 'h'},
						{0}};
	enum sets_settlement how = SETS_SETTLE_RETRY;
	const char *to = "";
	int status = 0;

	for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (option == 'h')
			return help();
		if (option == '?' || option == ':')
			return sets_command_misused(
				"%s '%s'", option == '?' ? "unknown option" : "no name after",
				argv[optind - 1]);
		if (how != SETS_SETTLE_RETRY)
			return sets_command_misused("only one of --force, --to and --discard");
		how = option;
		to = how == SETS_SETTLE_SAVE ? optarg : "";
	}
	if (how == SETS_SETTLE_SAVE && (!*to || argc - optind != 1))
		return sets_command_misused("--to takes a name and one kept write's id");
	if (how != SETS_SETTLE_RETRY && optind == argc)
		return sets_command_misused(
			"a kept write's id is needed; 'sets status' lists them");
	if (optind == argc) {
		status = ask_to_sync(SETS_OP_WRITE_SYNC, "", 0);
		status |= ask_to_sync(SETS_OP_GROUP_SYNC, "", 0);
		sync();
	}
	for (int i = optind; i < argc; i++)
		status |= settle(argv[i], how, to);
	return status;
}
