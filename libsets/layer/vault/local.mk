liblayers_la_SOURCES += \
	libsets/layer/vault/admin.c libsets/layer/vault/admin.h \
	libsets/layer/vault/change.c libsets/layer/vault/change.h \
	libsets/layer/vault/content.h \
	libsets/layer/vault/crypto.c libsets/layer/vault/crypto.h \
	libsets/layer/vault/entry.c libsets/layer/vault/entry.h \
	libsets/layer/vault/group.c libsets/layer/vault/group.h \
	libsets/layer/vault/head.c libsets/layer/vault/head.h \
	libsets/layer/vault/identity.c libsets/layer/vault/identity.h \
	libsets/layer/vault/keyfile.c \
	libsets/layer/vault/keyring.c libsets/layer/vault/keyring.h \
	libsets/layer/vault/layer.c \
	libsets/layer/vault/ledger.c libsets/layer/vault/ledger.h \
	libsets/layer/vault/lookup.c \
	libsets/layer/vault/reader.c \
	libsets/layer/vault/rekey.c \
	libsets/layer/vault/seal.c libsets/layer/vault/seal.h \
	libsets/layer/vault/segment.c \
	libsets/layer/vault/depot.c libsets/layer/vault/depot.h \
	libsets/layer/vault/survey.c libsets/layer/vault/survey.h \
	libsets/layer/vault/vault.c libsets/layer/vault/vault.h \
	libsets/layer/vault/version.c \
	libsets/layer/vault/writer.c
liblayers_la_LIBADD += $(CRYPTO_LIBS) $(SQLITE_LIBS)

libserver_la_SOURCES += libsets/daemon/keys.c libsets/wire/keys.h

dist_man_MANS += man/sets-key.1 man/sets-vault.1

sets_SOURCES += \
	bin/sets/key.c \
	bin/sets/secrets.c bin/sets/secrets.h \
	bin/sets/vault.c bin/sets/vault.h \
	bin/sets/vault_audit.c bin/sets/vault_export.c bin/sets/vault_open.c

VAULT_RIG = tests/unit/vault_rig.c tests/unit/vault_rig.h $(STORE_RIG)
UNIT_TESTS += tests/unit/vault tests/unit/vault_trust
tests_unit_vault_SOURCES = tests/unit/vault.c $(VAULT_RIG)
tests_unit_vault_LDADD = $(UNIT_LDADD)
tests_unit_vault_trust_SOURCES = tests/unit/vault_trust.c $(VAULT_RIG)
tests_unit_vault_trust_LDADD = $(UNIT_LDADD)
