libserver_la_SOURCES += libsets/fetch/fetch.c libsets/fetch/fetch.h
