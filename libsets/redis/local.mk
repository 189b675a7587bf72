# hiredis is loaded on first need: see codec/library.h.
libcore_la_SOURCES += \
	libsets/redis/address.c libsets/redis/address.h \
	libsets/redis/redis.c libsets/redis/redis.h
