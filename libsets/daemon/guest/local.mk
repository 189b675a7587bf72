libserver_la_SOURCES += libsets/wire/board.h libsets/wire/guest.h libsets/daemon/guest/board.c \
	libsets/wire/logins.c libsets/wire/logins.h \
	libsets/daemon/guest/ahead.c libsets/daemon/guest/aim.c libsets/daemon/guest/change.c \
	libsets/daemon/guest/given.c libsets/daemon/guest/guest.h libsets/daemon/guest/keeper.h \
	libsets/daemon/guest/list.c libsets/daemon/guest/open.c libsets/daemon/guest/read.c \
	libsets/daemon/guest/service.c
