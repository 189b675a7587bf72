libcore_la_SOURCES += libsets/layer/layer.h libsets/layer/space.h
liblayers_la_SOURCES += libsets/layer/layers.c
libcore_la_SOURCES += libsets/layer/light.c
