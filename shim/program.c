#include "config.h"

#include "shim/program.h"

#include "wire/places.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PATH "/bin:/usr/bin"
#define SCRIPTS_MAX 4
#define GO_BUILD_ID 4

const char *sets_program_find(const char *name, char path[PATH_MAX])
{
	const char *dirs = sets_env_get(NULL, "PATH");
	size_t name_size = strlen(name) + 1;
	struct stat st;

	if (strchr(name, '/'))
		return name;
	for (dirs = dirs ? dirs : DEFAULT_PATH;; dirs++) {
		size_t length = strcspn(dirs, ":");

		if (length + name_size + 2 <= PATH_MAX) {
			char *end = length ? mempcpy(path, dirs, length) : stpcpy(path, ".");

			memcpy(stpcpy(end, "/"), name, name_size);
			if (!access(path, X_OK) && !stat(path, &st) && S_ISREG(st.st_mode))
				return path;
		}
		dirs += length;
		if (!*dirs)
			return NULL;
	}
}

bool sets_script_read(int fd, struct sets_script *script)
{
	char *line = script->line;
	ssize_t length = pread(fd, line, sizeof(script->line) - 1, 0);

	if (length < 2 || line[0] != '#' || line[1] != '!')
		return false;
	line[length] = '\0';
	char *end = line + strcspn(line, "\n");
	while (end[-1] == ' ' || end[-1] == '\t')
		end--;
	*end = '\0';
	script->interpreter = line + 2 + strspn(line + 2, " \t");
	char *gap = script->interpreter + strcspn(script->interpreter, " \t");
	script->argument = *gap ? gap + strspn(gap, " \t") : NULL;
	*gap = '\0';
	return *script->interpreter;
}

static bool has_go_note(int fd, const Elf64_Phdr *segment)
{
	struct {
		Elf64_Nhdr header;
		char name[4];
	} note;

	for (Elf64_Off at = 0; at < segment->p_filesz && at < PATH_MAX;
	     at += sizeof(note.header) + ((note.header.n_namesz + 3UL) & ~3UL) +
		   ((note.header.n_descsz + 3UL) & ~3UL)) {
		if (pread(fd, &note, sizeof(note), (off_t)(segment->p_offset + at)) != sizeof(note))
			break;
		if (note.header.n_type == GO_BUILD_ID && !memcmp(note.name, "Go", 3))
			return true;
	}
	return false;
}

static const char *binary_bypass(int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	struct stat st;
	bool dynamic = false, go = false;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) || fstat(fd, &st))
		return NULL;
	if (header.e_ident[EI_CLASS] != ELFCLASS64)
		return "it is a 32-bit program";
	if (((st.st_mode & S_ISUID) && st.st_uid != getuid()) ||
	    ((st.st_mode & S_ISGID) && st.st_gid != getgid()))
		return "it is setuid or setgid";
	for (size_t i = 0; i < header.e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(header.e_phoff + i * sizeof(segment))) != sizeof(segment))
			return NULL;
		dynamic = dynamic || segment.p_type == PT_INTERP;
		go = go || (segment.p_type == PT_NOTE && has_go_note(fd, &segment));
	}
	return !dynamic ? "it is static" : go ? "it is a Go program" : NULL;
}

const char *sets_program_bypass(int at, const char *path)
{
	struct sets_script script;
	const char *why = NULL;
	int error = errno;

	for (int depth = 0; path && depth <= SCRIPTS_MAX; depth++) {
		int fd = *path ? openat(at, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : dup(at);

		if (fd < 0)
			break;
		at = AT_FDCWD;
		path = sets_script_read(fd, &script) ? script.interpreter : NULL;
		why = path ? NULL : binary_bypass(fd);
		close(fd);
	}
	errno = error;
	return why;
}
