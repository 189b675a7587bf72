#include "config.h"

#include "set/pour.h"

#include "set/set.h"

#include <errno.h>

struct counting {
	struct sets_basin basin;
	struct sets_set *set;
	int64_t bytes;
};

static int count(struct sets_basin *basin, struct sets_call *call, int64_t bytes)
{
	struct counting *self = (struct counting *)basin;

	(void)call;
	self->set->counters[SETS_COUNT_BYTES] += bytes;
	self->bytes += bytes;
	return 0;
}

int sets_member_pour(struct sets_member *member, struct sets_call *call, int fd)
{
	struct sets_file *file = (struct sets_file *)sets_content_file(member);
	struct counting counting = {{fd, count}, member->set, 0};

	if (!file)
		return sets_fail_errno(call, ENOTSUP);
	if (!sets_file_pour(file, call, &counting.basin))
		return 0;
	member->set->counters[SETS_COUNT_BYTES] -= counting.bytes;
	return -1;
}
