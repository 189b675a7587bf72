/* Groups of stores: several writers, each with its own view of failing stores, against a model. */
#include "config.h"

#include "store_rig.h"

#include "base/task.h"
#include "group/parts.h"

#define WRITERS 3
#define STORES_MAX 5
#define NAMES 3
#define TOKENS 4096

/* A writer's way to one store. */
struct route {
	struct sets_store store;
	atomic_bool cut;
	atomic_int copies_opened;
	atomic_int countdown; /* changes until one fails */
	atomic_bool lands;    /* that one is carried out all the same */
};

static struct writer {
	struct sets_store *store;
	struct route *routes[STORES_MAX];
	atomic_bool announced;
} writers[WRITERS];

static unsigned stores;
static atomic_uint conflicts;

static int check_cut(struct sets_store *store, struct sets_call *c)
{
	return ((struct route *)store)->cut ? sets_fail_errno(c, ECONNREFUSED) : 0;
}

static int route_stat(struct sets_store *store, struct sets_call *c, const char *path,
		      unsigned flags, struct sets_stat *st)
{
	return check_cut(store, c) ? -1 : sets_store_stat(sets_store_local(), c, path, flags, st);
}

static int route_list(struct sets_store *store, struct sets_call *c, const char *path,
		      const char *prefix, unsigned flags, sets_entry_fn *each, void *arg)
{
	return check_cut(store, c)
		       ? -1
		       : sets_store_list(sets_store_local(), c, path, prefix, flags, each, arg);
}

static int route_open(struct sets_store *store, struct sets_call *c, const char *path,
		      unsigned flags, struct sets_file **file)
{
	((struct route *)store)->copies_opened += strstr(path, ".data") != NULL;
	return check_cut(store, c) ? -1 : sets_store_open(sets_store_local(), c, path, flags, file);
}

/* Whether to carry out a change. If its turn has come, the route is cut before or after. */
static bool goes_ahead(struct sets_store *store)
{
	struct route *route = (struct route *)store;

	if (route->cut || atomic_fetch_sub(&route->countdown, 1) != 1)
		return !route->cut;
	route->cut = true;
	return route->lands;
}

static int route_commit(struct sets_store *store, struct sets_call *c, const char *path,
			const struct sets_change *change, struct sets_stat *st)
{
	int result =
		goes_ahead(store) ? sets_store_commit(sets_store_local(), c, path, change, st) : 0;

	return check_cut(store, c) ? -1 : result;
}

static int route_remove(struct sets_store *store, struct sets_call *c, const char *path,
			bool directory)
{
	int result =
		goes_ahead(store) ? sets_store_remove(sets_store_local(), c, path, directory) : 0;

	return check_cut(store, c) ? -1 : result;
}

static int route_mkdir(struct sets_store *store, struct sets_call *c, const char *path,
		       uint32_t mode)
{
	return check_cut(store, c) ? -1 : sets_store_mkdir(sets_store_local(), c, path, mode);
}

static void route_destroy(struct sets_store *store)
{
	free(store);
}

static int unsettled(struct sets_store_group *group, struct sets_call *c, const char *path,
		     unsigned flags)
{
	(void)c;
	(void)flags;
	for (size_t i = 0; i < WRITERS; i++)
		if (*path && writers[i].store == &group->store)
			writers[i].announced = true;
	return 0;
}

static void conflict(struct sets_store_group *group, const char *path, const char *kept)
{
	(void)group;
	(void)path;
	(void)kept;
	conflicts++;
}

