sets_SOURCES += bin/sets/commands.h bin/sets/control.c bin/sets/main.c bin/sets/tool.c
dist_man_MANS += man/sets.1
