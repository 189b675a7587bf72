#include "config.h"

#include "daemon/service.h"

const struct sets_service *const sets_services[] = {
	&sets_service_control, &sets_service_store, &sets_service_keys,	 &sets_service_groups,
	&sets_service_write,   &sets_service_guest, &sets_service_share, NULL,
};
