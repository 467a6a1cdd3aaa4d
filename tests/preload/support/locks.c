// SPDX-License-Identifier: MIT
/* Every kind of pthread lock behind one interface. */
#include "support.h"

static void init_mutex(void *lock, int variant, int sharing)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_settype(&attributes, variant));
	OK(pthread_mutexattr_setpshared(&attributes, sharing));
	OK(pthread_mutex_init(lock, &attributes));
}

static void init_spin(void *lock, int, int sharing)
{
	OK(pthread_spin_init(lock, sharing));
}

static void init_rwlock(void *lock, int variant, int sharing)
{
	pthread_rwlockattr_t attributes;

	OK(pthread_rwlockattr_init(&attributes));
	OK(pthread_rwlockattr_setkind_np(&attributes, variant));
	OK(pthread_rwlockattr_setpshared(&attributes, sharing));
	OK(pthread_rwlock_init(lock, &attributes));
}

#define CALL(kind, verb) (int (*)(void *))pthread_##kind##_##verb
#define TYPE(kind, variant, lock) \
	{ init_##kind, variant, CALL(kind, lock), CALL(kind, try##lock), CALL(kind, unlock), CALL(kind, destroy) }

const struct lock_type lock_types[LOCK_TYPES] = {
	[MUTEX] = TYPE(mutex, PTHREAD_MUTEX_NORMAL, lock),
	[RECURSIVE] = TYPE(mutex, PTHREAD_MUTEX_RECURSIVE, lock),
	[ERRORCHECK] = TYPE(mutex, PTHREAD_MUTEX_ERRORCHECK, lock),
	[ADAPTIVE] = TYPE(mutex, PTHREAD_MUTEX_ADAPTIVE_NP, lock),
	[SPINLOCK] = TYPE(spin, 0, lock),
	[RWLOCK] = TYPE(rwlock, PTHREAD_RWLOCK_PREFER_READER_NP, wrlock),
	[WRITER_RWLOCK] = TYPE(rwlock, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP, wrlock),
};

void init_lock(int type, void *lock)
{
	lock_types[type].init(lock, lock_types[type].variant, PTHREAD_PROCESS_PRIVATE);
}

struct attempt {
	const struct lock_type *type;
	void *lock;
	int result;
};

static void try_once(void *argument)
{
	struct attempt *attempt = argument;

	attempt->result = attempt->type->trylock(attempt->lock);
	if (!attempt->result)
		OK(attempt->type->unlock(attempt->lock));
}

int try_elsewhere(int type, void *lock)
{
	struct attempt attempt = { &lock_types[type], lock, 0 };

	run_threads(1, try_once, &attempt);
	return attempt.result;
}
