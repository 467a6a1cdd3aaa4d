/* SPDX-License-Identifier: MIT */
#include "glibc.h"

#include <link.h>

/* These are the layout of the thread block before glibc 2.34, which did not export it. */
#define OLD_TID_OFFSET 0x2d0
#define OLD_THREAD_BLOCK_BYTES 2304

extern HIDDEN struct glibc_function __start_glibc_functions[], __stop_glibc_functions[];

long tid_offset;
bool locks_are_foreign;
const char *single_threaded_flag = "";
struct glibc_rseq glibc_rseq;
static bool all_are_looked_up;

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

void *glibc_find(struct glibc_function *function)
{
	const struct link_map *object = load(all_are_looked_up) ? NULL : exporter_of(own_object()->l_next, function->name);

	if (!object)
		return NULL;

	bool is_glibcs = is_part_of_glibc(object);
	/* Another interposer takes the calls to every version. */
	void *address = export_of(object, function->name, is_glibcs ? function->version : NULL);

	if (!is_glibcs && is_lock_function(function->name))
		store(locks_are_foreign, true);
	store(function->address, address);
	return address;
}

/* Returns one of glibc's variables, or NULL. The program may have a copy, which is then the one in use. */
static const void *variable(const char *name)
{
	const struct link_map *object = exporter_of(_r_debug.r_map, name);

	return object ? export_of(object, name, NULL) : NULL;
}

void glibc_init(void)
{
	const unsigned int *rseq_size = variable("__rseq_size");
	const ptrdiff_t *rseq_offset = variable("__rseq_offset");

	for (struct glibc_function *function = __start_glibc_functions;
	     function < __stop_glibc_functions; function++)
		glibc_find(function);
	store(all_are_looked_up, true);
	addresses_init();
	single_threaded_flag = variable("__libc_single_threaded") ?: single_threaded_flag;
	if (rseq_size && rseq_offset)
		glibc_rseq = (struct glibc_rseq){ true, *rseq_size, *rseq_offset };
}

long glibc_tid_offset(void)
{
	/* glibc describes the field to debuggers in this form. */
	const struct {
		uint32_t bits, count, offset;
	} *field = variable("_thread_db_pthread_tid");
	long offset = field ? field->offset : OLD_TID_OFFSET;

	return read_thread_block(offset) == sys(gettid) ? offset : 0;
}

unsigned long glibc_thread_block_bytes(void)
{
	const uint32_t *bytes = variable("_thread_db_sizeof_pthread");

	return bytes ? *bytes : OLD_THREAD_BLOCK_BYTES;
}

int file_status(int file, struct stat *status)
{
	/* Before glibc 2.33, fstat() is no function of its own, and is this system call. */
	__auto_type in_glibc = GLIBC(fstat);

	return in_glibc ? in_glibc(file, status) : sys(fstat, file, status);
}
