#include "config.h"

#include "name/cue.h"

#include <string.h>

const struct sets_cue_form sets_cues[SETS_CUES] = {
	[SETS_CUE_VAULT] = {".Vault", .bare = true},
	[SETS_CUE_COMPRESS] = {".Compress", .bare = true, .valued = true},
	[SETS_CUE_QUERY] = {".Query", .valued = true},
	[SETS_CUE_MAX_TIME] = {".MaxTime", .valued = true},
	[SETS_CUE_MAX_AGE] = {".MaxAge", .valued = true},
	[SETS_CUE_EVENTUAL_CONSISTENCY] = {".EventualConsistency", .bare = true},
	[SETS_CUE_WHOLE_FILE] = {".WholeFile", .bare = true},
	[SETS_CUE_AS] = {".As", .valued = true},
	[SETS_CUE_TICKETS] = {".Tickets", .valued = true},
	[SETS_CUE_HOTSPOT] = {".Hotspot", .bare = true},
	[SETS_CUE_REP_LEVEL] = {".RepLevel", .valued = true, .places = true},
	[SETS_CUE_REP_SITES] = {".RepSites", .valued = true, .places = true},
	[SETS_CUE_SITE] = {".Site", .valued = true, .places = true},
	[SETS_CUE_KEEP_TOGETHER] = {".KeepTogether", .bare = true, .places = true},
	[SETS_CUE_SYNC_LEVEL] = {".SyncLevel", .valued = true, .places = true},
};

enum sets_cue sets_cue_find(struct sets_span component, struct sets_span *value)
{
	if (component.length < 3 || component.at[0] != '.' || component.at[1] < 'A' ||
	    component.at[1] > 'Z')
		return SETS_CUE_NONE;

	const char *equals = memchr(component.at, '=', component.length);
	struct sets_span name = component, rest = {0};
	if (equals) {
		name.length = (size_t)(equals - component.at);
		rest = (struct sets_span){equals + 1, component.length - name.length - 1};
	}
	for (int cue = 0; cue < SETS_CUES; cue++) {
		if (sets_span_is(name, sets_cues[cue].name) &&
		    (equals ? sets_cues[cue].valued : sets_cues[cue].bare)) {
			if (value)
				*value = rest;
			return cue;
		}
	}
	return SETS_CUE_NONE;
}

bool sets_path_has_cue(const char *path)
{
	struct sets_span rest = {path, strlen(path)}, component;

	while (sets_path_next(&rest, &component))
		if (sets_cue_find(component, NULL) != SETS_CUE_NONE)
			return true;
	return false;
}
