libserver_la_SOURCES += \
	libsets/group/content.c \
	libsets/group/find.c libsets/group/find.h \
	libsets/group/format.c libsets/group/format.h \
	libsets/group/group.h \
	libsets/group/jobs.c libsets/group/jobs.h \
	libsets/group/lookup.c libsets/group/members.c libsets/group/memory.c \
	libsets/group/notes.c libsets/group/notes.h \
	libsets/group/parts.h libsets/group/place.c libsets/group/publish.c \
	libsets/group/send.c libsets/group/settle.c libsets/group/store.c \
	libsets/group/verdict.c \
	libsets/daemon/groups.c libsets/wire/group.h
libserver_la_LIBADD += $(XXHASH_LIBS)

sets_SOURCES += bin/sets/repair.c

UNIT_TESTS += tests/unit/group
tests_unit_group_SOURCES = tests/unit/group.c $(STORE_RIG)
tests_unit_group_LDADD = $(UNIT_LDADD)
dist_man_MANS += man/sets-groups.7
