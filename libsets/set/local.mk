include_HEADERS += libsets/include/sets.h
libcore_la_SOURCES += \
	libsets/set/apply.c \
	libsets/set/content.c \
	libsets/set/cursor.c libsets/set/cursor.h \
	libsets/set/direct.c \
	libsets/set/info.c \
	libsets/set/job.c \
	libsets/set/member.c \
	libsets/set/options.c \
	libsets/set/queue.c libsets/set/queue.h \
	libsets/set/roster.c \
	libsets/set/set.c libsets/set/set.h
