/* The cues that change a call rather than add a layer. */
#ifndef SETS_LAYER_SETTINGS_H
#define SETS_LAYER_SETTINGS_H

#include "base/call.h"
#include "name/cue.h"

/* value is "" if the cue has none. One that is not built fails with ENOTSUP. */
int sets_cue_apply(struct sets_call *call, enum sets_cue cue, const char *value);

#endif
