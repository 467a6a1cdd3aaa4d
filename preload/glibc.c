/* SPDX-License-Identifier: MIT */
#include "glibc.h"

#include <dlfcn.h>

long tid_offset;

/* Since glibc 2.34 a lookup that succeeds neither allocates nor takes an interposed lock. */
void *glibc_find(void **cache, const char *name, const char *version)
{
	void *function = version ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);

	store(*cache, function);
	return function;
}

long glibc_tid_offset(void)
{
	/* What glibc tells debuggers about the field. */
	const struct {
		uint32_t bits, count, offset;
	} *field = dlsym(RTLD_NEXT, "_thread_db_pthread_tid");

	return field && read_thread_block(field->offset) == sys(gettid) ? field->offset : 0;
}
