# The shim is loaded into other people's programs: it links libc alone, and exports only what it
# wraps. Programs do pass NULL where libc's headers say that they will not.
lib_LTLIBRARIES += libsets.la
libsets_la_SOURCES = $(NAME_FILES) $(WIRE_FILES) \
	libsets/wire/logins.c shim/board.c shim/dlopen.c shim/wildcard.c \
	shim/ask.c shim/change.c shim/cwd.c shim/dir.c shim/exec.c shim/exec.h shim/fts.c \
	shim/ftw.c shim/held.c shim/held.h shim/io.c shim/next.c shim/open.c shim/program.c \
	shim/program.h shim/route.c shim/route.h shim/shim.h shim/spawn.c shim/standin.c \
	shim/start.c shim/stat.c shim/stdio.c shim/syscall.c shim/write.c shim/write.h \
	shim/write_calls.c
libsets_la_CFLAGS = $(PLAIN_CFLAGS) $(SHIM_SANITIZE) -fno-sanitize=nonnull-attribute \
	-fvisibility=hidden -fno-delete-null-pointer-checks
libsets_la_LDFLAGS = -module -avoid-version -shared -Wc,-fno-sanitize=all -Wl,-z,defs -Wl,-z,noseparate-code -Wl,-Bsymbolic-functions \
	-Wl,--version-script=$(srcdir)/shim/libsets.map
libsets_la_LIBADD =
EXTRA_libsets_la_DEPENDENCIES = shim/libsets.map
EXTRA_DIST += shim/libsets.map

sets_SOURCES += bin/sets/run.c bin/sets/link.c shim/program.c
dist_man_MANS += man/libsets.so.8

# These are run under the shim, so they cannot have ASan. Lazy binding would use their stack.
check_PROGRAMS += tests/shim/calls tests/shim/rough
tests_shim_calls_CFLAGS = $(PLAIN_CFLAGS)
tests_shim_calls_LDADD =
tests_shim_rough_CFLAGS = $(PLAIN_CFLAGS)
tests_shim_rough_LDFLAGS = -Wl,-z,now
tests_shim_rough_LDADD =
