libserver_la_SOURCES += \
	libsets/store/child.c libsets/store/child.h \
	libsets/store/dav.c libsets/store/http.c \
	libsets/store/remote.c libsets/store/remote.h \
	libsets/store/rules.c libsets/store/rules.h \
	libsets/store/staged.c libsets/store/staged.h \
	libsets/store/net/engine.c libsets/store/net/engine.h \
	libsets/store/net/handle.c libsets/store/net/handle.h \
	libsets/store/net/links.c libsets/store/net/links.h \
	libsets/store/net/reply.c libsets/store/net/request.c \
	libsets/store/net/request.h libsets/store/net/route.c libsets/store/net/spare.c \
	libsets/store/net/spare.h libsets/store/net/transfer.c \
	libsets/store/net/transfer.h libsets/store/net/url.c \
	libsets/store/net/xml.c libsets/store/net/xml.h \
	libsets/store/ftp/line.c libsets/store/ftp/line.h \
	libsets/store/ftp/session.c libsets/store/ftp/session.h \
	libsets/store/ftp/store.c \
	libsets/store/s3/account.c libsets/store/s3/account.h \
	libsets/store/s3/bucket.h libsets/store/s3/list.c \
	libsets/store/s3/request.c libsets/store/s3/sign.c \
	libsets/store/s3/sign.h libsets/store/s3/store.c \
	libsets/store/s3/upload.c \
	libsets/store/sftp/files.c libsets/store/sftp/files.h \
	libsets/store/sftp/link.c libsets/store/sftp/link.h \
	libsets/store/sftp/packet.c libsets/store/sftp/ssh.c \
	libsets/store/sftp/store.c
libserver_la_LIBADD += $(CRYPTO_LIBS) $(CURL_LIBS) $(JANSSON_LIBS) $(XML_LIBS) $(ZLIB_LIBS)

UNIT_TESTS += tests/unit/stores
tests_unit_stores_LDADD = $(UNIT_LDADD)

dist_man_MANS += man/sets-stores.7
