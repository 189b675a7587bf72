include_HEADERS += libsets/include/sets.h
libcore_la_SOURCES += \
	libsets/set/appetite.c \
	libsets/set/apply.c \
	libsets/set/bounds.c \
	libsets/set/content.c \
	libsets/set/cursor.c libsets/set/cursor.h \
	libsets/set/deal.c \
	libsets/set/direct.c \
	libsets/set/draw.c \
	libsets/set/info.c \
	libsets/set/job.c \
	libsets/set/lead.c libsets/set/lead.h \
	libsets/set/pour.c libsets/set/pour.h \
	libsets/set/member.c \
	libsets/set/object.c libsets/set/object.h \
	libsets/set/options.c \
	libsets/set/queue.c libsets/set/queue.h \
	libsets/set/roster.c \
	libsets/set/set.c libsets/set/set.h \
	libsets/set/shard.c \
	libsets/set/split.h \
	libsets/set/writer.c

# It is never unloaded, since idle threads of its own outlive the sets that started them.
lib_LTLIBRARIES += libsets-client.la
libsets_client_la_SOURCES =
libsets_client_la_LIBADD = libcore.la
libsets_client_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete -Wl,--gc-sections \
	-Wl,--version-script=$(srcdir)/libsets/set/client.map
EXTRA_libsets_client_la_DEPENDENCIES = libsets/set/client.map
EXTRA_DIST += libsets/set/client.map libsets/set/sets.pc.in

# Made anew for each installation, whose prefix may not be the configured one.
nodist_pkgconfig_DATA = sets.pc
CLEANFILES += sets.pc
.PHONY: sets.pc
sets.pc:
	@rm -f $@ && sed -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' \
		-e 's|@VERSION[@]|$(VERSION)|' $(srcdir)/libsets/set/sets.pc.in >$@

UNIT_TESTS += tests/unit/sets
tests_unit_sets_SOURCES = tests/unit/sets.c $(STORE_RIG)
tests_unit_sets_LDADD = $(UNIT_LDADD)
UNIT_TESTS += tests/unit/objects
tests_unit_objects_SOURCES = tests/unit/objects.c $(STORE_RIG)
tests_unit_objects_LDADD = $(UNIT_LDADD)

check_PROGRAMS += tests/set/few_threads
tests_set_few_threads_LDADD = libcore.la
tests_set_few_threads_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=sets_task_start
check_PROGRAMS += tests/split/draw
tests_split_draw_LDADD = libcore.la
dist_man_MANS += man/sets.3 man/sets.7
