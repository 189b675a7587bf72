#include "config.h"

#include "store/remote.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define IDENTITY_MAX (1 << 20)

static const struct sets_remote *const remotes[] = {
	&sets_remote_http, &sets_remote_https, &sets_remote_dav,  &sets_remote_davs,
	&sets_remote_ftp,  &sets_remote_s3,    &sets_remote_sftp,
};

const struct sets_remote *sets_remote_find(const struct sets_scheme *scheme)
{
	for (size_t i = 0; i < SETS_COUNT(remotes); i++)
		if (!strcmp(remotes[i]->scheme, scheme->name))
			return remotes[i];
	return NULL;
}

void sets_identify_variables(const struct sets_call *call, const char *const *names,
			     struct sets_buf *identity)
{
	for (; *names; names++) {
		const char *value = sets_call_getenv(call, *names);

		sets_buf_add(identity, value ? value : "", value ? strlen(value) + 1 : 1);
	}
}

void sets_identify_file(const char *path, struct sets_buf *identity)
{
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	struct sets_call call = {0};
	struct sets_file *file = fd < 0 ? NULL : sets_file_of_fd(&call, fd);

	if (file)
		sets_file_slurp(file, &call, IDENTITY_MAX, identity);
	sets_file_close(file);
	sets_buf_add(identity, "", 1);
}

char *sets_asker_file(const struct sets_call *call, const char *variable, const char *in_home)
{
	const char *path = variable ? sets_call_getenv(call, variable) : NULL;
	const char *home = sets_call_getenv(call, "HOME");

	if (path)
		return sets_path_join(*path != '/' && call->cwd ? call->cwd : "", path);
	return home && in_home ? sets_path_join(home, in_home) : NULL;
}

void sets_remote_make_printable(char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text < ' ' || *text == 0x7f)
			*text = ' ';
}
