libserver_la_SOURCES += \
	libsets/daemon/connection.c libsets/daemon/control.c libsets/daemon/daemon.h \
	libsets/daemon/door.c libsets/daemon/handles.c libsets/daemon/server.c \
	libsets/daemon/service.h libsets/daemon/services.c libsets/daemon/store.c
