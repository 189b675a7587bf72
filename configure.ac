AC_PREREQ([2.69])
AC_INIT([libsets], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

PKG_CHECK_MODULES([ARCHIVE], [libarchive])
PKG_CHECK_MODULES([CRYPTO], [libcrypto >= 3.0])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.81])
PKG_CHECK_MODULES([HIREDIS], [hiredis])
PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([ISAL], [libisal])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([LZ4], [liblz4])
PKG_CHECK_MODULES([LZMA], [liblzma])
PKG_CHECK_MODULES([PCRE2], [libpcre2-8])
PKG_CHECK_MODULES([SQLITE], [sqlite3])
PKG_CHECK_MODULES([SSL], [libssl >= 3.0])
PKG_CHECK_MODULES([XML], [libxml-2.0])
PKG_CHECK_MODULES([XXHASH], [libxxhash])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([ZSTD], [libzstd])
AC_CHECK_HEADER([bzlib.h], [], [AC_MSG_ERROR([bzlib.h is missing: install libbz2-dev])])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [fail on a compiler warning])])
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

dnl ASan's runtime must be the first library in a process, so the shim, which is loaded into
dnl programs that lack it, gets the checks that need no runtime.
AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes], [
	SANITIZE="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
	SHIM_SANITIZE="-fsanitize=undefined -fsanitize-undefined-trap-on-error"
])
AC_SUBST([SANITIZE])
AC_SUBST([SHIM_SANITIZE])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
