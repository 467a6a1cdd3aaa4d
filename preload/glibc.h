/* SPDX-License-Identifier: MIT */
/*
 * The functions that this library stands in front of, and what it reads in glibc's thread block.
 *
 * The library has to load with glibc 2.28, whatever it was built with. So it links only against
 * symbols of that age, and gets every later one from GLIBC().
 */
#ifndef GLIBC_H
#define GLIBC_H

#include <sys/stat.h>

#include "addresses.h"
#include "exports.h"
#include "user_platform.h"

#define EXPORT __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define CALL_SITE __builtin_return_address(0)

struct glibc_function {
	void *address;
	const char *name;
	const char *version; /* It is NULL for the default version. */
};

/*
 * GLIBC() gives the function that the program would have called without this library, or NULL if
 * this glibc lacks it. glibc_init() looks them all up in advance, while no library can be unloaded.
 * A function that is needed before then is looked up at its first use.
 */
#define GLIBC(name) GLIBC_VERSION(name, NULL)
#define GLIBC_VERSION(name, version) \
	({ \
		static struct glibc_function entry GLIBC_ENTRY = { NULL, #name, version }; \
		(__typeof__(&name))(likely(load(entry.address)) ? load(entry.address) \
								: glibc_find(&entry)); \
	})
#define GLIBC_ENTRY __attribute__((section("glibc_functions"), aligned(sizeof(void *))))

__attribute__((cold)) void *glibc_find(struct glibc_function *function);
void glibc_init(void);

/* Whether one of the lock functions that were looked up belongs to a library other than glibc. */
extern HIDDEN bool locks_are_foreign;

/* Where glibc keeps a thread's id. Until that is known, every call goes straight to glibc. */
extern HIDDEN long tid_offset;

/* Returns 0 if the thread block is not as expected. */
long glibc_tid_offset(void);
unsigned long glibc_thread_block_bytes(void);

/* This points to a flag that is set while the process has one thread, if glibc keeps one. */
extern HIDDEN const char *single_threaded_flag;

static inline bool is_single_threaded(void)
{
	return *single_threaded_flag;
}

/* What glibc has done about restartable sequences. It registers them since 2.35. */
extern HIDDEN struct glibc_rseq {
	bool is_known;
	unsigned int size; /* It is 0 if they are left to the program. */
	ptrdiff_t offset; /* This is relative to the thread pointer. */
} glibc_rseq;

/* Does what fstat() does, with the system call that the loader uses for that. */
int file_status(int file, struct stat *status);

/*
 * Returns the id that glibc records as a lock's owner. It follows the task, and not the thread
 * that runs it.
 */
static inline int current_tid(void)
{
	return read_thread_block(tid_offset);
}

#endif
