# The shim compiles these too.
WIRE_FILES = libsets/wire/places.c libsets/wire/places.h libsets/wire/wire.h
libcore_la_SOURCES += $(WIRE_FILES) libsets/wire/session.h
