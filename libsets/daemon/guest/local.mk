libserver_la_SOURCES += libsets/wire/guest.h libsets/daemon/guest/keeper.h
