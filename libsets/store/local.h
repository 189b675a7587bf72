/* This machine's file system, as a store whose root is /. */
#ifndef SETS_STORE_LOCAL_H
#define SETS_STORE_LOCAL_H

#include "store/store.h"

/* The one instance. It is never destroyed, so holding and releasing it are optional. */
struct sets_store *sets_store_local(void);

#endif
