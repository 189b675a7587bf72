#include "config.h"

#include "layer/layer.h"

const struct sets_layer *const sets_all_layers[] = {
	&sets_layer_archive,
	&sets_layer_compress,
	&sets_layer_vault,
	NULL,
};
