/* What a vault refuses: changed storage, members who exceed their role, and malformed files. */
#include "config.h"

#include "vault_rig.h"

#include "layer/vault/seal.h"

#include <glob.h>

#define BIG (2 * SEGMENT + 100)
#define ROUNDS 3000

static char big[BIG];

static void store_raw(const char *file, const struct sets_buf *bytes)
{
	unlink(file);
	rig_write_raw(file, "w", bytes->data, bytes->length);
}

/* Put other bytes in a stored file, see that the path cannot be read, and put the old ones back. */
static void refuses_with(const char *path, const char *file, const struct sets_buf *bytes)
{
	struct sets_buf original = rig_read_raw(file);

	store_raw(file, bytes);
	vault_forget();
	assert_fails(vault_read(path), EIO);
	assert_says(file + strlen("team/"));
	store_raw(file, &original);
	sets_buf_free(&original);
}

static void refuses_every_flip(const char *path, const char *file, size_t stride)
{
	struct sets_buf bytes = rig_read_raw(file);

	for (size_t at = 0; at < bytes.length; at += at < 200 ? 1 : stride) {
		char bit = (char)(1 << rig_random(8));

		bytes.data[at] ^= bit;
		refuses_with(path, file, &bytes);
		bytes.data[at] ^= bit;
	}
	for (size_t whole = bytes.length, i = 0; i < 6; i++) {
		size_t lengths[] = {0, 3, whole / 2, whole - SETS_TAG, whole - 1, whole + 1};

		bytes.length = lengths[i];
		refuses_with(path, file, &bytes);
	}
	sets_buf_free(&bytes);
	vault_forget();
	assert_ok(vault_read(path));
}

static void refuses_copy(const char *path, const char *file, const char *other)
{
	struct sets_buf bytes = rig_read_raw(other);

	refuses_with(path, file, &bytes);
	sets_buf_free(&bytes);
}

static void put_big(const char *name)
{
	rig_noise(big, BIG);
	assert_ok(rig_commit(name, big, BIG, sets_change_of(NULL)));
}

/* The stored group file that comes at this place in their order; from the end, if negative. */
static const char *group_file(int index)
{
	static char paths[4][PATH_MAX];
	static unsigned turn;
	char *path = paths[turn++ % 4];
	glob_t found;

	assert_int_equal(glob("team/group/*", 0, NULL, &found), 0);
	snprintf(path, PATH_MAX, "%s",
		 found.gl_pathv[index < 0 ? (int)found.gl_pathc + index : index]);
	globfree(&found);
	return path;
}

static void a_flipped_bit_anywhere_and_a_changed_length(void **state)
{
	(void)state;
	assert_ok(sets_store_mkdir(rig_store, &call, "dir", 0755));
	assert_ok(rig_put("dir/small", "some words"));
	put_big("big");
	vault_set_role("bob", SETS_READER);
	refuses_every_flip("dir/small", vault_head_file("dir/small"), 1);
	refuses_every_flip("dir/small", vault_head_file("dir"), 3);
	refuses_every_flip("dir/small", vault_head_file(""), 3);
	refuses_every_flip("big", vault_head_file("big"), 3);
	refuses_every_flip("big", vault_segment_file("big", 0), 9973);
	refuses_every_flip("dir/small", group_file(0), 3);
	refuses_every_flip("dir/small", group_file(1), 1);
}

