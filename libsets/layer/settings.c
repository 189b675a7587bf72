#include "config.h"

#include "layer/settings.h"

#include "base/value.h"

#include <errno.h>
#include <string.h>

/* The walk sees to it. */
static int apply_nothing(struct sets_call *call, const char *value)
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

static int apply_hotspot(struct sets_call *call, const char *value)
{
	(void)value;
	call->hotspot = true;
	return 0;
}

/* A number of copies from `least` on, stored so that 0 is left to mean none. */
static int apply_count(const char *value, int least, uint8_t *count)
{
	int64_t number;

	if (sets_parse_number(value, least, SETS_GROUP_STORES_MAX, &number))
		return -1;
	*count = (uint8_t)(number + 1 - least);
	return 0;
}

static int apply_rep_level(struct sets_call *call, const char *value)
{
	return apply_count(value, 1, &call->placement.copies);
}

static int apply_rep_sites(struct sets_call *call, const char *value)
{
	return apply_count(value, 1, &call->placement.sites);
}

static int apply_sync_level(struct sets_call *call, const char *value)
{
	return apply_count(value, 0, &call->placement.sync);
}

static int apply_site(struct sets_call *call, const char *value)
{
	if (!*value || strlen(value) >= SETS_SITE_MAX)
		return -1;
	memcpy(call->placement.site, value, strlen(value) + 1);
	return 0;
}

static const struct {
	int (*apply)(struct sets_call *call, const char *value);
	const char *takes;
} settings[SETS_CUES] = {
	[SETS_CUE_QUERY] = {apply_nothing, ""},
	[SETS_CUE_MAX_AGE] = {apply_max_age, "a number of seconds"},
	[SETS_CUE_MAX_TIME] = {apply_max_time, "a number of milliseconds"},
	[SETS_CUE_EVENTUAL_CONSISTENCY] = {apply_eventual, ""},
	[SETS_CUE_WHOLE_FILE] = {apply_whole, ""},
	[SETS_CUE_AS] = {apply_as, SETS_STRUCTURE_FORMS},
	[SETS_CUE_TICKETS] = {apply_tickets, "a number from 1 to 1000000"},
	[SETS_CUE_HOTSPOT] = {apply_hotspot, ""},
	[SETS_CUE_REP_LEVEL] = {apply_rep_level, "a number of copies from 1 to 32"},
	[SETS_CUE_REP_SITES] = {apply_rep_sites, "a number of sites from 1 to 32"},
	[SETS_CUE_SITE] = {apply_site, "the name of a site"},
	[SETS_CUE_KEEP_TOGETHER] = {apply_nothing, ""},
	[SETS_CUE_SYNC_LEVEL] = {apply_sync_level, "a number of copies from 0 to 32"},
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
