#include "config.h"

#include "layer/settings.h"

#include "base/value.h"

#include <errno.h>

/* It is part of the address, and was read before the walk. */
static int apply_query(struct sets_call *call, const char *value)
{
	(void)call;
	(void)value;
	return 0;
}

static int apply_max_age(struct sets_call *call, const char *value)
{
	int64_t age;

	if (sets_parse_duration(value, &age))
		return -1;
	call->fresh_after = sets_wall() - age;
	return 0;
}

static int apply_tickets(struct sets_call *call, const char *value)
{
	int64_t tickets;

	if (sets_parse_number(value, 1, 1000000, &tickets))
		return -1;
	call->tickets = (unsigned)tickets;
	return 0;
}

static int apply_max_time(struct sets_call *call, const char *value)
{
	int64_t milliseconds;

	if (sets_parse_number(value, 1, INT32_MAX, &milliseconds))
		return -1;
	call->max_time = milliseconds * SETS_MS;
	return 0;
}

static int apply_eventual(struct sets_call *call, const char *value)
{
	(void)value;
	call->eventual = true;
	return 0;
}

static int apply_whole(struct sets_call *call, const char *value)
{
	(void)value;
	call->whole = true;
	return 0;
}

static int apply_as(struct sets_call *call, const char *value)
{
	return sets_structure_parse(value, &call->structure);
}

static const struct {
	int (*apply)(struct sets_call *call, const char *value);
	const char *takes;
} settings[SETS_CUES] = {
	[SETS_CUE_QUERY] = {apply_query, ""},
	[SETS_CUE_MAX_AGE] = {apply_max_age, "a number of seconds"},
	[SETS_CUE_MAX_TIME] = {apply_max_time, "a number of milliseconds"},
	[SETS_CUE_EVENTUAL_CONSISTENCY] = {apply_eventual, ""},
	[SETS_CUE_WHOLE_FILE] = {apply_whole, ""},
	[SETS_CUE_AS] = {apply_as, SETS_STRUCTURE_FORMS},
	[SETS_CUE_TICKETS] = {apply_tickets, "a number from 1 to 1000000"},
};

int sets_cue_apply(struct sets_call *call, enum sets_cue cue, const char *value)
{
	if (!settings[cue].apply)
		return sets_fail(call, ENOTSUP, "this version does not have the cue %s",
				 sets_cues[cue].name);
	if (settings[cue].apply(call, value))
		return sets_fail(call, EINVAL, "%s takes %s, not '%s'", sets_cues[cue].name,
				 settings[cue].takes, value);
	return 0;
}
