# One make for the whole tree. Each folder lists its own files in its local.mk.

ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -I$(srcdir)/libsets -I$(srcdir)/libsets/include -I$(srcdir)/bin -I$(srcdir) \
	-DSETS_BINDIR='"$(bindir)"' -DSETS_LIBDIR='"$(libdir)"' \
	$(ARCHIVE_CFLAGS) $(CMOCKA_CFLAGS) $(CRYPTO_CFLAGS) $(CURL_CFLAGS) \
	$(HIREDIS_CFLAGS) $(XML_CFLAGS) $(INIH_CFLAGS) $(ISAL_CFLAGS) $(JANSSON_CFLAGS) \
	$(LZ4_CFLAGS) $(LZMA_CFLAGS) $(PCRE2_CFLAGS) $(SQLITE_CFLAGS) $(XXHASH_CFLAGS) \
	$(ZLIB_CFLAGS) $(ZSTD_CFLAGS)
PLAIN_CFLAGS = -std=c11 -pthread $(WARNINGS)
AM_CFLAGS = $(PLAIN_CFLAGS) $(SANITIZE)
AM_LDFLAGS = -Wl,--as-needed

bin_PROGRAMS =
lib_LTLIBRARIES =
include_HEADERS =
dist_man_MANS =
noinst_PROGRAMS =
# Programs that the tests and benchmarks run, and the cmocka programs.
check_PROGRAMS =
UNIT_TESTS =
CLEANFILES =
EXTRA_DIST = README.md .clang-format .clang-tidy docs scripts

# EXTRA_DIST would add the folders of these names in the build tree, objects and all.
dist-hook:
	chmod -R u+w $(distdir)
	cp -RLpf $(srcdir)/bench $(srcdir)/tests $(distdir)
	chmod -R u+w $(distdir)
	cd $(distdir) && rm -f $(check_PROGRAMS) $(TESTS:=.log) $(TESTS:=.trs) && \
		find bench tests \( -name '*.o' -o -name .deps -o -name .libs -o -name .dirstamp \
			-o -name __pycache__ \) -prune -exec rm -rf {} +

# Three archives, by what a program must load to use them. A program takes only the objects that
# it calls, and --as-needed drops the libraries of the rest.
#   core:   what the tools and the API run in their own process; its libraries load quickly
#   layers: the writable layers, for setsd and sets
#   server: the remote stores and the daemon, for setsd
noinst_LTLIBRARIES = libcore.la liblayers.la libserver.la
libcore_la_SOURCES =
libcore_la_LIBADD =
liblayers_la_SOURCES =
liblayers_la_LIBADD =
libserver_la_SOURCES =
libserver_la_LIBADD =
LDADD = libserver.la liblayers.la libcore.la

# The sets command, to which folders add their subcommands.
bin_PROGRAMS += sets
sets_SOURCES =
sets_LDADD = libtools.la liblayers.la libcore.la

include libsets/base/local.mk
include libsets/name/local.mk
include libsets/wire/local.mk
include libsets/codec/local.mk
include libsets/store/local.mk
include libsets/store/remote.mk
include libsets/fetch/local.mk
include libsets/redis/local.mk
include libsets/share/local.mk
include libsets/group/local.mk
include libsets/layer/local.mk
include libsets/layer/archive/local.mk
include libsets/layer/compress/local.mk
include libsets/layer/vault/local.mk
include libsets/expand/local.mk
include libsets/set/local.mk
include libsets/daemon/local.mk
include libsets/daemon/guest/local.mk
include libsets/daemon/write/local.mk
include shim/local.mk
include libsets/watch/local.mk
include bin/common/local.mk
include bin/sgrep/local.mk
include bin/scat/local.mk
include bin/sls/local.mk
include bin/sets/local.mk
include bin/setsd/local.mk
include bin/completions/local.mk
include bench/local.mk
include tests/local.mk
