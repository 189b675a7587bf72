#include "config.h"

#include "sets/secrets.h"

#include "layer/vault/keyring.h"
#include "wire/keys.h"
#include "wire/session.h"

#include <errno.h>
#include <getopt.h>
#include <openssl/evp.h>
#include <string.h>

#define HELP SETS_VERB_OPTIONS

static const struct option options[] = {
	{"passphrase-file", required_argument, NULL, SETS_PASSPHRASE_FILE},
	{"new-passphrase-file", required_argument, NULL, SETS_NEW_PASSPHRASE_FILE},
	{"no-passphrase", no_argument, NULL, SETS_NO_PASSPHRASE},
	{"for", required_argument, NULL, SETS_FOR},
	{"as", required_argument, NULL, SETS_AS},
	{"like", required_argument, NULL, SETS_LIKE},
	{"reader", no_argument, NULL, SETS_AS_READER},
	{"writer", no_argument, NULL, SETS_AS_WRITER},
	{"admin", no_argument, NULL, SETS_AS_ADMIN},
	{"adopt", no_argument, NULL, SETS_ADOPT},
	{"prune", no_argument, NULL, SETS_PRUNE},
	{"help", no_argument, NULL, HELP},
	{0},
};

static int help(const char *command, const struct sets_verb *verbs, size_t count)
{
	puts("Usage:");
	for (size_t i = 0; i < count; i++)
		printf("  sets %s %s%s%s\n      %s\n", command, verbs[i].name,
		       *verbs[i].usage ? " " : "", verbs[i].usage, verbs[i].summary);
	printf("\nsets-%s(1) says more.\n", command);
	return 0;
}

static int run(const char *command, const struct sets_verb *verb, int argc, char **argv)
{
	struct sets_call call;
	struct sets_words words = {.call = &call};

	sets_call_init(&call);
	for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (option == HELP)
			return help(command, verb, 1);
		if (option == ':')
			return sets_command_misused("%s needs a value", argv[optind - 1]);
		if (option > HELP)
			return sets_command_misused("unknown option '%s'", argv[optind - 1]);
		if (!(verb->options & SETS_TAKES(option)))
			return sets_command_misused("%s does not take --%s", verb->name,
						    options[option].name);
		words.options[option] = optarg ? optarg : "";
	}
	if (argc - optind < verb->fewest || argc - optind > verb->most)
		return sets_command_misused("usage: sets %s %s %s", command, verb->name,
					    verb->usage);
	words.operands = argv + optind;
	return verb->run(&words);
}

int sets_verb_run(const struct sets_verb *verbs, size_t count, int argc, char **argv)
{
	if (argc < 2)
		return sets_command_misused("a command is needed");
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
		return help(argv[0], verbs, count);
	for (size_t i = 0; i < count; i++)
		if (!strcmp(argv[1], verbs[i].name))
			return run(argv[0], &verbs[i], argc - 1, argv + 1);
	return sets_command_misused("unknown command '%s'", argv[1]);
}

static int read_passphrase(struct sets_call *call, const char *file,
			   char passphrase[SETS_PASSPHRASE_MAX])
{
	FILE *stream = strcmp(file, "-") ? fopen(file, "re") : stdin;

	if (!stream)
		return sets_fail(call, errno, "%s: %m", file);
	setvbuf(stream, NULL, _IONBF, 0);
	int result = 0;
	if (!fgets(passphrase, SETS_PASSPHRASE_MAX, stream) && ferror(stream))
		result = sets_fail(call, errno, "%s: %m", file);
	if (stream != stdin)
		fclose(stream);

	size_t mark = strncmp(passphrase, "\xef\xbb\xbf", 3) ? 0 : 3;
	size_t length = strcspn(passphrase, "\r\n");
	if (length == SETS_PASSPHRASE_MAX - 1)
		return sets_fail(call, EINVAL, "%s: a passphrase has at most %d bytes", file,
				 SETS_PASSPHRASE_MAX - 2);
	if (!strncmp(passphrase, "\xff\xfe", 2) || !strncmp(passphrase, "\xfe\xff", 2))
		return sets_fail(call, EINVAL, "%s: it is in UTF-16: save it as UTF-8", file);
	memmove(passphrase, passphrase + mark, length - mark);
	passphrase[length - mark] = '\0';
	return result;
}

