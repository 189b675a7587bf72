libcore_la_SOURCES += \
	libsets/base/words.c libsets/base/words.h \
	libsets/expand/braces.c \
	libsets/expand/expand.c libsets/expand/expand.h \
	libsets/expand/generate.c libsets/expand/generate.h \
	libsets/expand/program.c \
	libsets/expand/query.c \
	libsets/expand/spec.c libsets/expand/spec.h \
	libsets/expand/visit.c libsets/expand/visit.h