static void blocks_reordered_or_from_another_file_or_version(void **state)
{
	size_t block = SETS_BLOCK + SETS_TAG, header = sets_segment_length(SEGMENT) - 4 * block;

	(void)state;
	put_big("other");
	put_big("big");
	struct sets_buf earlier = rig_read_raw(vault_segment_file("big", 0));
	big[0] ^= 1;
	assert_ok(rig_patch("big", big, BIG, &(struct sets_extent){0, 1}, 1));

	const char *first = vault_segment_file("big", 0);
	struct sets_buf bytes = rig_read_raw(first);
	refuses_with("big", first, &earlier);
	refuses_copy("big", first, vault_segment_file("big", 1));
	refuses_copy("big", first, vault_segment_file("other", 0));
	memcpy(bytes.data + header, earlier.data + header, block);
	refuses_with("big", first, &bytes);
	sets_buf_free(&bytes);

	bytes = rig_read_raw(first);
	memcpy(earlier.data, bytes.data + header, block);
	memcpy(bytes.data + header, bytes.data + header + block, block);
	memcpy(bytes.data + header + block, earlier.data, block);
	refuses_with("big", first, &bytes);
	sets_buf_free(&bytes);
	sets_buf_free(&earlier);

	assert_int_equal(unlink(vault_segment_file("big", 1)), 0);
	assert_fails(vault_read("big"), EIO);
	assert_says("not yet synced");
	struct sets_file *file = rig_open("big");
	assert_int_equal(sets_file_read(file, &call, big, BIG, 0), SEGMENT);
	sets_file_close(file);
}

static void a_reader_cannot_write_with_the_keys_that_they_have(void **state)
{
	static const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK};
	struct sets_identity alice = vault_identity("alice");
	struct sets_stat st;

	(void)state;
	vault_set_role("bob", SETS_READER);
	for (size_t i = 0; i < 2 * SETS_COUNT(types); i++) {
		char name[] = {(char)('a' + i), '\0'};
		struct sets_buf body = {0};

		vault_become("bob");
		assert_fails(rig_put(name, "honest"), EACCES);
		assert_fails(sets_store_may_write(rig_store, &call, name), EACCES);
		struct sets_dentry entry = vault_entry(name);
		struct sets_node *node = &entry.head.node;
		struct sets_visit visit = vault_visit(SETS_READER);
		assert_ok(sets_node_init(&visit, node, types[i / 2] | 0755));
		if (!S_ISDIR(node->mode))
			assert_ok(sets_segment_encode(&call, visit.view->epochs.all, "lie",
						      node->size = 3, &body, node->hash));
		if (i % 2)
			visit.view->me.who = alice.who;
		assert_ok(sets_dentry_put(&visit, &entry, &body, NULL, false));
		sets_buf_free(&body);
		sets_vault_leave(&visit);

		vault_become("alice");
		assert_fails(sets_store_stat(rig_store, &call, name, 0, &st), EIO);
		assert_says(i % 2 ? "signature is wrong" : "bob, who is only a reader");
		/* It is listed under a name of our making, by which it can be removed. */
		const char *listed = rig_listing(NULL);
		assert_int_equal(strlen(listed), strlen("damaged-") + 2 * SETS_ID);
		assert_fails(vault_read(listed), EIO);
		assert_ok(sets_store_remove(rig_store, &call, listed, false));
		assert_string_equal(rig_listing(NULL), "");
	}
	sets_identity_free(&alice);
}

static void a_reader_cannot_change_content_under_a_signed_head(void **state)
{
	uint8_t key[SETS_KEY], hash[SETS_KEY];

	(void)state;
	assert_ok(rig_put("small", "pay 10"));
	put_big("big");
	struct sets_visit visit = vault_visit(SETS_READER);
	const struct sets_epoch *epoch = visit.view->epochs.all;

	/* A block with a true tag, under the segment's own key. */
	struct sets_buf bytes = rig_read_raw(vault_head_file("small")), forged = {0};
	char *segment = bytes.data + vault_entry("small").head.length;
	assert_true(sets_derive(epoch->key, "data", segment + 4 + SETS_ID, SETS_ID, key));
	char *block = bytes.data + bytes.length - 6 - SETS_TAG;
	assert_true(sets_decrypt(key, 0, block, 6, hash) &&
		    sets_encrypt(key, 0, "pay 99", 6, block));
	refuses_with("small", vault_head_file("small"), &bytes);
	assert_true(sets_digest_of("", 0, block, 6 + SETS_TAG, (uint8_t *)block - SETS_KEY));
	refuses_with("small", vault_head_file("small"), &bytes);

	assert_ok(sets_segment_encode(&call, epoch, big + 1, SEGMENT, &forged, hash));
	refuses_with("big", vault_segment_file("big", 0), &forged);
	sets_buf_free(&forged);
	sets_buf_free(&bytes);
	sets_vault_leave(&visit);
}

