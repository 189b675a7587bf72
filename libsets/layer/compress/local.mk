# The tools read these files in their own process.
libcore_la_SOURCES += \
	libsets/layer/carry.h \
	libsets/layer/compress/index.c libsets/layer/compress/index.h \
	libsets/layer/compress/layout.h libsets/layer/compress/reader.c
libcore_la_LIBADD += $(XXHASH_LIBS) $(ZSTD_LIBS)

liblayers_la_SOURCES += \
	libsets/layer/compress/names.c \
	libsets/layer/compress/packer.c libsets/layer/compress/packer.h \
	libsets/layer/compress/splice.c libsets/layer/compress/splice.h \
	libsets/layer/compress/stored.c libsets/layer/compress/stored.h \
	libsets/layer/compress/view.c libsets/layer/compress/view.h \
	libsets/layer/compress/writer.c
sets_SOURCES += bin/sets/compress.c
dist_man_MANS += man/sets-compress.1

STORE_RIG = tests/unit/store_rig.c tests/unit/store_rig.h
UNIT_TESTS += tests/unit/local_commit tests/unit/compress tests/unit/compress_names
tests_unit_local_commit_SOURCES = tests/unit/local_commit.c $(STORE_RIG)
tests_unit_local_commit_LDADD = $(UNIT_LDADD)
tests_unit_compress_SOURCES = tests/unit/compress.c tests/unit/compress_rig.h $(STORE_RIG)
tests_unit_compress_LDADD = $(UNIT_LDADD)
tests_unit_compress_names_SOURCES = tests/unit/compress_names.c $(STORE_RIG)
tests_unit_compress_names_LDADD = $(UNIT_LDADD)

check_PROGRAMS += bench/view
bench_view_SOURCES = bench/view.c
bench_view_LDADD = liblayers.la libcore.la
