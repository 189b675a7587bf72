#include "config.h"

#include "layer/layer.h"

const struct sets_layer *const sets_all_layers[] = {
#ifdef SETS_WITH_ARCHIVE
	&sets_layer_archive,
#endif
#ifdef SETS_WITH_COMPRESS
	&sets_layer_compress,
#endif
#ifdef SETS_WITH_VAULT
	&sets_layer_vault,
#endif
	NULL,
};