static void a_revoked_writer_neither_writes_nor_reads_on(void **state)
{
	struct sets_dentry entry;

	(void)state;
	vault_set_role("bob", SETS_WRITER);
	vault_become("bob");
	assert_ok(sets_store_mkdir(rig_store, &call, "his", 0755));
	put_big("his/file");
	assert_ok(sets_store_link(rig_store, &call, "his/file", "linked"));
	/* He keeps the group and the keys as they were. */
	struct sets_store *kept = sets_store_hold(rig_store);
	struct sets_visit old = vault_visit(SETS_WRITER);

	vault_become("alice");
	vault_set_role("bob", SETS_REVOKED);
	assert_true(rig_holds("his/file", big, BIG));
	assert_int_equal(vault_troubles(), 0);
	assert_ok(rig_put("since", "secret"));
	assert_fails(sets_dentry_resolve(&old, "since", 0, &entry, NULL), EIO);
	assert_says("no key of yours opens it");

	assert_ok(sets_dentry_resolve(&old, "late", 0, &entry, NULL));
	assert_ok(sets_node_init(&old, &entry.head.node, S_IFDIR | 0755));
	assert_ok(sets_dentry_put(&old, &entry, NULL, NULL, false));
	assert_fails(vault_read("late"), EIO);
	assert_says("bob, who was revoked");
	assert_ok(sets_store_remove(rig_store, &call, "late", false));

	struct sets_visit visit = vault_visit(SETS_ADMIN);
	struct sets_survey survey = {.visit = &visit};
	assert_ok(sets_vault_rekey(&survey));
	/* With nothing but the new key, all of it still reads. */
	size_t epochs = visit.view->epochs.count;
	visit.view->epochs.count = 1;
	sets_map_free(&visit.view->entries, free);
	assert_true(rig_holds("his/file", big, BIG) && rig_holds("linked", big, BIG));
	visit.view->epochs.count = epochs;
	assert_int_equal(vault_troubles(), 0);
	assert_int_equal(vault_count("data"), 3);
	assert_int_equal(vault_count("tree"), 6);
	sets_survey_end(&survey);
	sets_vault_leave(&visit);
	sets_vault_leave(&old);
	sets_store_release(kept);
	vault_become("bob");
	assert_fails(vault_read("since"), EACCES);
	assert_says("revoked");
}

/* Store a child of the group that a view has, in which `user` has a role, signed by anyone. */
static void sign_version(const struct sets_view *view, const char *signer, const char *user,
			 enum sets_role role, char file[PATH_MAX])
{
	struct sets_identity identity = vault_identity(signer), member = vault_identity(user);
	struct sets_roster roster = {0};
	struct sets_version version;

	assert_ok(sets_roster_copy(&roster, &call, &view->group.roster));
	assert_ok(sets_roster_set(&roster, &call, &member.who, role));
	assert_ok(sets_version_make(&version, &call, &view->group, &identity, &roster,
				    &view->epochs));
	snprintf(file, PATH_MAX, "team/%s", version.file);
	store_raw(file, &version.bytes);
	vault_forget();
	sets_version_free(&version);
	free(roster.members);
	sets_identity_free(&identity);
	sets_identity_free(&member);
}

static enum sets_role role_of(const char *user)
{
	struct sets_identity identity = vault_identity(user);
	struct sets_visit visit = vault_visit(SETS_REVOKED);
	enum sets_role role =
		sets_roster_signer_role(&visit.view->group.roster, identity.who.keys.sign);

