# The shim compiles these too.
WIRE_FILES = \
	libsets/wire/connect.c libsets/wire/frame.h libsets/wire/msg.c \
	libsets/wire/places.c libsets/wire/places.h libsets/wire/spawn.c libsets/wire/wire.h
libcore_la_SOURCES += $(WIRE_FILES) \
	libsets/wire/channel.c libsets/wire/channel.h libsets/wire/control.h \
	libsets/wire/links.c libsets/wire/links.h libsets/wire/session.c libsets/wire/session.h \
	libsets/wire/store.c libsets/wire/store.h
