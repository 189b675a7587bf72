#include "config.h"

#include "name/suffix.h"

#include <string.h>

static const char *const suffixes[] = {
	"tar",	"zip", "7z",   "cpio", "a",    "ar",   "iso", "deb",  "jar", "war",
	"whl",	"apk", "epub", "docx", "xlsx", "pptx", "odt", "gz",   "tgz", "zst",
	"tzst", "xz",  "txz",  "bz2",  "tbz",  "tbz2", "lz4", "tlz4", "z",   "taz",
};

bool sets_name_suggests_archive(struct sets_span component)
{
	const char *dot = component.length ? memrchr(component.at, '.', component.length) : NULL;
	char suffix[8] = "";

	if (!dot || dot == component.at)
		return false;
	size_t length = component.length - (size_t)(++dot - component.at);
	for (size_t i = 0; i < length && length < sizeof(suffix); i++)
		suffix[i] = (char)(dot[i] >= 'A' && dot[i] <= 'Z' ? dot[i] - 'A' + 'a' : dot[i]);
	for (size_t i = 0; i < sizeof(suffixes) / sizeof(*suffixes); i++)
		if (!strcmp(suffix, suffixes[i]))
			return true;
	return false;
}
