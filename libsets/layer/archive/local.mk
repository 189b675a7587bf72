AM_CPPFLAGS += -DSETS_WITH_ARCHIVE
libcore_la_SOURCES += libsets/layer/archive/archive.c
