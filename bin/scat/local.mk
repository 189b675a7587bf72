bin_PROGRAMS += scat
scat_SOURCES = bin/scat/main.c bin/scat/show.c bin/scat/show.h
scat_SOURCES += bin/common/deferred.c
scat_LDADD = libtools.la libcore.la
dist_man_MANS += man/scat.1
