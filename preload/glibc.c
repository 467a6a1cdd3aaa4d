/* SPDX-License-Identifier: MIT */
#include "glibc.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>

extern HIDDEN struct glibc_function __start_glibc_functions[], __stop_glibc_functions[];

long tid_offset;
bool locks_are_foreign;

struct link_map *object_at(const void *address)
{
	struct dl_find_object found;

	return _dl_find_object((void *)address, &found) ? NULL : found.dlfo_link_map;
}

bool object_mentions(const struct link_map *object, const char *symbol)
{
	unsigned long strings = 0, size = 0;

	for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_STRTAB)
			strings = entry->d_un.d_ptr;
		else if (entry->d_tag == DT_STRSZ)
			size = entry->d_un.d_val;
	}
	/* The loader relocates the address only where it can write. */
	if (strings < object->l_addr)
		strings += object->l_addr;
	return memmem((void *)strings, size, symbol, strlen(symbol) + 1);
}

/* A sanitizer asks for functions before its own strncmp() is ready, so this cannot call that. */
static bool starts_with(const char *text, const char *start)
{
	while (*start && *text == *start)
		text++, start++;
	return !*start;
}

static bool is_lock_function(const char *name)
{
	return starts_with(name, "pthread_mutex_") || starts_with(name, "pthread_rwlock_") ||
	       starts_with(name, "pthread_spin_");
}

/* Since glibc 2.34 a lookup that succeeds neither allocates nor takes an interposed lock. */
void *glibc_find(struct glibc_function *function)
{
	void *address = dlsym(RTLD_NEXT, function->name);
	bool is_glibcs = object_at(address) == object_at(gnu_get_libc_version());

	/* Another interposer takes the calls to every version, and dlvsym() would skip it. */
	if (function->version && is_glibcs)
		address = dlvsym(RTLD_NEXT, function->name, function->version);
	if (!is_glibcs && is_lock_function(function->name))
		store(locks_are_foreign, true);
	store(function->address, address);
	return address;
}

void glibc_init(void)
{
	for (struct glibc_function *function = __start_glibc_functions;
	     function < __stop_glibc_functions; function++)
		glibc_find(function);
}

long glibc_tid_offset(void)
{
	/* glibc describes the field to debuggers in this form. */
	const struct {
		uint32_t bits, count, offset;
	} *field = dlsym(RTLD_NEXT, "_thread_db_pthread_tid");

	return field && read_thread_block(field->offset) == sys(gettid) ? field->offset : 0;
}
