/* SPDX-License-Identifier: MIT */
/* The functions that this library stands in front of, and what it reads in glibc's thread block. */
#ifndef GLIBC_H
#define GLIBC_H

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
 * GLIBC() gives the function that the program would have called without this library. glibc_init()
 * looks them all up in advance, because a lookup takes the loader's lock. A function that is
 * needed before then is looked up at its first use.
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

/* Returns 0 if glibc does not say. */
long glibc_tid_offset(void);

/*
 * Returns the id that glibc records as a lock's owner. It follows the task, and not the thread
 * that runs it.
 */
static inline int current_tid(void)
{
	return read_thread_block(tid_offset);
}

/*
 * Returns whether @symbol is in the object's table of dynamic strings, as an import or an
 * export.
 */
struct link_map;
bool object_mentions(const struct link_map *object, const char *symbol);
/* Returns the program or library whose image holds @address, or NULL. */
struct link_map *object_at(const void *address);

#endif
