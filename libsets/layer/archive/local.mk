libcore_la_SOURCES += libsets/layer/archive/archive.c

UNIT_TESTS += tests/unit/archive
tests_unit_archive_SOURCES = tests/unit/archive.c tests/unit/packing.c tests/unit/packing.h
tests_unit_archive_LDADD = $(UNIT_LDADD)
