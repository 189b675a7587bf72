include_HEADERS += libsets/include/sets-watch.h
libcore_la_SOURCES += libsets/wire/watch.c libsets/wire/watch.h
libsets_la_SOURCES += libsets/wire/watch.c \
	shim/watch.h shim/watch_ask.c shim/watch_file.c shim/watch_path.c

noinst_LTLIBRARIES += liblines.la
liblines_la_SOURCES = libsets/watch/lines.c libsets/watch/lines.h
liblines_la_LIBADD = $(JANSSON_LIBS) $(CRYPTO_LIBS)

sets_SOURCES += bin/sets/watch.c bin/sets/watch.h bin/sets/watch_builtin.c \
	bin/sets/watch_handler.c bin/sets/watch_judge.c bin/sets/watch_opens.c
sets_LDADD += liblines.la

lib_LTLIBRARIES += libsets-watch.la
libsets_watch_la_SOURCES = libsets/watch/api.c
libsets_watch_la_LIBADD = liblines.la libcore.la
libsets_watch_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete -Wl,--gc-sections \
	-Wl,--version-script=$(srcdir)/libsets/watch/watch.map
EXTRA_libsets_watch_la_DEPENDENCIES = libsets/watch/watch.map
EXTRA_DIST += libsets/watch/watch.map libsets/watch/sets-watch.pc.in

nodist_pkgconfig_DATA += sets-watch.pc
CLEANFILES += sets-watch.pc
.PHONY: sets-watch.pc
sets-watch.pc:
	@rm -f $@ && sed -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' \
		-e 's|@VERSION[@]|$(VERSION)|' $(srcdir)/libsets/watch/sets-watch.pc.in >$@
EXTRA_DIST += examples
dist_man_MANS += man/sets-watch.1 man/sets-watch.3
