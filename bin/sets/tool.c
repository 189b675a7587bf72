/* sets grep, sets cat and sets ls: our own tools, whoever owns their names on PATH. */
#include "config.h"

#include "sets/commands.h"

#include "wire/places.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

int sets_command_tool(int argc, char **argv)
{
	char file[16], path[PATH_MAX];
	struct sets_call call;

	(void)argc;
	snprintf(file, sizeof(file), "bin/s%s", argv[0]);
	argv[0] = file + sizeof("bin");
	if (!sets_installed_path(file, path, sizeof(path)))
		execv(path, argv);
	sets_fail_errno(&call, errno);
	return sets_command_fail(argv[0], &call);
}
