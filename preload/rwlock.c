/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the pthread readers-writer lock functions. glibc takes and releases the
 * locks, so its preference for readers or writers holds. Only an idle lock is taken here, as
 * glibc's try functions would take it, and only a lone reader's hold is released here, because a
 * second jump costs a tenth of such a call.
 *
 * Every writer must come this way, since it has to withdraw the readers' slots.
 */
#include "clock_waits.h"
#include "contention.h"
#include "spread_readers.h"

static inline unsigned int state_of(void *lock)
{
	return load(((struct rwlock *)lock)->state);
}

static inline bool is_free(void *lock)
{
	return state_of(lock) <= WRITE_PHASE;
}

static inline bool is_readable(void *lock)
{
	return (state_of(lock) & (WRITE_PHASE | WRITE_LOCKED)) != (WRITE_PHASE | WRITE_LOCKED);
}

/* Nobody waits for an idle lock's phase to change, so a change needs no wake-up. */
static inline bool take_idle(struct rwlock *rwlock, unsigned int taken)
{
	unsigned int found = state_of(rwlock);

	if (found > WRITE_PHASE || !__sync_bool_compare_and_swap(&rwlock->state, found, taken))
		return false;
	if (found != (taken & WRITE_PHASE))
		store(rwlock->phase_futex, taken & WRITE_PHASE);
	return true;
}

static inline int holder(void *lock)
{
	return load(((struct rwlock *)lock)->writer);
}

static inline unsigned int *tally(void *lock)
{
	return &((struct rwlock *)lock)->tally;
}

static inline bool is_own(struct rwlock *rwlock)
{
	return holder(rwlock) == current_tid();
}

static inline bool is_foreign(struct rwlock *rwlock)
{
	return !tid_offset || rwlock->is_shared;
}

/* Gives the result of a call in which glibc may have a writer wait. */
#define AS_WRITER(lock, call) \
	({ \
		spread_bar(lock); \
		int error = tallied(call, tally(lock)); \
		spread_unbar(lock); \
		error; \
	})

static bool try_write(void *lock)
{
	return !tallied(GLIBC(pthread_rwlock_trywrlock)(lock), tally(lock));
}

static bool try_read(void *lock)
{
	return !GLIBC(pthread_rwlock_tryrdlock)(lock);
}

static int wait_to_write(void *lock)
{
	return AS_WRITER(lock, GLIBC(pthread_rwlock_wrlock)(lock));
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
	return AS_WRITER(lock, rwlock_write_until(lock, CLOCK_MONOTONIC, deadline));
}

static int read_until(void *lock, const struct timespec *deadline)
{
	return rwlock_read_until(lock, CLOCK_MONOTONIC, deadline);
}

static inline void set_writer(void *lock, int tid)
{
	store(((struct rwlock *)lock)->writer, tid);
}

static inline void adopt(void *lock)
{
	set_writer(lock, current_tid());
	raise_tally(tally(lock), 1);
}

static void disown(void *lock)
{
	set_writer(lock, 0);
}

/* glibc tells a writer's unlock from a reader's by the owner. */
static void release(void *lock)
{
	set_writer(lock, current_tid());
	stock_unlock(lock);
}

static const struct lock_type writing = {
	KIND_RWLOCK, is_free, try_write, wait_to_write, write_until, adopt, disown, release, holder, tally,
};

static const struct lock_type reading = {
	KIND_RWLOCK, is_readable, try_read, stock_read, read_until, NULL, NULL, NULL, holder, tally,
};

EXPORT int pthread_rwlock_init(pthread_rwlock_t *lock, const pthread_rwlockattr_t *attributes)
{
	struct rwlock *rwlock = (struct rwlock *)lock;
	int error = GLIBC(pthread_rwlock_init)(lock, attributes);

	if (!error && !load(locks_are_foreign) && !rwlock->is_shared)
		rwlock->site = SITE_OF(CALL_SITE) | INIT_SITE;
	return error;
}

static inline __attribute__((always_inline)) unsigned long site_of(struct rwlock *rwlock, void *caller)
{
	if (!load(rwlock->site))
		store(rwlock->site, SITE_OF(caller));
	return load(rwlock->site);
}

