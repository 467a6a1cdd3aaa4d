/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the functions of pthread and C11 condition variables. glibc does the
 * waiting. Where decoy.h cannot be used it also releases and retakes the mutex, and so wakes a
 * queue's head like any other waiter.
 *
 * glibc has two kinds of condition variable, with different layouts, under two versions of the
 * same names. A call must reach the kind that the caller's pthread_cond_init() made.
 */
#include <threads.h>

#include "clock_waits.h"
#include "contention.h"
#include "decoy.h"

#define OLD "GLIBC_2.2.5"
#define NEW "GLIBC_2.3.2"

/* pthread_cleanup_push() calls these, whose default versions are those of glibc 2.34. */
__asm__(".symver __pthread_register_cancel, __pthread_register_cancel@GLIBC_2.3.3");
__asm__(".symver __pthread_unregister_cancel, __pthread_unregister_cancel@GLIBC_2.3.3");
__asm__(".symver __pthread_unwind_next, __pthread_unwind_next@GLIBC_2.3.3");

/* glibc refuses any other deadline before it releases the mutex. */
static bool is_valid(clockid_t clock, const struct timespec *deadline)
{
	return (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && deadline->tv_nsec >= 0 &&
	       deadline->tv_nsec < 1000000000;
}

/* Returns the result of @call, which waits with `given`. That is the decoy, or else @mutex. */
#define WAIT(condition, mutex, may_use_decoy, call) \
	do { \
		before_condition_wait(mutex); \
		void *given = (may_use_decoy) ? decoy_take_over(condition, mutex) : NULL; \
		int result; \
		if (!given) { \
			given = mutex; \
			return call; \
		} \
		pthread_cleanup_push(decoy_hand_back, mutex); \
		result = call; \
		pthread_cleanup_pop(true); \
		return result; \
	} while (0)

#define VERSION_OF(function, name, binding, version) \
	__asm__(".symver " #function ", " #name binding version ", remove")

#define DEFINE_VERSION(prefix, binding, version, is_new) \
	EXPORT int prefix##_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) \
	{ \
		WAIT(condition, mutex, is_new, GLIBC_VERSION(pthread_cond_wait, version)(condition, given)); \
	} \
	EXPORT int prefix##_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, \
				      const struct timespec *deadline) \
	{ \
		WAIT(condition, mutex, is_new && is_valid(CLOCK_REALTIME, deadline), \
		     GLIBC_VERSION(pthread_cond_timedwait, version)(condition, given, deadline)); \
	} \
	EXPORT int prefix##_signal(pthread_cond_t *condition) \
	{ \
		decoy_await_waiter(condition); \
		return GLIBC_VERSION(pthread_cond_signal, version)(condition); \
	} \
	EXPORT int prefix##_broadcast(pthread_cond_t *condition) \
	{ \
		decoy_await_waiter(condition); \
		return GLIBC_VERSION(pthread_cond_broadcast, version)(condition); \
	} \
	VERSION_OF(prefix##_wait, pthread_cond_wait, binding, version); \
	VERSION_OF(prefix##_timedwait, pthread_cond_timedwait, binding, version); \
	VERSION_OF(prefix##_signal, pthread_cond_signal, binding, version); \
	VERSION_OF(prefix##_broadcast, pthread_cond_broadcast, binding, version)

DEFINE_VERSION(old_condition, "@", OLD, false);
DEFINE_VERSION(condition, "@@", NEW, true);

EXPORT int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
				  clockid_t clock, const struct timespec *deadline)
{
	WAIT(condition, mutex, is_valid(clock, deadline), condition_wait_until(condition, given, clock, deadline));
}

EXPORT int cnd_wait(cnd_t *condition, mtx_t *mutex)
{
	WAIT((void *)condition, (void *)mutex, true, GLIBC(cnd_wait)(condition, given));
}

EXPORT int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline)
{
	WAIT((void *)condition, (void *)mutex, is_valid(CLOCK_REALTIME, deadline),
	     GLIBC(cnd_timedwait)(condition, given, deadline));
}

EXPORT int cnd_signal(cnd_t *condition)
{
	decoy_await_waiter((pthread_cond_t *)condition);
	return GLIBC(cnd_signal)(condition);
}

EXPORT int cnd_broadcast(cnd_t *condition)
{
	decoy_await_waiter((pthread_cond_t *)condition);
	return GLIBC(cnd_broadcast)(condition);
}
