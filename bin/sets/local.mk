sets_SOURCES += bin/sets/commands.h bin/sets/main.c bin/sets/tool.c
