/*
 * Libraries that are loaded on first need, so that a search of plain files does not wait for them.
 *
 *	#define FUNCTIONS(F) F(lzma_code) F(lzma_end)
 *	SETS_LIBRARY(lib, "liblzma.so.5", FUNCTIONS);
 *
 * After sets_library_load(&lib.library, call) has succeeded, call lib.lzma_code().
 */
#ifndef SETS_CODEC_LIBRARY_H
#define SETS_CODEC_LIBRARY_H

#include "base/call.h"

struct sets_library {
	const char *file;
	const char *names; /* each with its NUL, in the order of the pointers after this struct */
	atomic_bool loaded;
};

#define SETS_LIBRARY_POINTER(name) __typeof__(name) *(name);
#define SETS_LIBRARY_NAME(name) #name "\0"
#define SETS_LIBRARY(variable, soname, functions)                                                  \
	static struct {                                                                            \
		struct sets_library library;                                                       \
		functions(SETS_LIBRARY_POINTER)                                                    \
	}(variable) = {.library = {.file = (soname), .names = functions(SETS_LIBRARY_NAME)}}

int sets_library_load(struct sets_library *library, struct sets_call *call);

#endif
