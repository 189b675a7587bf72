/* Count a set's readable members in a process where no task can be started. */
#include "config.h"

#include <errno.h>
#include <sets.h>
#include <stdio.h>

int __wrap_sets_task_start(void (*run)(void *), void *arg);

int __wrap_sets_task_start(void (*run)(void *), void *arg)
{
	(void)run;
	(void)arg;
	return EAGAIN;
}

int main(int argc, char **argv)
{
	struct sets_set *set = sets_open(argv[argc - 1], NULL, NULL);
	int count = 0;
	char byte;

	if (!set)
		return 1;
	for (struct sets_member *member; (member = sets_next(set)); sets_release(member))
		count += sets_read(member, &byte, 1) == 1;
	sets_close(set);
	printf("%d\n", count);
	return 0;
}
