libserver_la_SOURCES += \
	libsets/share/address.c libsets/share/address.h libsets/share/circle.c libsets/share/circle.h \
	libsets/share/gather.c libsets/share/hot.h libsets/share/line.c libsets/share/line.h \
	libsets/share/peers.c libsets/share/peers.h libsets/share/secret.c libsets/share/secret.h \
	libsets/share/serve.c libsets/share/swarm.c libsets/share/swarm.h \
	libsets/share/tracker.c libsets/share/tracker.h libsets/share/work.c libsets/share/work.h
libserver_la_LIBADD += $(SSL_LIBS) $(CRYPTO_LIBS)
