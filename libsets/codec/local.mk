libcore_la_SOURCES += \
	libsets/codec/codec.h \
	libsets/codec/decoded.h \
	libsets/codec/stream.c libsets/codec/stream.h \
	libsets/codec/unpack.h
