/* What `sets key` and `sets vault` share: their options, passphrases, and the daemon's keys. */
#ifndef SETS_BIN_SECRETS_H
#define SETS_BIN_SECRETS_H

#include "layer/vault/identity.h"
#include "sets/commands.h"

#define SETS_PASSPHRASE_MAX 1024
#define SETS_TAKES(option) (1U << (option))

enum sets_verb_option {
	SETS_PASSPHRASE_FILE,
	SETS_NEW_PASSPHRASE_FILE,
	SETS_NO_PASSPHRASE,
	SETS_FOR,
	SETS_AS,
	SETS_LIKE,
	SETS_AS_READER, /* these three are in the order of the roles */
	SETS_AS_WRITER,
	SETS_AS_ADMIN,
	SETS_ADOPT,
	SETS_PRUNE,
	SETS_VERB_OPTIONS
};

struct sets_words {
	const char *options[SETS_VERB_OPTIONS]; /* NULL if not given; "" for one with no value */
	char **operands;			/* ends with NULL */
	struct sets_call *call;
};

struct sets_verb {
	const char *name, *usage, *summary;
	unsigned options;
	int fewest, most;			    /* operands */
	int (*run)(const struct sets_words *words); /* returns the exit status */
};

/* Run the verb that argv[1] names. */
int sets_verb_run(const struct sets_verb *verbs, size_t count, int argc, char **argv);

/* The first line of a file ("-" for standard input), or with no file, what the user types. */
int sets_passphrase_get(struct sets_call *call, const char *file, const char *key, bool is_new,
			char passphrase[SETS_PASSPHRASE_MAX]);

/* A stored identity's secret, for which a passphrase is got if it has one. */
int sets_secret_get(struct sets_call *call, const struct sets_key_file *key, const char *file,
		    uint8_t secret[SETS_SECRET]);

/* Add to our keyring a stand-in for each key that a running daemon holds unlocked. */
int sets_keys_borrow(struct sets_call *call);

/* The identity of this name; or if name is NULL, the only one. `how` says how to name one. */
int sets_key_choose(struct sets_call *call, const char *name, const char *how,
		    struct sets_key_file *key);

#endif
