#include "config.h"

#include "codec/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static bool bind(struct sets_library *library)
{
	void *handle = dlopen(library->file, RTLD_LAZY | RTLD_LOCAL);
	char *pointer = (char *)(library + 1);

	if (!handle)
		return false;
	for (const char *name = library->names; *name; name += strlen(name) + 1) {
		void *function = dlsym(handle, name);

		if (!function)
			return false;
		pointer = mempcpy(pointer, &function, sizeof(function));
	}
	return true;
}

int sets_library_load(struct sets_library *library, struct sets_call *call)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	if (library->loaded)
		return 0;
	pthread_mutex_lock(&lock);
	bool loaded = library->loaded || bind(library);
	library->loaded = loaded;
	pthread_mutex_unlock(&lock);
	return loaded ? 0 : sets_fail(call, ELIBACC, "%s", dlerror());
}
