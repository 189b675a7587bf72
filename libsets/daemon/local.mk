libserver_la_SOURCES += libsets/daemon/service.h libsets/daemon/services.c