static void start_writer(size_t index)
{
	static const struct sets_store_ops ops = {.stat = route_stat,
						  .list = route_list,
						  .open = route_open,
						  .commit = route_commit,
						  .remove = route_remove,
						  .mkdir = route_mkdir,
						  .destroy = route_destroy};
	static const struct sets_group_hooks hooks = {unsettled, conflict};
	struct sets_group_settings settings = {.sync_level = -1, .count = stores};
	struct sets_root roots[STORES_MAX + 1];
	struct writer *writer = &writers[index];

	sets_store_release(writer->store);
	for (unsigned i = 0; i < stores; i++) {
		writer->routes[i] =
			sets_store_new(&call, sizeof(struct route), &ops, strdup("route"));
		settings.stores[i].address = sets_format("%s/store%u", rig_dir, i);
		snprintf(settings.stores[i].site, SETS_SITE_MAX, "site%u", i / 2);
		roots[i] =
			(struct sets_root){&writer->routes[i]->store, settings.stores[i].address};
	}
	char *journal = sets_format("%s/journal%zu", rig_dir, index);
	roots[stores] = (struct sets_root){sets_store_local(), journal};
	writer->store = sets_group_new(&call, strdup("group"), "g", &settings, roots, &hooks);
	assert_non_null(writer->store);
	for (unsigned i = 0; i < stores; i++)
		sets_store_release(roots[i].store);
	sets_group_settings_free(&settings);
	free(journal);
}

static void print_fault(struct sets_group_tally *tally, const char *path, const char *text,
			bool fault)
{
	(void)tally;
	if (fault)
		print_message("%s: %s\n", path, text);
}

static int repair(size_t index)
{
	struct sets_group_tally tally = {.tell = print_fault};

	sets_call_init(&call);
	if (sets_group_settle(sets_group_of(writers[index].store), &call, "", SETS_GROUP_TREE,
			      &tally))
		return -1;
	return tally.faults ? sets_fail(&call, EIO, "the repair found faults") : 0;
}

static void start_writers(unsigned count)
{
	stores = count;
	conflicts = 0;
	for (size_t i = 0; i < WRITERS; i++)
		start_writer(i);
	assert_ok(repair(0));
}

static void stop_writers(void)
{
	sets_groups_quiesce();
	for (size_t i = 0; i < WRITERS; i++) {
		sets_store_release(writers[i].store);
		writers[i].store = NULL;
	}
	rig_empty();
}

static void heal(void)
{
	sets_groups_quiesce();
	for (size_t i = 0; i < WRITERS; i++) {
		for (unsigned at = 0; at < stores; at++) {
			writers[i].routes[at]->cut = false;
			writers[i].routes[at]->countdown = 0;
		}
	}
	for (size_t i = 0; i <= WRITERS; i++)
		assert_ok(repair(i % WRITERS));
}

/* A file is the tokens that were appended to it. */

struct tokens {
	size_t count;
	uint16_t each[TOKENS];
};

/* Returns 0 with no tokens if there is no such file. */
static int read_tokens(struct sets_store *store, struct sets_call *c, const char *name,
		       struct tokens *tokens, char version[SETS_VERSION_MAX])
{
	struct sets_file *file;

	tokens->count = 0;
	*version = '\0';
	if (sets_store_open(store, c, name, 0, &file))
		return c->error == ENOENT ? 0 : -1;
	ssize_t got = sets_file_read_all(file, c, tokens->each, sizeof(tokens->each), 0);
	memcpy(version, file->stat.version, SETS_VERSION_MAX);
	sets_file_close(file);
	tokens->count = got < 0 ? 0 : (size_t)got / sizeof(uint16_t);
	return got < 0 ? -1 : 0;
}

static int append(struct sets_store *store, struct sets_call *c, const char *name,
		  struct tokens *tokens, const char *version, uint16_t token)
{
	struct sets_stat st;

	tokens->each[tokens->count++] = token;
	struct sets_change change =
		sets_change_of(sets_file_of_bytes(c, tokens->each, tokens->count * sizeof(token)));
	change.base = *version ? version : NULL;
	change.exclusive = !*version;
	int result = sets_store_commit(store, c, name, &change, &st);
	sets_file_close(change.content);
	return result;
}

static int note_name(struct sets_call *c, const char *name, const struct sets_stat *st, void *names)
{
	(void)c;
	(void)st;
	sets_buf_add(names, name, strlen(name) + 1);
	return 0;
}

