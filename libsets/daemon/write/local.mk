libserver_la_SOURCES += \
	libsets/daemon/write/commit.c \
	libsets/daemon/write/copy.h \
	libsets/daemon/write/revision.c \
	libsets/daemon/write/extents.c \
	libsets/daemon/write/extents.h \
	libsets/daemon/write/failures.c \
	libsets/daemon/write/kept.c \
	libsets/daemon/write/kept.h \
	libsets/daemon/write/open.c \
	libsets/daemon/write/pages.c \
	libsets/daemon/write/patch.c \
	libsets/daemon/write/record.c \
	libsets/daemon/write/roster.c \
	libsets/daemon/write/service.c \
	libsets/daemon/write/spill.c \
	libsets/daemon/write/stream.c \
	libsets/daemon/write/table.c \
	libsets/daemon/write/tend.c \
	libsets/daemon/write/view.c \
	libsets/wire/write.h
libserver_la_LIBADD += $(CRYPTO_LIBS)
sets_SOURCES += bin/sets/sync.c bin/sets/sync.h
dist_man_MANS += man/sets-sync.1

UNIT_TESTS += tests/unit/extents
tests_unit_extents_SOURCES = tests/unit/extents.c
tests_unit_extents_LDADD = $(UNIT_LDADD)
