/* While a watch exists, a tool runs itself again under the shim, which is what obeys watches. */
#include "config.h"

#include "common/tool.h"

#include "shim/program.h"
#include "wire/places.h"
#include "wire/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool any_watch(void)
{
	int fd = sets_registry_open(false);
	unsigned ops = 0;

	if (fd < 0)
		return false;
	if (pread(fd, &ops, sizeof(ops), offsetof(struct sets_watch_registry, ops)) > 0 && ops) {
		struct sets_watch_registry *registry = sets_registry_map(fd);

		if (registry && !sets_registry_update(fd, registry, NULL))
			ops = registry->ops;
	}
	close(fd);
	return ops;
}

void sets_tool_obey_watches(char **argv)
{
	const char *others = sets_env_get(NULL, "LD_PRELOAD");
	const char *former = getenv(SETS_OBEY_VARIABLE);
	char shim[PATH_MAX], self[PATH_MAX];

	if (former) {
		if (*former)
			setenv("LD_PRELOAD", former, 1);
		else
			unsetenv("LD_PRELOAD");
		unsetenv(SETS_OBEY_VARIABLE);
		return;
	}
	if ((others && strstr(others, SETS_SHIM_FILE)) ||
	    sets_env_get(NULL, SETS_UNWATCHED_VARIABLE) || !any_watch())
		return;
	char *preload =
		sets_installed_path("lib/" SETS_SHIM_FILE, shim, sizeof(shim))
			? NULL
			: sets_format("%s%s%s", others ? others : "", others ? ":" : "", shim);
	if (preload && strpbrk(shim, " :"))
		errno = EINVAL;
	else if (preload && !setenv(SETS_OBEY_VARIABLE, others ? others : "", 1) &&
		 !setenv("LD_PRELOAD", preload, 1))
		execv(realpath("/proc/self/exe", self) ? self : "/proc/self/exe", argv);
	sets_tool_die("cannot preload %s to obey the watches: %s", shim, strerror(errno));
}
