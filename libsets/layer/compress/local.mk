# The tools read these files in their own process.
libcore_la_SOURCES += \
	libsets/layer/compress/index.c libsets/layer/compress/index.h \
	libsets/layer/compress/layout.h libsets/layer/compress/reader.c
libcore_la_LIBADD += $(XXHASH_LIBS) $(ZSTD_LIBS)

AM_CPPFLAGS += -DSETS_WITH_COMPRESS
liblayers_la_SOURCES += \
	libsets/layer/compress/names.c \
	libsets/layer/compress/packer.c libsets/layer/compress/packer.h \
	libsets/layer/compress/splice.c libsets/layer/compress/splice.h \
	libsets/layer/compress/stored.c libsets/layer/compress/stored.h \
	libsets/layer/compress/view.c libsets/layer/compress/view.h \
	libsets/layer/compress/writer.c
sets_SOURCES += bin/sets/compress.c
