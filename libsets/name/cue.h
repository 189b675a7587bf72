/* Cues: the path components that change how everything after them is reached. */
#ifndef SETS_NAME_CUE_H
#define SETS_NAME_CUE_H

#include "name/name.h"

enum sets_cue {
	SETS_CUE_NONE = -1,
	SETS_CUE_VAULT,
	SETS_CUE_COMPRESS,
	SETS_CUE_QUERY,
	SETS_CUE_MAX_TIME,
	SETS_CUE_MAX_AGE,
	SETS_CUE_EVENTUAL_CONSISTENCY,
	SETS_CUE_WHOLE_FILE,
	SETS_CUE_AS,
	SETS_CUE_TICKETS,
	SETS_CUE_HOTSPOT,
	SETS_CUE_REP_LEVEL,
	SETS_CUE_REP_SITES,
	SETS_CUE_SITE,
	SETS_CUE_KEEP_TOGETHER,
	SETS_CUE_SYNC_LEVEL,
	SETS_CUES
};

struct sets_cue_form {
	const char *name;
	bool bare;   /* it may stand alone */
	bool valued; /* it may be followed by =VALUE */
	bool places; /* it places copies, and so has a meaning only in a group */
};

extern const struct sets_cue_form sets_cues[SETS_CUES];

/* The cue that a component spells. If value is not NULL, it gets what follows the =. */
enum sets_cue sets_cue_find(struct sets_span component, struct sets_span *value);

/* Whether any component of a path spells a cue. */
bool sets_path_has_cue(const char *path);

#endif