/* Mark the tokens that any file has, and remove the losers of conflicts. */
static void gather(bool found[TOKENS])
{
	struct sets_store *store = writers[0].store;
	char version[SETS_VERSION_MAX];
	struct sets_buf names = {0};
	struct tokens tokens;

	sets_call_init(&call);
	assert_ok(sets_store_list(store, &call, "", NULL, 0, note_name, &names));
	for (size_t at = 0; at < names.length; at += strlen(names.data + at) + 1) {
		assert_ok(read_tokens(store, &call, names.data + at, &tokens, version));
		for (size_t i = 0; i < tokens.count; i++)
			found[tokens.each[i]] = true;
		if (sets_is_conflict(names.data + at))
			assert_ok(sets_store_remove(store, &call, names.data + at, false));
	}
	sets_buf_free(&names);
}

/* The model */

static const char *const names[NAMES] = {"a", ".b.txt", "c"};

static struct model {
	struct {
		struct tokens tokens;
		/* Since the last healing, it had a change that a majority may not have heard of. */
		bool doubtful;
	} files[NAMES];
	/* For each token that must not be lost: a bit for each name where it may be. */
	uint8_t owed[TOKENS];
	uint16_t next;
	unsigned exact_reads, refusals;
} model;

static void excuse(size_t name)
{
	for (size_t token = 0; token < model.next; token++)
		model.owed[token] = model.owed[token] >> name & 1 ? 0 : model.owed[token];
}

static void check_exact(size_t name, const struct tokens *tokens)
{
	assert_int_equal(tokens->count, model.files[name].tokens.count);
	assert_memory_equal(tokens->each, model.files[name].tokens.each, tokens->count * 2);
}

/* Returns whether what it does is promised to every reader. */
static bool choose_cues(void)
{
	sets_call_init(&call);
	call.placement.copies = (uint8_t)rig_random(stores + 1);
	if (rig_random(2))
		call.placement.sync =
			(uint8_t)(2 + rig_random(call.placement.copies ? call.placement.copies
								       : stores));
	if (!rig_random(4))
		snprintf(call.placement.site, SETS_SITE_MAX, "site%u", rig_random(stores) / 2);
	call.placement.together = !rig_random(4);
	call.eventual = !rig_random(10);
	if (!rig_random(12))
		call.placement.sync = 1;
	return !call.eventual && call.placement.sync != 1;
}

static void change_file(struct writer *writer, size_t name)
{
	size_t other = (name + 1) % NAMES;
	bool strict = choose_cues();
	char version[SETS_VERSION_MAX];
	struct tokens tokens;
	unsigned kind = rig_random(10);
	int result;

	if (read_tokens(writer->store, &call, names[name], &tokens, version)) {
		model.refusals++;
		return;
	}
	if (strict && !model.files[name].doubtful) {
		check_exact(name, &tokens);
		model.exact_reads++;
	}
	writer->announced = false;
	if (kind > 2 || !tokens.count) {
		result = append(writer->store, &call, names[name], &tokens, version, model.next);
		model.owed[model.next++] = result ? 0 : (uint8_t)(1 << name);
	} else if (kind == 2) {
		result = sets_store_set_attributes(
			writer->store, &call, names[name],
			&(struct sets_attributes){S_IFREG | 0600, SETS_NO_OWNER, SETS_NO_OWNER,
						  model.next});
	} else if (kind) {
		result = sets_store_remove(writer->store, &call, names[name], false);
		if (writer->announced)
			excuse(name);
		tokens.count = 0;
	} else {
		result = sets_store_rename(writer->store, &call, names[name], names[other], 0);
		if (writer->announced) {
			excuse(other);
			for (size_t token = 0; token < model.next; token++)
				model.owed[token] |=
					(uint8_t)((model.owed[token] >> name & 1) << other);
			model.files[other].doubtful |=
				result || !strict || model.files[name].doubtful;
			model.files[other].tokens = tokens;
		}
		tokens.count = 0;
	}
	model.files[name].doubtful |= writer->announced && (result || !strict);
	if (!result)
		model.files[name].tokens = tokens;
}

