/* What the tests of vaults share. The vault is `team` in the test's directory, and is rig_store. */
#ifndef SETS_TESTS_VAULT_RIG_H
#define SETS_TESTS_VAULT_RIG_H

#include "store_rig.h"

#include "layer/vault/admin.h"
#include "layer/vault/content.h"
#include "layer/vault/keyring.h"

/* Each starts as alice, the admin of a new vault. */
#define VAULT_TEST(test) cmocka_unit_test_setup_teardown(test, vault_setup, rig_teardown)
#define SEGMENT (1 << SETS_SHIFT_MIN)
#define assert_says(text) vault_check_cause(text, __LINE__)

extern struct sets_vault *vault;
extern struct sets_store *vault_lower; /* what the vault is opened over; at first, local */

int vault_setup(void **state);
void vault_check_cause(const char *text, int line);

/* Someone's identity, made if need be. The caller frees it. */
struct sets_identity vault_identity(const char *user);

/* Make a vault as alice, and open it. */
void vault_create(const char *dir);

/* Open the vault anew, as someone with their own home. They join it if they have not. */
void vault_become(const char *user);
void vault_close(void);

/* Drop what the open vault has verified, as a new process would have to. */
void vault_forget(void);

struct sets_visit vault_visit(enum sets_role role);

/* As the present user, who is an admin. */
void vault_set_role(const char *user, enum sets_role role);

struct sets_dentry vault_entry(const char *path);

/* Where an entry's head and one of its segments are, below the test's directory. */
const char *vault_head_file(const char *path);
const char *vault_segment_file(const char *path, size_t index);

/* Open a file and read all of it. */
int vault_read(const char *path);

/* The number of entries that cannot be loaded or read, or that no name leads to. */
size_t vault_troubles(void);

/* The number of stored files in an area. */
size_t vault_count(const char *area);

#endif
