libserver_la_SOURCES += \
	libsets/store/http.c \
	libsets/store/net/engine.c libsets/store/net/engine.h \
	libsets/store/net/links.c libsets/store/net/links.h \
	libsets/store/net/reply.c libsets/store/net/request.c libsets/store/net/request.h \
	libsets/store/net/spare.c libsets/store/net/spare.h \
	libsets/store/net/transfer.c libsets/store/net/transfer.h libsets/store/net/url.c \
	libsets/store/remote.c libsets/store/remote.h
libserver_la_LIBADD += $(CURL_LIBS) $(XML_LIBS) $(ZLIB_LIBS)
