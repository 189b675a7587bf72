/* syscall(2), through which programs make the calls that are newer than their libc. */
#include "config.h"

#include "shim/route.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

/* A daemon that is being started makes its calls through here, on a very small stack. */
static __attribute__((noinline)) long open_how(int at, const char *path, const struct open_how *how,
					       size_t size)
{
	/* We cannot keep its promises about resolution. Programs fall back to openat on ENOSYS. */
	if (MAY_BE_WATCHED(at, path))
		return how->resolve ? sets_refuse(ENOSYS)
				    : sets_watch_open(at, path, (int)how->flags, (mode_t)how->mode);
	return ROUTED(at, path, 0, REAL(syscall)(SYS_openat2, at, path, how, size),
		      how->resolve ? sets_refuse(ENOSYS)
				   : sets_target_open(target, (int)how->flags, (mode_t)how->mode));
}

EXPORT long syscall(long number, ...)
{
	long a[6];
	va_list more;

	va_start(more, number);
	for (size_t i = 0; i < sizeof(a) / sizeof(*a); i++)
		a[i] = va_arg(more, long);
	va_end(more);

	switch (number) {
	case SYS_statx:
		return statx((int)a[0], sets_pointer(a[1]), (int)a[2], (unsigned)a[3],
			     sets_pointer(a[4]));
	case SYS_getdents64:
		return getdents64((int)a[0], sets_pointer(a[1]), (unsigned)a[2]);
	case SYS_renameat2:
		return renameat2((int)a[0], sets_pointer(a[1]), (int)a[2], sets_pointer(a[3]),
				 (unsigned)a[4]);
	case SYS_copy_file_range:
		return copy_file_range((int)a[0], sets_pointer(a[1]), (int)a[2], sets_pointer(a[3]),
				       (size_t)a[4], (unsigned)a[5]);
	case SYS_openat2:
		return open_how((int)a[0], sets_pointer(a[1]), sets_pointer(a[2]), (size_t)a[3]);
	default:
		return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	}
}