int sets_passphrase_get(struct sets_call *call, const char *file, const char *key, bool is_new,
			char passphrase[SETS_PASSPHRASE_MAX])
{
	char prompt[SETS_KEY_NAME_MAX + 32];

	*passphrase = '\0';
	snprintf(prompt, sizeof(prompt), "%s for %s: ", is_new ? "New passphrase" : "Passphrase",
		 key);
	if (file && read_passphrase(call, file, passphrase))
		return -1;
	if (!file && EVP_read_pw_string(passphrase, SETS_PASSPHRASE_MAX - 2, prompt, is_new))
		return sets_fail(call, ENOKEY,
				 is_new ? "no passphrase for %s was typed twice alike; see "
					  "--passphrase-file and --no-passphrase"
					: "the key %s is locked, and no passphrase was typed; see "
					  "'sets key unlock' and --passphrase-file",
				 key);
	if (is_new && !*passphrase)
		return sets_fail(call, EINVAL,
				 "the passphrase is empty; for none, say --no-passphrase");
	return 0;
}

int sets_secret_get(struct sets_call *call, const struct sets_key_file *key, const char *file,
		    uint8_t secret[SETS_SECRET])
{
	char passphrase[SETS_PASSPHRASE_MAX] = "";
	int result =
		(key->cost && sets_passphrase_get(call, file, key->who.name, false, passphrase)) ||
		sets_key_file_secret(key, call, passphrase, secret);

	explicit_bzero(passphrase, sizeof(passphrase));
	return -result;
}

static int take_bytes(struct sets_call *call, struct sets_msg *reply, void *out, size_t wanted)
{
	size_t length;
	const void *bytes = sets_msg_get_bytes(reply, &length);

	if (reply->bad || length != wanted)
		return sets_fail_errno(call, EPROTO);
	memcpy(out, bytes, length);
	return 0;
}

static int take_result(struct sets_call *call, struct sets_msg *reply, void *out)
{
	return take_bytes(call, reply, out, SETS_SIGNATURE);
}

static int use_in_daemon(const struct sets_identity *self, struct sets_call *call,
			 enum sets_use use, const uint8_t in[SETS_KEY], uint8_t out[SETS_SIGNATURE])
{
	struct sets_msg request;
	char memory[256];

	sets_msg_init(&request, SETS_OP_KEY_USE, memory, sizeof(memory));
	sets_msg_put_bytes(&request, &self->who.keys, sizeof(self->who.keys));
	sets_msg_put(&request, use);
	sets_msg_put_bytes(&request, in, SETS_KEY);
	return sets_ask(call, SETS_CONNECT_EXISTING, &request, take_result, out);
}

static int borrow(struct sets_call *call, struct sets_msg *reply, void *arg)
{
	(void)arg;
	while (sets_msg_more(reply)) {
		struct sets_identity identity = {.use = use_in_daemon};

		snprintf(identity.who.name, sizeof(identity.who.name), "%s",
			 sets_msg_get_text(reply));
		if (take_bytes(call, reply, &identity.who.keys, sizeof(identity.who.keys)) ||
		    sets_keyring_add(call, &identity, sets_msg_get(reply)))
			return -1;
	}
	return 0;
}

int sets_keys_borrow(struct sets_call *call)
{
	struct sets_msg request;

	sets_msg_init(&request, SETS_OP_KEY_LIST, NULL, 0);
	return sets_ask(call, SETS_CONNECT_EXISTING, &request, borrow, NULL) && call->error != ESRCH
		       ? -1
		       : 0;
}

int sets_key_choose(struct sets_call *call, const char *name, const char *how,
		    struct sets_key_file *key)
{
	struct sets_key_file *keys;
	size_t count, matches = 0;

	if (sets_key_files(call, &keys, &count))
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (name && strcmp(name, keys[i].who.name))
			continue;
		*key = keys[i];
		matches++;
	}
	sets_key_files_free(keys, count);
	if (matches == 1)
		return 0;
	if (name)
		return sets_fail(call, ENOENT, "you have %s key named %s",
				 matches ? "more than one" : "no", name);
	return matches ? sets_fail(call, EINVAL, "you have %zu keys: %s", matches, how)
		       : sets_fail(call, ENOENT, "you have no key: 'sets key new NAME' makes one");
}
