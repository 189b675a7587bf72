/* sets repair: restoring the missing copies of a group's files. */
#include "config.h"

#include "sets/commands.h"

#include "base/settings.h"
#include "name/name.h"
#include "wire/group.h"
#include "wire/session.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct repair {
	const char *name;
	int status;
};

static int print_reply(struct sets_call *call, struct sets_msg *reply, void *arg)
{
	struct repair *self = arg;
	struct sets_call fault;

	(void)call;
	if (reply->op != SETS_OP_PART) {
		int64_t files = sets_msg_get(reply), copied = sets_msg_get(reply);

		sets_command_put(self->name, stdout);
		printf(": files: %" PRId64 ", copies made: %" PRId64
		       ", old objects removed: %" PRId64 "\n",
		       files, copied, sets_msg_get(reply));
		return 0;
	}
	const char *name = sets_msg_get_text(reply), *text = sets_msg_get_text(reply);
	if (sets_msg_get(reply)) {
		sets_fail(&fault, EIO, "%s", text);
		self->status = sets_command_fail(name, &fault);
		return 0;
	}
	sets_command_put(name, stdout);
	fputs(": ", stdout);
	sets_command_put(text, stdout);
	putchar('\n');
	return 0;
}

/* A bare word is a group; a relative path may lead into one through a link. */
static char *whole_name(const char *operand)
{
	if (!strchr(operand, '/'))
		return sets_format(SETS_ROOT "/group/%s", operand);
	if (*operand == '/' || strstr(operand, "://"))
		return strdup(operand);
	char *cwd = getcwd(NULL, 0), *name = cwd ? sets_path_join(cwd, operand) : NULL;
	free(cwd);
	return name;
}

static int repair(const char *operand, bool verify)
{
	unsigned char fields[SETS_NAME_MAX + 64];
	char *name = whole_name(operand);
	struct repair self = {name, 0};
	struct sets_call call;
	struct sets_msg request;

	sets_call_init(&call);
	sets_msg_init(&request, SETS_OP_GROUP_REPAIR, fields, sizeof(fields));
	sets_msg_put_text(&request, name ? name : "");
	sets_msg_put(&request, verify);
	if (!name || request.bad ? sets_fail_errno(&call, name ? ENAMETOOLONG : errno)
				 : sets_ask(&call, 0, &request, print_reply, &self))
		self.status = sets_command_fail(name ? name : operand, &call);
	free(name);
	return self.status;
}

static int repair_all(bool verify)
{
	struct sets_buf names = {0};
	struct sets_call call;
	int status = 0;

	sets_call_init(&call);
	if (sets_settings_groups(&call, &names) ||
	    (!names.length && sets_fail(&call, ENOENT, "the config file names no group")))
		status = sets_command_fail(NULL, &call);
	for (size_t at = 0; at < names.length; at += strlen(names.data + at) + 1)
		status |= repair(names.data + at, verify);
	sets_buf_free(&names);
	return status;
}

static int help(void)
{
	puts("Usage: sets repair [--verify] [GROUP | /sets/group/GROUP/PATH]...\n"
	     "Restore the missing copies of a group's files, keep the versions that lost a\n"
	     "conflict, and remove what is out of date. For a whole group, also fill the stores\n"
	     "that are new or have been emptied. With no operand, repair every group.\n\n"
	     "  --verify  read every copy, and replace those that are damaged");
	return 0;
}

int sets_command_repair(int argc, char **argv)
{
	static const struct option options[] = {
		{"verify", no_argument, NULL, 'v'}, {"help", no_argument, NULL, 'h'}, {0}};
	bool verify = false;
	int status = 0;

	for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (option == 'h')
			return help();
		if (option != 'v')
			return sets_command_misused("unknown option '%s'", argv[optind - 1]);
		verify = true;
	}
	if (optind == argc)
		return repair_all(verify);
	for (int i = optind; i < argc; i++)
		status |= repair(argv[i], verify);
	return status;
}
