libcore_la_SOURCES += \
	libsets/store/file.c \
	libsets/store/local.c libsets/store/local.h \
	libsets/store/local_commit.c libsets/store/local_draft.c \
	libsets/store/local_journal.c libsets/store/local_write.h \
	libsets/store/store.c libsets/store/store.h
