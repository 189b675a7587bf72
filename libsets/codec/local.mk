libcore_la_SOURCES += \
	libsets/codec/archive.c libsets/codec/archive.h \
	libsets/codec/bzip2.c \
	libsets/codec/cache.c libsets/codec/cache.h \
	libsets/codec/catalog.c libsets/codec/catalog.h \
	libsets/codec/codec.c libsets/codec/codec.h \
	libsets/codec/decoded.c libsets/codec/decoded.h \
	libsets/codec/engine.h \
	libsets/codec/format.c libsets/codec/format.h \
	libsets/codec/gzip.c \
	libsets/codec/library.c libsets/codec/library.h \
	libsets/codec/lz4.c \
	libsets/codec/lzw.c \
	libsets/codec/points.c libsets/codec/points.h \
	libsets/codec/reader.c libsets/codec/reader.h \
	libsets/codec/seeker.c libsets/codec/seeker.h \
	libsets/codec/slice.c libsets/codec/slice.h \
	libsets/codec/spool.c libsets/codec/spool.h \
	libsets/codec/stream.c libsets/codec/stream.h \
	libsets/codec/unpack.c libsets/codec/unpack.h \
	libsets/codec/xz.c \
	libsets/codec/zip.c libsets/codec/zip.h \
	libsets/codec/zstd.c
# The other libraries are loaded on first need: see library.h.
libcore_la_LIBADD += $(ISAL_LIBS) $(ZSTD_LIBS)

UNIT_TESTS += tests/unit/codec
tests_unit_codec_SOURCES = tests/unit/codec.c tests/unit/packing.c tests/unit/packing.h
tests_unit_codec_LDADD = $(UNIT_LDADD)