static void check_healed(void)
{
	char version[SETS_VERSION_MAX];
	bool found[TOKENS] = {0};
	struct tokens tokens;

	heal();
	gather(found);
	for (size_t token = 0; token < model.next; token++)
		assert_true(found[token] || !model.owed[token]);
	memset(model.owed, 0, sizeof(model.owed));
	for (size_t name = 0; name < NAMES; name++) {
		for (size_t i = 0; i < WRITERS; i++) {
			sets_call_init(&call);
			assert_ok(read_tokens(writers[i].store, &call, names[name], &tokens,
					      version));
			if (i || !model.files[name].doubtful)
				check_exact(name, &tokens);
			model.files[name].tokens = tokens;
		}
		model.files[name].doubtful = false;
		for (size_t i = 0; i < tokens.count; i++)
			model.owed[tokens.each[i]] |= (uint8_t)(1 << name);
	}
}

static void take_step(void)
{
	size_t index = rig_random(WRITERS), name = rig_random(NAMES);
	struct route *route = writers[index].routes[rig_random(stores)];
	unsigned kind = rig_random(20);

	if (kind < 4) {
		route->cut = !route->cut && rig_random(3);
	} else if (kind < 6) {
		route->lands = rig_random(2);
		route->countdown = 1 + (int)rig_random(4);
	} else if (kind < 9) {
		sets_call_init(&call);
		sets_group_settle(sets_group_of(writers[index].store), &call, names[name], 0,
				  &(struct sets_group_tally){0});
	} else if (kind == 9) {
		sets_groups_quiesce();
		start_writer(index);
	} else {
		change_file(&writers[index], name);
	}
}

static void no_acknowledged_write_is_lost_or_unseen(void **state)
{
	const char *asked = getenv("SEEDS");
	unsigned exact_reads = 0, refusals = 0, kept = 0;

	(void)state;
	for (unsigned seed = 1; seed <= (asked ? strtoul(asked, NULL, 10) : 4); seed++) {
		if (asked)
			print_message("seed %u\n", seed);
		rig_seed(seed);
		model = (struct model){0};
		start_writers(2 + seed % (STORES_MAX - 1));
		for (int step = 1; step <= 200; step++) {
			take_step();
			if (!(step % 40))
				check_healed();
		}
		exact_reads += model.exact_reads;
		refusals += model.refusals;
		kept += conflicts;
		stop_writers();
	}
	print_message("%u exact reads, %u refusals, %u conflicts\n", exact_reads, refusals, kept);
	assert_true(exact_reads > 40 && refusals > 5);
}

static void a_replaced_write_leaves_the_journal_though_a_store_fails(void **state)
{
	struct sets_store *store;
	char version[SETS_VERSION_MAX];
	struct tokens tokens;

	(void)state;
	start_writers(3);
	store = writers[0].store;
	for (uint16_t token = 0; token < 3; token++) {
		sets_call_init(&call);
		call.placement.sync = token == 1 ? 1 : 1 + 3;
		assert_ok(read_tokens(store, &call, "f", &tokens, version));
		assert_ok(append(store, &call, "f", &tokens, version, token));
	}
	sets_groups_quiesce();
	writers[0].routes[0]->countdown = 1;
	sets_call_init(&call);
	assert_int_equal(sets_group_settle(sets_group_of(store), &call, "f", 0,
					   &(struct sets_group_tally){0}),
			 -1);

	sets_call_init(&call);
	assert_ok(sets_store_remove(writers[1].store, &call, "f", false));
	assert_ok(repair(1));
	heal();
	assert_ok(read_tokens(store, &call, "f", &tokens, version));
	assert_int_equal(tokens.count, 0);
	stop_writers();
}

