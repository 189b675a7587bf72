sets_SOURCES += bin/sets/commands.h bin/sets/control.c bin/sets/main.c bin/sets/tool.c
dist_man_MANS += man/sets.1
sets_SOURCES += bin/sets/explain.c bin/sets/links.c bin/sets/links.h bin/sets/prefetch.c \
	bin/sets/top.c

sets_SOURCES += bin/sets/cp.c bin/sets/cp.h bin/sets/cp_copy.c
dist_man_MANS += man/sets-cp.1
