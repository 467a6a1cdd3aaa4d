/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the pthread mutex functions, and C11's, whose mtx_t is the same lock. glibc's
 * word is 0 when free, 1 when held, and 2 when someone may be asleep. The try and timed functions
 * are not interposed: they work on the same word.
 */
#include "mutex.h"

#include <linux/futex.h>
#include <threads.h>

#include "clock_waits.h"
#include "contention.h"

/* Any other flag (robust, priority, process-shared, elided) leaves the mutex to glibc. */
#define NO_ELISION 512
#define TYPE_MASK 3

/* A mutex's site and tally are kept in its list field, which glibc uses for robust mutexes only. */
#define SITE(mutex) ((mutex)->__data.__list.__prev)

static inline unsigned int *tally(void *lock)
{
	return (unsigned int *)&((pthread_mutex_t *)lock)->__data.__list.__next;
}

static inline int type_of(pthread_mutex_t *mutex)
{
	return load(mutex->__data.__kind) & ~NO_ELISION;
}

static inline bool take_word(pthread_mutex_t *mutex)
{
	if (is_single_threaded() && !mutex->__data.__lock) {
		mutex->__data.__lock = 1;
		return true;
	}
	return __sync_bool_compare_and_swap(&mutex->__data.__lock, 0, 1);
}

static inline void set_owner(pthread_mutex_t *mutex)
{
	mutex->__data.__owner = current_tid();
	mutex->__data.__nusers++;
	raise_tally(tally(mutex), 1);
}

static void adopt(void *lock)
{
	pthread_mutex_t *mutex = lock;

	set_owner(mutex);
	if (type_of(mutex) == PTHREAD_MUTEX_RECURSIVE)
		mutex->__data.__count = 1;
}

static inline void disown(void *lock)
{
	pthread_mutex_t *mutex = lock;

	mutex->__data.__owner = 0;
	mutex->__data.__nusers--;
}

static inline void release(void *lock)
{
	int *word = &((pthread_mutex_t *)lock)->__data.__lock;

	if (is_single_threaded())
		*word = 0;
	else if (unlikely(__atomic_exchange_n(word, 0, __ATOMIC_RELEASE) > 1))
		sys(futex, word, FUTEX_WAKE_PRIVATE, 1);
}

static bool is_free(void *lock)
{
	return !load(((pthread_mutex_t *)lock)->__data.__lock);
}

static bool try_lock(void *lock)
{
	if (!take_word(lock))
		return false;
	adopt(lock);
	return true;
}

static __attribute__((noinline)) int stock_lock(void *lock)
{
	return GLIBC(pthread_mutex_lock)(lock);
}

static int wait_in_glibc(void *lock)
{
	return tallied(stock_lock(lock), tally(lock));
}

static int lock_until(void *lock, const struct timespec *deadline)
{
	return tallied(mutex_lock_until(lock, CLOCK_MONOTONIC, deadline), tally(lock));
}

static int holder(void *lock)
{
	return load(((pthread_mutex_t *)lock)->__data.__owner);
}

static const struct lock_type mutex_type = {
	KIND_MUTEX, is_free, try_lock, wait_in_glibc, lock_until, adopt, disown, release, holder, tally,
};

static inline bool is_ours(pthread_mutex_t *mutex)
{
	return !load(locks_are_foreign) && !(type_of(mutex) & ~TYPE_MASK);
}

EXPORT int pthread_mutex_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes)
{
	int error = GLIBC(pthread_mutex_init)(mutex, attributes);

	if (!error && is_ours(mutex))
		SITE(mutex) = (void *)(SITE_OF(CALL_SITE) | INIT_SITE);
	return error;
}

static __attribute__((noinline)) int lock_slowly(pthread_mutex_t *mutex, void *caller)
{
	int type = type_of(mutex);

	if (unlikely(!tid_offset || type & ~TYPE_MASK))
		return stock_lock(mutex);
	if (type && load(mutex->__data.__owner) == current_tid()) {
		if (type != PTHREAD_MUTEX_RECURSIVE || mutex->__data.__count == ~0U)
			return stock_lock(mutex);
		mutex->__data.__count++;
		return 0;
	}
	if (unlikely(!load(SITE(mutex))))
		store(SITE(mutex), (void *)SITE_OF(caller));

	int error = 0;

	if (is_watched(mutex) || !is_free(mutex) || !try_lock(mutex))
		error = contended_lock(mutex, &mutex_type, (unsigned long)load(SITE(mutex)));
	slice_after_lock(mutex);
	return error;
}

