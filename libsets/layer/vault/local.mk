liblayers_la_SOURCES += \
	libsets/layer/vault/crypto.c libsets/layer/vault/crypto.h \
	libsets/layer/vault/identity.c libsets/layer/vault/identity.h \
	libsets/layer/vault/keyfile.c \
	libsets/layer/vault/keyring.c libsets/layer/vault/keyring.h \
	libsets/layer/vault/seal.c libsets/layer/vault/seal.h
liblayers_la_LIBADD += $(CRYPTO_LIBS)
