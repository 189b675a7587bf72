#include "config.h"

#include "daemon/service.h"

const struct sets_service *const sets_services[] = {
	&sets_service_control,
	&sets_service_store,
#ifdef SETS_WITH_VAULT
	&sets_service_keys,
#endif
#ifdef SETS_WITH_WRITE
	&sets_service_write,
#endif
#ifdef SETS_WITH_GUEST
	&sets_service_guest,
#endif
	NULL,
};