	sets_vault_leave(&visit);
	sets_identity_free(&identity);
	return role;
}

static void a_group_file_not_signed_by_an_admin(void **state)
{
	static const char *const signers[] = {"bob", "mallory"};
	char file[PATH_MAX];

	(void)state;
	assert_ok(rig_put("f", "text"));
	vault_set_role("bob", SETS_WRITER);
	struct sets_visit visit = vault_visit(SETS_READER);
	for (size_t i = 0; i < SETS_COUNT(signers); i++) {
		sign_version(visit.view, signers[i], signers[i], SETS_ADMIN, file);
		assert_fails(vault_read("f"), EIO);
		assert_says("not signed by an admin");
		assert_says(file + strlen("team/"));
		assert_int_equal(unlink(file), 0);
		assert_ok(vault_read("f"));
	}
	sets_vault_leave(&visit);
}

static void a_revoked_admin_gains_nothing_by_forking(void **state)
{
	char file[PATH_MAX], merge[PATH_MAX];

	(void)state;
	assert_ok(rig_put("f", "text"));
	vault_set_role("bob", SETS_ADMIN);
	struct sets_visit old = vault_visit(SETS_READER);
	vault_set_role("bob", SETS_REVOKED);

	/* Revoking back stops the vault only for as long as the file is there. */
	sign_version(old.view, "bob", "alice", SETS_REVOKED, file);
	assert_fails(vault_read("f"), EACCES);
	assert_says(file + strlen("team/"));
	assert_int_equal(role_of("bob"), SETS_REVOKED);
	assert_int_equal(unlink(file), 0);
	vault_forget();
	assert_ok(rig_put("f", "more"));

	sign_version(old.view, "bob", "puppet", SETS_ADMIN, file);
	assert_int_equal(role_of("puppet"), SETS_REVOKED);
	assert_true(rig_says("f", "more"));
	assert_fails(rig_put("f", "stopped"), EROFS);

	struct sets_visit forked = vault_visit(SETS_ADMIN);
	for (int i = 0; i < 2; i++) {
		sign_version(forked.view, i ? "bob" : "puppet", "bob", SETS_ADMIN, merge);
		assert_fails(vault_read("f"), EIO);
		assert_says("not signed by an admin");
		assert_int_equal(unlink(merge), 0);
	}
	assert_ok(sets_vault_merge(&forked));
	assert_ok(rig_put("f", "again"));
	assert_int_equal(role_of("puppet") + role_of("bob"), SETS_REVOKED);
	sets_vault_leave(&forked);
	sets_vault_leave(&old);
}

static void vectors_order_versions_past_their_capacity(void **state)
{
	struct sets_vector history[3 * SETS_VECTOR_MAX] = {0};

	(void)state;
	for (size_t i = 1; i < SETS_COUNT(history); i++) {
		struct sets_vector rival = history[i] = history[i - 1];

		sets_vector_advance(&history[i], i % (2 * SETS_VECTOR_MAX));
		sets_vector_advance(&rival, 1000);
		for (size_t j = 0; j < i; j++)
			assert_true(sets_vector_covers(&history[i], &history[j]) &&
				    !sets_vector_covers(&history[j], &history[i]));
		assert_false(sets_vector_covers(&rival, &history[i]) ||
			     sets_vector_covers(&history[i], &rival));
	}
}

