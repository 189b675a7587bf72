/* What a file's name says about its content. As safe as name/name.h. */
#ifndef SETS_NAME_SUFFIX_H
#define SETS_NAME_SUFFIX_H

#include "name/name.h"

/* Whether a component ends as an archive's or a compressed file's name does, in any case. */
bool sets_name_suggests_archive(struct sets_span component);

#endif