static __attribute__((noinline)) int write_slowly(struct rwlock *rwlock, void *caller)
{
	if (is_foreign(rwlock) || is_own(rwlock))
		return GLIBC(pthread_rwlock_wrlock)((pthread_rwlock_t *)rwlock);

	unsigned long site = site_of(rwlock, caller);
	bool was_spread = is_spread(rwlock);
	int error = 0;

	/* Busy readers would otherwise spread the lock again before this writer has had it. */
	if (was_spread)
		spread_bar(rwlock);
	if (is_watched(rwlock) || !is_free(rwlock) || !try_write(rwlock))
		error = contended_lock(rwlock, &writing, site);
	if (was_spread)
		spread_unbar(rwlock);
	slice_after_lock(rwlock);
	return error;
}

EXPORT int pthread_rwlock_wrlock(pthread_rwlock_t *lock)
{
	struct rwlock *rwlock = (struct rwlock *)lock;

	prefetch_for_write(rwlock);
	if (unlikely(!tid_offset || !load(rwlock->site) || is_singled_out(rwlock) ||
		     !take_idle(rwlock, WRITE_PHASE | WRITE_LOCKED)))
		return write_slowly(rwlock, CALL_SITE);
	store(rwlock->writers_futex, 1);
	adopt(rwlock);
	return 0;
}

EXPORT int pthread_rwlock_trywrlock(pthread_rwlock_t *lock)
{
	struct rwlock *rwlock = (struct rwlock *)lock;
	int error = GLIBC(pthread_rwlock_trywrlock)(lock);

	if (!error || is_foreign(rwlock) || !lt_read(&rwlock->spread))
		return error;
	return AS_WRITER(rwlock, GLIBC(pthread_rwlock_trywrlock)(lock));
}

#define TIMED_WRITER(name, parameters, call) \
	EXPORT int name parameters \
	{ \
		struct rwlock *rwlock = (struct rwlock *)lock; \
		return is_foreign(rwlock) ? call : AS_WRITER(rwlock, call); \
	}

TIMED_WRITER(pthread_rwlock_timedwrlock, (pthread_rwlock_t *lock, const struct timespec *deadline),
	     GLIBC(pthread_rwlock_timedwrlock)(lock, deadline))
TIMED_WRITER(pthread_rwlock_clockwrlock, (pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline),
	     rwlock_write_until(lock, clock, deadline))

static __attribute__((noinline)) int read_slowly(struct rwlock *rwlock, void *caller)
{
	if (is_foreign(rwlock) || is_own(rwlock))
		return stock_read(rwlock);
	if (lt_read(&rwlock->spread) && spread_read_lock(rwlock))
		return 0;

	bool meets_reader = state_of(rwlock) >= ONE_READER;

	/* While threads keep the lock in spells, even readers use it one at a time. */
	if (!is_readable(rwlock) || (meets_reader && entry_in_mode(rwlock, MODE_STANDING_BACK)))
		return contended_read_lock(rwlock, &reading, site_of(rwlock, caller));

	int error = stock_read(rwlock);

	/* A meeting does not name the lock, since `probe` would not have counted it as a wait. */
	if (meets_reader && !error)
		spread_note_meeting(rwlock, load(rwlock->site) ?: (unsigned long)caller);
	return error;
}

EXPORT int pthread_rwlock_rdlock(pthread_rwlock_t *lock)
{
	struct rwlock *rwlock = (struct rwlock *)lock;

	if (unlikely(!tid_offset || !take_idle(rwlock, ONE_READER)))
		return read_slowly(rwlock, CALL_SITE);
	raise_tally(tally(rwlock), TALLIED_READ);
	return 0;
}

static __attribute__((noinline)) int unlock_slowly(struct rwlock *rwlock)
{
	if (is_foreign(rwlock))
		return stock_unlock(rwlock);
	if (!is_own(rwlock))
		return spread_read_unlock(rwlock) ? 0 : stock_unlock(rwlock);
	if (is_watched(rwlock))
		contended_unlock(rwlock, &writing);
	else
		stock_unlock(rwlock);
	slice_after_unlock(rwlock);
	return 0;
}

EXPORT int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
	struct rwlock *rwlock = (struct rwlock *)lock;

	if (unlikely(lt_read(&rwlock->spread) || is_singled_out(rwlock)))
		return unlock_slowly(rwlock);
	/* A lone reader has nobody to wake. Reading the state first would wait for the last write to it. */
	if (tid_offset && !holder(rwlock) && __sync_bool_compare_and_swap(&rwlock->state, ONE_READER, 0))
		return 0;
	return stock_unlock(rwlock);
}
