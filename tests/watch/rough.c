/* A handler in C whose conduct depends on the name of the file. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <sets-watch.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first two reads are allowed, so that the next comes by the lane. */
static void read_file(struct sets_watch_request *request, const char *name)
{
	if (sets_watch_number(request, SETS_WATCH_OFFSET) < 2) {
		usleep(20000);
	} else if (!strcmp(name, "hang")) {
		sleep(30);
	} else if (!strcmp(name, "die")) {
		_exit(7);
	} else if (!strcmp(name, "long")) {
		sets_watch_answer(request, sets_watch_number(request, SETS_WATCH_LENGTH) + 1);
	} else if (!strcmp(name, "deny")) {
		sets_watch_deny(request, EDQUOT);
	} else if (!strcmp(name, "stand")) {
		printf("standing for %s\n", sets_watch_text(request, SETS_WATCH_COMMAND));
		fflush(stdout);
		sets_watch_stand(request);
	}
}

static void handle(struct sets_watch_request *request, void *content)
{
	const char *name = strrchr(sets_watch_text(request, SETS_WATCH_PATH), '/') + 1;
	enum sets_watch_op op = sets_watch_op(request);

	if (op == SETS_WATCH_READ)
		read_file(request, name);
	else if (op == SETS_WATCH_READDIR)
		sets_watch_entry(request, "\xff", S_IFREG);
	else if (op == SETS_WATCH_OPEN && !strcmp(name, "\xff"))
		sets_watch_supply(request, content, 3);
	else if (!strcmp(name, "\xff"))
		sets_watch_describe(request, S_IFREG | 0640, 3, 86400);
}

int main(void)
{
	static char content[] = "a\0\xfe";

	return sets_watch_serve(SETS_WATCH_OPEN | SETS_WATCH_READ | SETS_WATCH_STAT |
					SETS_WATCH_READDIR,
				handle, content) != 0;
}
