libcore_la_SOURCES += \
	libsets/store/file.c \
	libsets/store/local.c libsets/store/local.h \
	libsets/store/store.c libsets/store/store.h
