/* The parts of `sets vault`. */
#ifndef SETS_BIN_VAULT_H
#define SETS_BIN_VAULT_H

#include "layer/vault/admin.h"
#include "sets/secrets.h"

/* A vault that a command is working on. */
struct sets_opened {
	struct sets_survey survey; /* first, for its callbacks; it reports on stderr */
	const char *dir;	   /* as typed */
	char *name;		   /* under /sets */
	struct sets_vault *vault;
	struct sets_visit visit;
	struct sets_call *call;
};

enum sets_opening {
	SETS_PINNED,
	SETS_JOINING,
	SETS_CREATING /* the directory is made if it is missing */
};

/* dir may also name the vault's plaintext, or a link to that. Close it after a failure too. */
int sets_opened_open(struct sets_opened *opened, const struct sets_words *words, const char *dir,
		     enum sets_opening how);
/* Open the first operand, and begin a visit. */
int sets_opened_enter(struct sets_opened *opened, const struct sets_words *words,
		      enum sets_role role);
/* Report the call's failure if result is one, and give the exit status. */
int sets_opened_close(struct sets_opened *opened, int result);

/* Say something on stderr about a path in the vault, or about the vault if it is "". */
void sets_opened_say(const struct sets_opened *opened, const char *path, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* A sets_unlock_fn, which keeps the key for the rest of the command. */
int sets_opened_unlock(struct sets_call *call, const struct sets_key_file *key,
		       struct sets_identity *identity);

/* Print a path in the vault as a line. */
void sets_vault_print_path(const char *path);

/* Pass a surveyed file's whole content to `take`, unless that is NULL. */
int sets_vault_read(struct sets_visit *visit, const struct sets_dentry *file,
		    int (*take)(struct sets_call *call, const char *bytes, size_t length,
				void *arg),
		    void *arg);

int sets_vault_ls(const struct sets_words *words);
int sets_vault_verify(const struct sets_words *words);
int sets_vault_accept(const struct sets_words *words);
int sets_vault_export(const struct sets_words *words);

#endif
