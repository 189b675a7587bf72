# hiredis is loaded on first need: see codec/library.h.
libcore_la_SOURCES += \
	libsets/redis/address.c libsets/redis/address.h \
	libsets/redis/redis.c libsets/redis/redis.h

libcore_la_SOURCES += libsets/redis/work.c libsets/redis/work.h
nodist_libcore_la_SOURCES = work_script.c
CLEANFILES += work_script.c
EXTRA_DIST += libsets/redis/work.lua
work_script.c: libsets/redis/work.lua
	$(AM_V_GEN){ echo 'const char sets_work_script[] =' && \
		sed -e 's/["\\]/\\&/g' -e 's/.*/"&\\n"/' $< && echo ';'; } >$@
