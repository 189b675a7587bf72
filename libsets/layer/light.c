/* Apart from layers.c, so that a program that uses this table links no other layer. */
#include "config.h"

#include "layer/layer.h"

const struct sets_layer *const sets_light_layers[] = {
	&sets_layer_archive,
	NULL,
};
