/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the pthread readers-writer lock functions. glibc takes and releases the
 * locks, so its preference for readers or writers holds. Only an idle lock that is already in
 * the right phase is taken here, exactly as glibc's try functions would, because a second jump
 * costs a tenth of such a call.
 */
#include "contention.h"

#define WRITE_PHASE 1
#define WRITE_LOCKED 2
#define ONE_READER 8

#define SITE(rwlock) ((rwlock)->__data.__pad2)

static inline unsigned int state_of(void *lock)
{
	return load(((pthread_rwlock_t *)lock)->__data.__readers);
}

static inline bool is_free(void *lock)
{
	return state_of(lock) <= WRITE_PHASE;
}

static inline bool is_readable(void *lock)
{
	return (state_of(lock) & (WRITE_PHASE | WRITE_LOCKED)) != (WRITE_PHASE | WRITE_LOCKED);
}

static inline bool take_idle(pthread_rwlock_t *rwlock, unsigned int idle, unsigned int taken)
{
	return state_of(rwlock) == idle &&
	       __sync_bool_compare_and_swap(&rwlock->__data.__readers, idle, taken);
}

static inline bool is_own(pthread_rwlock_t *rwlock)
{
	return load(rwlock->__data.__cur_writer) == current_tid();
}

static bool try_write(void *lock)
{
	return !pthread_rwlock_trywrlock(lock);
}

static bool try_read(void *lock)
{
	return !pthread_rwlock_tryrdlock(lock);
}

static inline int stock_write(void *lock)
{
	return GLIBC(pthread_rwlock_wrlock)(lock);
}

static inline int stock_read(void *lock)
{
	return GLIBC(pthread_rwlock_rdlock)(lock);
}

static inline int stock_unlock(void *lock)
{
	return GLIBC(pthread_rwlock_unlock)(lock);
}

static int write_until(void *lock, const struct timespec *deadline)
{
	return pthread_rwlock_clockwrlock(lock, CLOCK_MONOTONIC, deadline);
}

static int read_until(void *lock, const struct timespec *deadline)
{
	return pthread_rwlock_clockrdlock(lock, CLOCK_MONOTONIC, deadline);
}

static void adopt(void *lock)
{
	store(((pthread_rwlock_t *)lock)->__data.__cur_writer, current_tid());
}

static void disown(void *lock)
{
	store(((pthread_rwlock_t *)lock)->__data.__cur_writer, 0);
}

/* glibc tells a writer's unlock from a reader's by the owner. */
static void release(void *lock)
{
	adopt(lock);
	stock_unlock(lock);
}

static const struct lock_type writing = {
	KIND_RWLOCK, is_free, try_write, stock_write, write_until, adopt, disown, release,
};

static const struct lock_type reading = {
	KIND_RWLOCK, is_readable, try_read, stock_read, read_until, NULL, NULL, NULL,
};

EXPORT int pthread_rwlock_init(pthread_rwlock_t *rwlock, const pthread_rwlockattr_t *attributes)
{
	int error = GLIBC(pthread_rwlock_init)(rwlock, attributes);

	if (!error && !load(locks_are_foreign) && !rwlock->__data.__shared)
		SITE(rwlock) = SITE_OF(CALL_SITE) | INIT_SITE;
	return error;
}

static bool is_left_to_glibc(pthread_rwlock_t *rwlock)
{
	return !tid_offset || rwlock->__data.__shared || is_own(rwlock);
}

static inline __attribute__((always_inline)) unsigned long site_of(pthread_rwlock_t *rwlock, void *caller)
{
	if (!load(SITE(rwlock)))
		store(SITE(rwlock), SITE_OF(caller));
	return load(SITE(rwlock));
}

static __attribute__((noinline)) int write_slowly(pthread_rwlock_t *rwlock, void *caller)
{
	if (is_left_to_glibc(rwlock))
		return stock_write(rwlock);

	unsigned long site = site_of(rwlock, caller);

	if (!is_watched(rwlock) && try_write(rwlock))
		return 0;
	return contended_lock(rwlock, &writing, site);
}

EXPORT int pthread_rwlock_wrlock(pthread_rwlock_t *rwlock)
{
	if (unlikely(!tid_offset || !load(SITE(rwlock)) || is_watched(rwlock) ||
		     !take_idle(rwlock, WRITE_PHASE, WRITE_PHASE | WRITE_LOCKED)))
		return write_slowly(rwlock, CALL_SITE);
	store(rwlock->__data.__writers_futex, 1);
	adopt(rwlock);
	return 0;
}

static __attribute__((noinline)) int read_slowly(pthread_rwlock_t *rwlock, void *caller)
{
	if (is_left_to_glibc(rwlock))
		return stock_read(rwlock);
	return contended_read_lock(rwlock, &reading, site_of(rwlock, caller));
}

EXPORT int pthread_rwlock_rdlock(pthread_rwlock_t *rwlock)
{
	if (likely(tid_offset && take_idle(rwlock, 0, ONE_READER)))
		return 0;
	return !tid_offset || is_readable(rwlock) ? stock_read(rwlock) : read_slowly(rwlock, CALL_SITE);
}

static __attribute__((noinline)) int unlock_slowly(pthread_rwlock_t *rwlock)
{
	if (!is_own(rwlock))
		return stock_unlock(rwlock);
	contended_unlock(rwlock, &writing);
	return 0;
}

EXPORT int pthread_rwlock_unlock(pthread_rwlock_t *rwlock)
{
	return unlikely(is_watched(rwlock)) ? unlock_slowly(rwlock) : stock_unlock(rwlock);
}
