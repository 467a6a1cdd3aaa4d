/* SPDX-License-Identifier: MIT */
#include "detours.h"

#include <string.h>

#define EVERY_DETOUR (DETOUR_TO_WRITERS | DETOUR_TO_SIGNALS)

unsigned int detours;

HIDDEN struct glibc_function glibc_dlopen GLIBC_ENTRY = { NULL, "dlopen", NULL };
HIDDEN struct glibc_function glibc_dlmopen GLIBC_ENTRY = { NULL, "dlmopen", NULL };

/* The locktune command looks for the same names, in the files that it clears. */
static const struct {
	const char *name;
	unsigned int detour;
} guarded[] = {
	{ "pthread_rwlock_wrlock", DETOUR_TO_WRITERS },
	{ "pthread_rwlock_trywrlock", DETOUR_TO_WRITERS },
	{ "pthread_rwlock_timedwrlock", DETOUR_TO_WRITERS },
	{ "pthread_rwlock_clockwrlock", DETOUR_TO_WRITERS },
	{ "pthread_cond_signal", DETOUR_TO_SIGNALS },
	{ "pthread_cond_broadcast", DETOUR_TO_SIGNALS },
};

bool detours_check_imports(const struct link_map *object)
{
	bool looks_up = object_mentions(object, "dlsym") || object_mentions(object, "dlvsym");

	if (is_part_of_glibc(object) || object_mentions(object, "_rtld_global_ro"))
		return false;
	/* glibc before 2.34 offered these second names. */
	if (object_mentions(object, "__pthread_rwlock_wrlock") || object_mentions(object, "__pthread_rwlock_trywrlock"))
		__sync_fetch_and_or(&detours, DETOUR_TO_WRITERS);
	/* libffi calls whatever an interpreter's script names. */
	if (looks_up && object_mentions(object, "ffi_call"))
		__sync_fetch_and_or(&detours, EVERY_DETOUR);
	return looks_up;
}

void detours_check_constants(const char *constants, size_t bytes)
{
	static const char prefix[] = "pthread_";
	const char *end = constants + bytes, *found = constants;

	if (!constants)
		__sync_fetch_and_or(&detours, EVERY_DETOUR);
	for (; found && (found = memmem(found, end - found, prefix, strlen(prefix))); found++)
		for (size_t i = 0; i < sizeof(guarded) / sizeof(*guarded); i++)
			if (!strncmp(found, guarded[i].name, end - found))
				__sync_fetch_and_or(&detours, guarded[i].detour);
}
