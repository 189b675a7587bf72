bin_PROGRAMS += sls
sls_SOURCES = bin/sls/color.c bin/sls/entry.c bin/sls/json.c bin/sls/long.c bin/sls/main.c \
	bin/sls/options.c bin/sls/output.c bin/sls/render.c bin/sls/sls.h bin/sls/sort.c \
	bin/sls/walk.c
sls_SOURCES += bin/common/deferred.c
sls_LDADD = libtools.la libcore.la
dist_man_MANS += man/sls.1
