/* sets link: a lasting name, as a symbolic link to its form under /sets. */
#include "config.h"

#include "sets/commands.h"

#include "base/buf.h"
#include "name/name.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int spell(struct sets_call *call, const char *typed, char rooted[PATH_MAX])
{
	struct sets_name name = {0};
	const char *fault = *typed ? sets_name_parse(typed, &name) : "a name cannot be empty";
	char cwd[PATH_MAX], *absolute = NULL;

	if (fault)
		return sets_fail(call, EINVAL, "%s", fault);
	if (name.user.at && (name.scheme->web || memchr(name.user.at, ':', name.user.length)))
		return sets_fail(
			call, EINVAL,
			"anyone can read a link, so it must hold no password: use ~/.netrc");
	if (name.spelling == SETS_SPELT_PATH && *typed != '/' &&
	    (!getcwd(cwd, sizeof(cwd)) ||
	     !(typed = absolute = sets_format("%s/%s", cwd[1] ? cwd : "", typed))))
		return sets_fail_errno(call, errno);
	ssize_t length = sets_name_rooted(typed, rooted, PATH_MAX);
	free(absolute);
	return length < 0 ? sets_fail_errno(call, ENAMETOOLONG) : 0;
}

int sets_command_link(int argc, char **argv)
{
	char rooted[PATH_MAX];
	struct sets_call call;

	if (argc > 1 && !strcmp(argv[1], "--")) {
		argc--;
		argv++;
	} else if (argc > 1 && *argv[1] == '-') {
		return sets_command_misused("unknown option '%s'", argv[1]);
	}
	if (argc != 3)
		return sets_command_misused("a name and a link are needed");
	sets_call_init(&call);
	if (spell(&call, argv[1], rooted))
		return sets_command_fail(argv[1], &call);
	if (symlink(rooted, argv[2])) {
		sets_fail_errno(&call, errno);
		return sets_command_fail(argv[2], &call);
	}
	return 0;
}
