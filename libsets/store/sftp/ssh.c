/* Running the user's ssh, and what its failures mean. */
#include "config.h"

#include "store/sftp/link.h"

#include "base/value.h"
#include "base/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define WORD_MAX 256

/* The first that ssh's words contain. */
static const struct {
	const char *words;
	int error;
	const char *advice;
} failures[] = {
	{"has changed", EKEYREJECTED,
	 "; if the host's administrator confirms the new key, remove the old with ssh-keygen -R"},
	{"Host key verification failed", EKEYREJECTED,
	 "; connect once with ssh, to check the host's key and accept it"},
	{"Permission denied", EACCES,
	 "; no password can be asked for here: check the user name, and load a key with ssh-add or "
	 "install one with ssh-copy-id"},
	{"Could not resolve", EHOSTUNREACH, ""},
	{"Connection refused", ECONNREFUSED, ""},
	{"timed out", ETIMEDOUT, ""},
	{"subsystem request failed", ENOTSUP, "; the host's sshd needs a \"Subsystem sftp\" line"},
};

int sets_ssh_fail(struct sets_call *call, const char *said, int status)
{
	/* So env(1) says that it could not run the command. */
	if (WIFEXITED(status) && (WEXITSTATUS(status) == 126 || WEXITSTATUS(status) == 127) &&
	    *said)
		return sets_fail(call, ENOEXEC,
				 "%s; install OpenSSH's client, or set SETS_SSH to a command",
				 said);
	for (size_t i = 0; i < SETS_COUNT(failures); i++)
		if (strstr(said, failures[i].words))
			return sets_fail(call, failures[i].error, "%s%s", said, failures[i].advice);
	if (*said)
		sets_fail(call, EIO, "%s", said);
	else
		sets_fail(call, EIO, "ssh ended with status %d before the server answered",
			  WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	/* So a busy sshd turns a connection away. */
	call->transient = strstr(said, "kex_exchange_identification");
	return -1;
}

/* ssh puts the host and the user into its ProxyCommand, which a shell reads. */
static bool copy_word(char out[WORD_MAX], const char *text, size_t length, const char *marks)
{
	if (sets_unescape((struct sets_span){text, length}, out, WORD_MAX) < 0 || *out == '-')
		return false;
	while (*out && (isalnum((unsigned char)*out) || (*out & 0x80) || strchr(marks, *out)))
		out++;
	return !*out;
}

int sets_ssh_start(struct sets_child *ssh, struct sets_call *call,
		   const struct sets_address *address)
{
	const char *command = sets_call_getenv(call, "SETS_SSH"), *name = address->host;
	const char *more[16] = {"-oBatchMode=yes", "-oClearAllForwardings=yes",
				"-oPermitLocalCommand=no", "-oRemoteCommand=none", "-axT"};
	char host[WORD_MAX], user[WORD_MAX];
	size_t count = 5;
	int64_t number;

	bool bracketed = *name == '[';
	size_t length = strcspn(name += bracketed, bracketed ? "]" : ":");
	const char *port = name + length + (bracketed && name[length]);
	if (!length || (bracketed && !name[length]) || !copy_word(host, name, length, "._-:%+") ||
	    (*port && (*port != ':' || sets_parse_number(port + 1, 1, UINT16_MAX, &number))))
		return sets_fail(call, EINVAL, "not a host name, or a host name and a port");
	if (strchr(address->user, ':'))
		return sets_fail(call, EINVAL,
				 "ssh takes no password from an address: use a key or ssh-agent");
	if (!copy_word(user, address->user, strlen(address->user), "._-@+=,\\"))
		return sets_fail(call, EINVAL, "not a user name");
	if (*user) {
		more[count++] = "-l";
		more[count++] = user;
	}
	if (*port) {
		more[count++] = "-p";
		more[count++] = port + 1;
	}
	memcpy(more + count, (const char *[]){"-s", "--", host, "sftp"}, 4 * sizeof(*more));
	if (!sets_child_start(ssh, call, command ? command : "ssh", more))
		return 0;
	return command ? sets_fail(call, call->error, "SETS_SSH: %s", call->cause) : -1;
}

/* A relative path in the command means another file in another directory. */
static void identify_command(const struct sets_call *call, struct sets_buf *identity)
{
	const char *command = sets_call_getenv(call, "SETS_SSH");
	char **words =
		command && call->cwd ? sets_split_words(&(struct sets_call){0}, command) : NULL;

	for (char **word = words; word && *word; word++) {
		char *path = strchr("/-", **word) ? NULL : sets_path_join(call->cwd, *word);
		struct stat st;

		if (path && !stat(path, &st) && S_ISREG(st.st_mode))
			sets_buf_add(identity, path, strlen(path) + 1);
		free(path);
	}
	free(words);
}

void sets_ssh_identify(const struct sets_call *call, struct sets_buf *identity)
{
	static const char *const variables[] = {"SETS_SSH", "SSH_AUTH_SOCK", "KRB5CCNAME", NULL};
	char *config = sets_asker_file(call, NULL, ".ssh/config");

	sets_identify_variables(call, variables, identity);
	sets_identify_file(config, identity);
	identify_command(call, identity);
	free(config);
}