static __attribute__((noinline)) int note_first_lock(pthread_mutex_t *mutex, void *caller)
{
	int no_error = 0;

	store(SITE(mutex), (void *)SITE_OF(caller));
	/* A compiler that knew the result would not make the call to this function a tail call. */
	__asm__("" : "+r"(no_error));
	return no_error;
}

static inline __attribute__((always_inline)) int lock_mutex(pthread_mutex_t *mutex)
{
	/* Reading the type and then taking the word would otherwise fetch the cache line twice. */
	prefetch_for_write(mutex);
	if (unlikely(type_of(mutex) || !tid_offset || is_singled_out(mutex) || !take_word(mutex)))
		return lock_slowly(mutex, CALL_SITE);
	set_owner(mutex);
	return likely(load(SITE(mutex))) ? 0 : note_first_lock(mutex, CALL_SITE);
}

EXPORT int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	return lock_mutex(mutex);
}

static __attribute__((noinline)) int unlock_slowly(pthread_mutex_t *mutex)
{
	int type = type_of(mutex);

	if (unlikely(!tid_offset || type & ~TYPE_MASK ||
		     (type && load(mutex->__data.__owner) != current_tid())))
		return GLIBC(pthread_mutex_unlock)(mutex);
	if (type == PTHREAD_MUTEX_RECURSIVE && --mutex->__data.__count)
		return 0;
	if (is_watched(mutex)) {
		contended_unlock(mutex, &mutex_type);
	} else {
		disown(mutex);
		release(mutex);
	}
	slice_after_unlock(mutex);
	return 0;
}

static inline __attribute__((always_inline)) int unlock_mutex(pthread_mutex_t *mutex)
{
	if (unlikely(type_of(mutex) || !tid_offset || is_singled_out(mutex)))
		return unlock_slowly(mutex);
	disown(mutex);
	release(mutex);
	return 0;
}

EXPORT int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
	return unlock_mutex(mutex);
}

EXPORT int mtx_init(mtx_t *lock, int type)
{
	pthread_mutex_t *mutex = (pthread_mutex_t *)lock;
	int result = GLIBC(mtx_init)(lock, type);

	if (result == thrd_success && is_ours(mutex))
		SITE(mutex) = (void *)(SITE_OF(CALL_SITE) | INIT_SITE);
	return result;
}

EXPORT int mtx_lock(mtx_t *lock)
{
	if (unlikely(!tid_offset))
		return GLIBC(mtx_lock)(lock);
	return lock_mutex((pthread_mutex_t *)lock) ? thrd_error : thrd_success;
}

EXPORT int mtx_unlock(mtx_t *lock)
{
	if (unlikely(!tid_offset))
		return GLIBC(mtx_unlock)(lock);
	return unlock_mutex((pthread_mutex_t *)lock) ? thrd_error : thrd_success;
}

bool mutex_is_tuned_and_own(pthread_mutex_t *mutex)
{
	/* Classes are few, so a mutex that has not been contended is not given one. */
	struct queue_entry *entry = entry_of(mutex);
	enum policy policy = entry ? class_policy(load(entry->class)) : default_policy();

	return policy != POLICY_STOCK && is_ours(mutex) && load(SITE(mutex)) &&
	       holder(mutex) == current_tid() && mutex->__data.__count <= 1;
}

/* As in glibc's own wait, the mutex keeps its user, and so cannot be destroyed meanwhile. */
bool mutex_release_quietly(pthread_mutex_t *mutex)
{
	unsigned int count = mutex->__data.__count;

	mutex->__data.__owner = 0;
	mutex->__data.__count = 0;
	if (__sync_bool_compare_and_swap(&mutex->__data.__lock, 1, 0))
		return true;
	mutex->__data.__owner = current_tid();
	mutex->__data.__count = count;
	return false;
}

void mutex_retake(pthread_mutex_t *mutex)
{
	lock_slowly(mutex, NULL);
	mutex->__data.__nusers--;
}