static void sealed_bytes_open_only_for_their_owner(void **state)
{
	struct sets_buf sealed = {0}, opened = {0};

	(void)state;
	assert_ok(sets_seal(&call, "a name", 6, &sealed));
	assert_null(memmem(sealed.data, sealed.length, "a name", 6));
	assert_ok(sets_unseal(&call, sealed.data, sealed.length, &opened));
	assert_string_equal(opened.data, "a name");
	for (size_t at = 0; at < sealed.length; at++) {
		assert_int_equal(sets_unseal(&call, sealed.data, at, &opened), -1);
		sealed.data[at] ^= 1;
		assert_int_equal(sets_unseal(&call, sealed.data, sealed.length, &opened), -1);
		sealed.data[at] ^= 1;
	}
	vault_become("bob");
	assert_fails(sets_unseal(&call, sealed.data, sealed.length, &opened), ENOKEY);
	assert_int_equal(opened.length, 6);
	sets_buf_free(&sealed);
	sets_buf_free(&opened);
}

/* A changed copy, in a block of exactly its size so that reading past it is caught. */
static struct sets_buf mutant(const void *bytes, size_t length, size_t room)
{
	size_t size = rig_random(4) ? length : 1 + rig_random((uint32_t)length + 40);
	struct sets_buf copy = {calloc(1, size + room), size, size + room, false};

	if (!copy.data)
		abort();
	memcpy(copy.data, bytes, size < length ? size : length);
	for (uint32_t changes = 1 + rig_random(3); changes--;)
		copy.data[rig_random((uint32_t)size)] =
			(char)(rig_random(2) ? rig_random(256) : rig_random(5) - 1);
	return copy;
}

/* The mutants are signed, so that what lies behind the signature's check is reached too. */
static void fuzzed_group_files(void **state)
{
	struct sets_identity alice = vault_identity("alice");
	size_t parsed = 0;

	(void)state;
	vault_set_role("bob", SETS_WRITER);
	vault_set_role("bob", SETS_REVOKED);
	struct sets_buf original = rig_read_raw(group_file(-1));
	for (int round = 0; round < ROUNDS; round++) {
		struct sets_version version = {.bytes = mutant(original.data,
							       original.length - SETS_SIGNATURE,
							       SETS_SIGNATURE)};
		struct sets_buf *bytes = &version.bytes;
		struct sets_epochs epochs = {0};
		struct sets_visit visit;
		uint8_t digest[SETS_KEY];
		char file[PATH_MAX];

		assert_true(
			sets_digest_of("sets vault group", 17, bytes->data, bytes->length, digest));
		assert_ok(alice.use(&alice, &call, SETS_USE_SIGN, digest,
				    (uint8_t *)bytes->data + bytes->length));
		bytes->length += SETS_SIGNATURE;
		if (sets_version_parse(&version, &call)) {
			assert_fails(-1, EIO);
		} else if (++parsed % 8) {
			assert_true(sets_version_unlock(&version, &call, &alice, &epochs) ||
				    epochs.count);
		} else {
			snprintf(file, sizeof(file), "team/%s", version.file);
			if (access(file, F_OK)) {
				store_raw(file, bytes);
				vault_forget();
				if (!sets_vault_enter(&visit, vault, &call, SETS_READER, true))
					assert_true(visit.view->role && visit.view->epochs.count);
				sets_vault_leave(&visit);
				assert_int_equal(unlink(file), 0);
				assert_ok(sets_vault_accept_group(vault, &call));
			}
		}
		sets_epochs_free(&epochs);
		sets_version_free(&version);
	}
	assert_in_range(parsed, ROUNDS / 10, ROUNDS - ROUNDS / 10);
	sets_buf_free(&original);
	sets_identity_free(&alice);
}

static void check_sound(const struct sets_head *head)
{
	assert_true(*head->name && !strchr(head->name, '/') && strcmp(head->name, ".."));
	assert_in_range(sets_body_length(&head->node), 0, SETS_SEGMENTS_MAX * SETS_KEY);
	assert_in_range(head->length, 1, SETS_HEAD_MAX);
	assert_true(S_ISDIR(head->node.mode) == (head->node.kind == SETS_DIRECTORY));
}

