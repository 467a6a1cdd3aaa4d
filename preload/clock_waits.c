/* SPDX-License-Identifier: MIT */
#include "clock_waits.h"

#include <limits.h>

#include "glibc.h"

#define SECOND_NS 1000000000L
/* This bit of a condition variable's __wrefs says that its deadlines are on CLOCK_MONOTONIC. */
#define USES_MONOTONIC_CLOCK 2

/* The coarse clocks differ by as much as the precise ones, and never need a system call. */
static long coarse_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock == CLOCK_MONOTONIC ? CLOCK_MONOTONIC_COARSE : CLOCK_REALTIME_COARSE, &now);
	return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* Returns the same moment on the clock @wanted. What glibc would refuse stays a deadline that it refuses. */
static struct timespec converted(const struct timespec *deadline, clockid_t given, clockid_t wanted)
{
	if (given != CLOCK_MONOTONIC && given != CLOCK_REALTIME)
		return (struct timespec){ 0, -1 };
	if (given == wanted || (unsigned long)deadline->tv_nsec >= SECOND_NS ||
	    (unsigned long)deadline->tv_sec > LONG_MAX / SECOND_NS / 2)
		return *deadline;

	/* A tick between the two readings makes the deadline late, and never early. */
	long left_ns = deadline->tv_sec * SECOND_NS + deadline->tv_nsec - coarse_ns(given);
	long ns = coarse_ns(wanted) + left_ns;

	return ns < 0 ? (struct timespec){ 0 } : (struct timespec){ ns / SECOND_NS, ns % SECOND_NS };
}

#define DEFINE_LOCK_UNTIL(name, type, with_clock, in_real_time) \
	int name(type *lock, clockid_t clock, const struct timespec *deadline) \
	{ \
		__auto_type lock_until = GLIBC(with_clock); \
		if (likely(lock_until)) \
			return lock_until(lock, clock, deadline); \
		struct timespec real_time = converted(deadline, clock, CLOCK_REALTIME); \
		return GLIBC(in_real_time)(lock, &real_time); \
	}

DEFINE_LOCK_UNTIL(mutex_lock_until, pthread_mutex_t, pthread_mutex_clocklock, pthread_mutex_timedlock)
DEFINE_LOCK_UNTIL(rwlock_read_until, pthread_rwlock_t, pthread_rwlock_clockrdlock, pthread_rwlock_timedrdlock)
DEFINE_LOCK_UNTIL(rwlock_write_until, pthread_rwlock_t, pthread_rwlock_clockwrlock, pthread_rwlock_timedwrlock)

int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
			 const struct timespec *deadline)
{
	__auto_type wait_until = GLIBC(pthread_cond_clockwait);

	if (likely(wait_until))
		return wait_until(condition, mutex, clock, deadline);

	bool is_monotonic = load(condition->__data.__wrefs) & USES_MONOTONIC_CLOCK;
	struct timespec own = converted(deadline, clock, is_monotonic ? CLOCK_MONOTONIC : CLOCK_REALTIME);

	return GLIBC(pthread_cond_timedwait)(condition, mutex, &own);
}
