/* SPDX-License-Identifier: MIT */
/* The functions that this library stands in front of. */
#ifndef GLIBC_H
#define GLIBC_H

#include "user_platform.h"

#define EXPORT __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define CALL_SITE __builtin_return_address(0)

/* Looked up on first use, which may be before any constructor has run. */
#define GLIBC(name) GLIBC_VERSION(name, NULL)
#define GLIBC_VERSION(name, version) \
	({ \
		static void *found; \
		(__typeof__(&name))(likely(load(found)) ? load(found) \
							: glibc_find(&found, #name, version)); \
	})

__attribute__((cold)) void *glibc_find(void **cache, const char *name, const char *version);

/* Where glibc keeps a thread's id. Until it is set, every call goes straight to glibc. */
extern HIDDEN long tid_offset;

/* Returns 0 if glibc does not say. */
long glibc_tid_offset(void);

/* The id that glibc records as a lock's owner. It follows the task, not the thread running it. */
static inline int current_tid(void)
{
	return read_thread_block(tid_offset);
}

#endif
