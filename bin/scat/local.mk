libtools_la_SOURCES += bin/common/follow.c bin/common/follow.h bin/common/quote.c bin/common/quote.h

bin_PROGRAMS += scat
scat_SOURCES = bin/scat/main.c bin/scat/show.c bin/scat/show.h
scat_LDADD = libtools.la libcore.la
dist_man_MANS += man/scat.1

include bin/completions/local.mk

AM_CPPFLAGS += -DSETS_WITH_CP
sets_SOURCES += bin/sets/cp.c bin/sets/cp.h bin/sets/cp_copy.c
dist_man_MANS += man/sets-cp.1
