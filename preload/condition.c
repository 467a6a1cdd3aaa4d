/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the waits on condition variables. glibc releases and retakes the mutex
 * itself, and so wakes a queue's head like any other waiter.
 *
 * glibc has two kinds of condition variable, with different layouts, under two versions of the
 * same names. A wait must reach the kind that the caller's pthread_cond_init() made.
 */
#include "contention.h"

#define DEFINE_WAITS(prefix, binding, version) \
	EXPORT int prefix##_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) \
	{ \
		before_condition_wait(mutex); \
		return GLIBC_VERSION(pthread_cond_wait, version)(condition, mutex); \
	} \
	EXPORT int prefix##_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, \
				      const struct timespec *deadline) \
	{ \
		before_condition_wait(mutex); \
		return GLIBC_VERSION(pthread_cond_timedwait, version)(condition, mutex, deadline); \
	} \
	__asm__(".symver " #prefix "_wait, pthread_cond_wait" binding version ", remove"); \
	__asm__(".symver " #prefix "_timedwait, pthread_cond_timedwait" binding version ", remove")

DEFINE_WAITS(old_condition, "@", "GLIBC_2.2.5");
DEFINE_WAITS(condition, "@@", "GLIBC_2.3.2");

EXPORT int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
				  clockid_t clock, const struct timespec *deadline)
{
	before_condition_wait(mutex);
	return GLIBC(pthread_cond_clockwait)(condition, mutex, clock, deadline);
}