static void a_head_in_the_journal_has_a_copy_there(void **state)
{
	char version[SETS_VERSION_MAX];
	struct tokens tokens;

	(void)state;
	start_writers(3);
	for (uint16_t token = 0; token < 2; token++) {
		sets_call_init(&call);
		call.eventual = token;
		assert_ok(read_tokens(writers[0].store, &call, "f", &tokens, version));
		sets_groups_quiesce();
		writers[0].routes[0]->cut = writers[0].routes[1]->cut = token;
		assert_ok(append(writers[0].store, &call, "f", &tokens, version, token));
	}
	sets_groups_quiesce();
	writers[0].routes[2]->cut = true;
	sets_call_init(&call);
	call.eventual = true;
	assert_ok(read_tokens(writers[0].store, &call, "f", &tokens, version));
	assert_int_equal(tokens.count, 2);
	stop_writers();
}

#define APPENDS 60

static int append_many(struct sets_call *c, size_t index, void *arg)
{
	struct sets_store *store = writers[index % WRITERS].store;
	char version[SETS_VERSION_MAX];
	struct tokens tokens;

	(void)arg;
	for (size_t done = 0; done < APPENDS;) {
		sets_call_init(c);
		if (!read_tokens(store, c, "f", &tokens, version) &&
		    !append(store, c, "f", &tokens, version, (uint16_t)(index * APPENDS + done)))
			done++;
		else if (c->error != ESTALE && c->error != EEXIST)
			return -1;
		sets_call_init(c);
		sets_group_settle(sets_group_of(store), c, "f", 0, &(struct sets_group_tally){0});
	}
	return 0;
}

static void writers_at_the_same_moment_lose_nothing(void **state)
{
	bool found[TOKENS] = {0};

	(void)state;
	start_writers(3);
	assert_ok(sets_task_each(&call, WRITERS + 1, WRITERS + 1, append_many, NULL));
	heal();
	gather(found);
	for (size_t token = 0; token < (size_t)(WRITERS + 1) * APPENDS; token++)
		assert_true(found[token]);
	stop_writers();
}

static void put(size_t writer, const char *name, const char *text)
{

	sets_call_init(&call);
	struct sets_change change = sets_change_of(sets_file_of_bytes(&call, text, strlen(text)));
	assert_ok(sets_store_commit(writers[writer].store, &call, name, &change,
				    &(struct sets_stat){0}));
	sets_file_close(change.content);
}

static void a_loser_whose_mode_was_changed_is_still_kept(void **state)
{
	const struct sets_attributes private = {S_IFREG | 0600, SETS_NO_OWNER, SETS_NO_OWNER, 1};
	struct tokens none = {0};
	bool found[TOKENS] = {0};

	(void)state;
	start_writers(3);
	call.placement.sync = 1;
	assert_ok(append(writers[1].store, &call, "f", &none, "", 7));
	assert_ok(sets_store_set_attributes(writers[1].store, &call, "f", &private));
	put(0, "f", "");
	put(0, "f", "");
	put(1, "f", "");
	heal();
	gather(found);
	assert_true(found[7]);
	stop_writers();
}

static size_t count_ancestors(const char *name)
{
	struct sets_store_group *group = sets_group_of(writers[0].store);
	struct sets_finding *finding = sets_group_look(group, &call, name, sets_wall(), 0);
	struct sets_group_head head;

	assert_non_null(finding);
	assert_ok(sets_head_load(group, &call, finding, finding->winner, &head, NULL));
	size_t count = head.after.length / sizeof(struct sets_id);
	sets_head_free(&head);
	sets_finding_release(finding);
	return count;
}

