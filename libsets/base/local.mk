libcore_la_SOURCES += \
	libsets/base/buf.c libsets/base/buf.h \
	libsets/base/call.c libsets/base/call.h \
	libsets/base/io.c libsets/base/io.h \
	libsets/base/map.c libsets/base/map.h libsets/base/pace.h \
	libsets/base/task.c libsets/base/task.h \
	libsets/base/value.c libsets/base/value.h

liblayers_la_SOURCES += libsets/base/settings.c libsets/base/settings.h
liblayers_la_LIBADD += $(INIH_LIBS)
