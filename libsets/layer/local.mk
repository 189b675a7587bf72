libcore_la_SOURCES += \
	libsets/layer/attach.c libsets/layer/layer.h libsets/layer/light.c \
	libsets/layer/settings.c libsets/layer/settings.h \
	libsets/layer/space.c libsets/layer/space.h libsets/layer/top.c \
	libsets/layer/walk.c libsets/layer/walk.h
liblayers_la_SOURCES += libsets/layer/layers.c
