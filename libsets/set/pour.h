#ifndef SETS_SET_POUR_H
#define SETS_SET_POUR_H

#include "store/store.h"

struct sets_member;

/* sets_file_pour() on an open member, counting the bytes as read. */
int sets_member_pour(struct sets_member *member, struct sets_call *call, int fd);

#endif