/* Half of the mutants are of the fields, and encrypted as any member could. */
static void fuzz_head(const char *path)
{
	enum {
		SALT = 6 + SETS_ID,
		FIELDS = SALT + SETS_ID,
		AFTER = SETS_TAG + SETS_SIGNATURE
	};
	struct sets_buf stored = rig_read_raw(vault_head_file(path));
	struct sets_visit visit = vault_visit(SETS_READER);
	const struct sets_epochs *epochs = &visit.view->epochs;
	struct sets_head head = vault_entry(path).head;
	uint8_t context[SETS_ID + sizeof(head.slot)], key[SETS_KEY], plain[SETS_HEAD_MAX];
	size_t length = head.length - AFTER, parsed = 0;

	memcpy(mempcpy(context, stored.data + SALT, SETS_ID), &head.slot, sizeof(head.slot));
	memcpy(plain, stored.data, FIELDS);
	assert_true(sets_derive(epochs->all->key, "head", context, sizeof(context), key) &&
		    sets_decrypt(key, 0, stored.data + FIELDS, length - FIELDS, plain + FIELDS));
	for (int round = 0; round < 4 * ROUNDS; round++) {
		struct sets_buf bytes = round % 2 ? mutant(stored.data, stored.length, 0)
						  : mutant(plain, length, AFTER);

		if (round % 2 == 0 && bytes.length >= FIELDS) {
			size_t size = bytes.length - FIELDS;

			bytes.data[4] = (char)(size >> 8);
			bytes.data[5] = (char)size;
			assert_true(sets_encrypt(key, 0, bytes.data + FIELDS, size,
						 bytes.data + FIELDS));
			bytes.length += AFTER;
		}
		if (sets_head_decode(&head, &call, epochs, (uint8_t *)bytes.data, bytes.length)) {
			assert_fails(-1, EIO);
		} else {
			check_sound(&head);
			parsed++;
		}
		sets_buf_free(&bytes);
	}
	assert_in_range(parsed, ROUNDS / 10, 3 * ROUNDS);
	sets_buf_free(&stored);
	sets_vault_leave(&visit);
}

static void fuzzed_heads(void **state)
{
	(void)state;
	assert_ok(rig_put("a.", "text"));
	put_big("big");
	assert_ok(sets_store_mkdir(rig_store, &call, "d", 0755));
	assert_ok(sets_store_rename(rig_store, &call, "d", "dir", 0));
	fuzz_head("a.");
	fuzz_head("big");
	fuzz_head("dir");
}

static void fuzzed_public_keys(void **state)
{
	struct sets_identity alice = vault_identity("alice");
	struct sets_buf line = {0};
	struct sets_public who;

	(void)state;
	sets_public_line(&alice.who, &line);
	for (int round = 0; round < 4 * ROUNDS; round++) {
		struct sets_buf text = mutant(line.data, line.length, 1);

		if (sets_public_parse(&call, text.data, text.length, &who))
			assert_fails(-1, EINVAL);
		else
			assert_memory_equal(&who.keys, &alice.who.keys, sizeof(who.keys));
		sets_buf_free(&text);
	}
	sets_buf_free(&line);
	sets_identity_free(&alice);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		VAULT_TEST(a_flipped_bit_anywhere_and_a_changed_length),
		VAULT_TEST(blocks_reordered_or_from_another_file_or_version),
		VAULT_TEST(a_reader_cannot_write_with_the_keys_that_they_have),
		VAULT_TEST(a_reader_cannot_change_content_under_a_signed_head),
		VAULT_TEST(a_revoked_writer_neither_writes_nor_reads_on),
		VAULT_TEST(a_group_file_not_signed_by_an_admin),
		VAULT_TEST(a_revoked_admin_gains_nothing_by_forking),
		VAULT_TEST(vectors_order_versions_past_their_capacity),
		VAULT_TEST(sealed_bytes_open_only_for_their_owner),
		VAULT_TEST(fuzzed_group_files),
		VAULT_TEST(fuzzed_heads),
		VAULT_TEST(fuzzed_public_keys),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
