/*
 * draw QUEUE SPEC return N: print the members drawn, after returning the first N.
 * draw QUEUE SPEC unsaved 0: the same, with checkpoints that fail.
 */
#include "config.h"

#include <errno.h>
#include <sets.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int checkpoint(void *mode)
{
	return strcmp(mode, "unsaved") ? 0 : ENOSPC;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;

	struct sets_options *options = sets_options_new();
	long returns = strtol(argv[4], NULL, 10);
	int status = 0;

	sets_options_queue(options, argv[1], NULL);
	sets_options_lease(options, INT64_MAX);
	sets_options_checkpoint(options, checkpoint, argv[3]);
	struct sets_set *set = sets_open(argv[2], options, NULL);
	sets_options_free(options);
	if (!set)
		return 2;
	for (struct sets_member *member; (member = sets_next(set)); sets_release(member)) {
		if (sets_errno(member)) {
			puts(sets_cause(member));
			status = 1;
		} else if (returns-- > 0) {
			puts("returned");
			sets_set_outcome(member, SETS_OUTCOME_RETURNED);
		} else {
			puts(sets_name(member));
		}
	}
	sets_close(set);
	return status;
}
