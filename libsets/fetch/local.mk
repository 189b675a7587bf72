libserver_la_SOURCES += \
	libsets/fetch/ahead.c libsets/fetch/ahead.h \
	libsets/fetch/body.c libsets/fetch/body.h libsets/fetch/pour.c libsets/fetch/pull.c libsets/fetch/reader.c \
	libsets/fetch/fallback.c libsets/fetch/open.c libsets/fetch/pins.c libsets/fetch/pins.h \
	libsets/fetch/reader.h libsets/fetch/structures.c libsets/fetch/supply.c libsets/fetch/unread.c \
	libsets/fetch/cache.c libsets/fetch/cache.h libsets/fetch/entry.c libsets/fetch/shelf.h \
	libsets/fetch/fetch.c libsets/fetch/fetch.h \
	libsets/fetch/host.c libsets/fetch/host.h libsets/fetch/limit.c libsets/fetch/limit.h \
	libsets/fetch/queue.c libsets/fetch/queue.h libsets/fetch/retry.c \
	libsets/fetch/share.c libsets/fetch/share.h \
	libsets/fetch/listing.c libsets/fetch/node.c libsets/fetch/node.h libsets/fetch/store.c \
	libsets/fetch/ranges.c libsets/fetch/ranges.h \
	libsets/fetch/window.c libsets/fetch/window.h
libserver_la_LIBADD += $(CRYPTO_LIBS)

UNIT_TESTS += tests/unit/controllers
tests_unit_controllers_LDADD = $(UNIT_LDADD)
