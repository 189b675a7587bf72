# The tools read these files in their own process.
libcore_la_SOURCES += \
	libsets/layer/compress/index.c libsets/layer/compress/index.h \
	libsets/layer/compress/layout.h libsets/layer/compress/reader.c
libcore_la_LIBADD += $(XXHASH_LIBS) $(ZSTD_LIBS)