static void ancestry_is_forgotten_only_when_no_store_needs_it(void **state)
{
	(void)state;
	start_writers(3);
	put(0, "f", "first");
	writers[0].routes[2]->cut = writers[1].routes[2]->cut = true;
	for (size_t i = 1; i <= 140; i++) {
		put(i % 2, "f", "later");
		sets_group_settle(sets_group_of(writers[i % 2].store), &call, "f", 0,
				  &(struct sets_group_tally){0});
	}
	assert_int_equal(count_ancestors("f"), 140);
	heal();
	assert_int_equal(conflicts, 0);
	for (size_t i = 0; i < 10; i++)
		put(1, "f", "last");
	assert_in_range(count_ancestors("f"), 64, 66);
	stop_writers();
}

static void a_read_takes_the_copy_that_was_measured_to_be_fastest(void **state)
{
	char version[SETS_VERSION_MAX];
	struct tokens tokens;

	(void)state;
	start_writers(3);
	put(0, "f", "text");
	heal();
	for (unsigned fast = 0; fast < stores; fast++) {
		start_writer(1);
		struct sets_store_group *group = sets_group_of(writers[1].store);
		sets_call_init(&call);
		sets_finding_release(
			sets_group_look(group, &call, "f", sets_wall(), SETS_LOOK_INSIST));
		/* So slow that no delay of this machine could outweigh it. */
		for (unsigned i = 0; i < stores; i++)
			sets_replica_measured(group, i, 1 << 20, i == fast ? 1 : INT64_MAX / 2);
		assert_ok(read_tokens(writers[1].store, &call, "f", &tokens, version));
		for (unsigned i = 0; i < stores; i++)
			assert_int_equal(writers[1].routes[i]->copies_opened, i == fast);
	}
	stop_writers();
}

static void names_of_objects_are_read_back(void **state)
{
	char longest[NAME_MAX + 1] = "", stem[SETS_OBJECT_TEXT], expected[SETS_OBJECT_TEXT];
	const char *cases[] = {"a",	   ".a",   "_a", "_", "a.sets1.0000000000000001.data",
			       "x.sets1.", longest};
	const struct sets_label label = {{INT64_MAX - 1, UINT64_MAX},
					 99999,
					 S_IFREG | 07777,
					 INT64_MAX,
					 -1,
					 UINT64_MAX,
					 UINT64_MAX};
	struct sets_label again;

	(void)state;
	for (size_t length = 1; length <= NAME_MAX; length++) {
		longest[length - 1] = '.';
		for (size_t i = 0; i < SETS_COUNT(cases); i++) {
			char *head = sets_head_path(cases[i], &label),
			     *copy = sets_copy_path(cases[i], 7);
			char *kept = sets_conflict_path(cases[i], label.id);

			sets_stem_of(cases[i], expected);
			assert_true(strlen(head) <= NAME_MAX && strlen(kept) <= NAME_MAX &&
				    *head != '.');
			assert_true(sets_is_conflict(kept));
			assert_int_equal(sets_object_parse(head, stem, &again), SETS_STORED_HEAD);
			assert_string_equal(stem, expected);
			assert_true(again.mtime == -1 && again.size == INT64_MAX &&
				    again.mode == label.mode);
			assert_int_equal(sets_object_parse(copy, stem, &again), SETS_STORED_COPY);
			assert_string_equal(stem, expected);
			free(head);
			free(copy);
			free(kept);
		}
	}
	assert_int_equal(sets_object_parse("a.sets1.1-zz.data", stem, &again), SETS_STORED_PLAIN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(no_acknowledged_write_is_lost_or_unseen),
		RIG_TEST(a_loser_whose_mode_was_changed_is_still_kept),
		RIG_TEST(a_head_in_the_journal_has_a_copy_there),
		RIG_TEST(a_replaced_write_leaves_the_journal_though_a_store_fails),
		RIG_TEST(writers_at_the_same_moment_lose_nothing),
		RIG_TEST(ancestry_is_forgotten_only_when_no_store_needs_it),
		RIG_TEST(a_read_takes_the_copy_that_was_measured_to_be_fastest),
		cmocka_unit_test(names_of_objects_are_read_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
