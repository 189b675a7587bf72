#include "config.h"

#include "wire/logins.h"

#include <string.h>

bool sets_login_find(const char *list, const struct sets_name *name, struct sets_login *login)
{
	for (size_t length; list && *list && name->host.at; list += length + !!list[length]) {
		length = strcspn(list, "\n");
		if (length >= sizeof(login->line))
			continue;
		*(char *)mempcpy(login->line, list, length) = '\0';
		if (!sets_name_parse(login->line, &login->name) && login->name.user.at &&
		    login->name.scheme == name->scheme &&
		    login->name.host.length == name->host.length &&
		    !memcmp(login->name.host.at, name->host.at, name->host.length))
			return true;
	}
	return false;
}
