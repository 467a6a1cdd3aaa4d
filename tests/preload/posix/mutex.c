// SPDX-License-Identifier: MIT
/* Mutexes and spinlocks: initialisers, kinds, errors and time-outs. */
#include "support.h"

static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

CASE(static_initialisers)
{
	static pthread_mutex_t adaptive = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
	static pthread_rwlock_t readers_first = PTHREAD_RWLOCK_INITIALIZER;
	static pthread_rwlock_t writers_first = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

	check_tuned(&plain);
	check_tuned(&adaptive);
	play(&(struct scene){ .lock = &readers_first, .type = RWLOCK });
	play(&(struct scene){ .lock = &writers_first, .type = RWLOCK });
}

static void unlock_as_stranger(void *mutex)
{
	EQUAL(pthread_mutex_unlock(mutex), EPERM);
}

static bool recurse(void)
{
	struct timespec past = {};

	OK(pthread_mutex_lock(&recursive));
	OK(pthread_mutex_trylock(&recursive));
	OK(pthread_mutex_timedlock(&recursive, &past));
	for (int i = 0; i < 3; i++)
		OK(pthread_mutex_unlock(&recursive));
	EQUAL(try_elsewhere(MUTEX, &recursive), EBUSY);
	run_threads(1, unlock_as_stranger, &recursive);
	OK(pthread_mutex_unlock(&recursive));
	EQUAL(pthread_mutex_unlock(&recursive), EPERM);
	return true;
}

/* An inner unlock must not let the waiter in, which the scene checks. */
static void recurse_as_holder(void)
{
	OK(pthread_mutex_lock(&recursive));
	OK(pthread_mutex_unlock(&recursive));
}

CASE(recursive_mutex)
{
	OK(pthread_mutex_lock(&recursive));
	recurse();
	play(&(struct scene){ .lock = &recursive, .queued = recurse_as_holder, .section = recurse });
	OK(try_elsewhere(MUTEX, &recursive));
}

static bool misuse(void)
{
	struct timespec later = time_in(CLOCK_REALTIME, TIME_LIMIT);

	EQUAL(pthread_mutex_lock(&checked), EDEADLK);
	EQUAL(pthread_mutex_timedlock(&checked, &later), EDEADLK);
	EQUAL(pthread_mutex_trylock(&checked), EBUSY);
	OK(pthread_mutex_unlock(&checked));
	EQUAL(pthread_mutex_unlock(&checked), EPERM);
	return true;
}

/* Neither mistake may let the waiter in. */
static void misuse_as_holder(void)
{
	EQUAL(pthread_mutex_lock(&checked), EDEADLK);
	run_threads(1, unlock_as_stranger, &checked);
}

CASE(error_checking_mutex)
{
	OK(pthread_mutex_lock(&checked));
	misuse();
	play(&(struct scene){ .lock = &checked, .queued = misuse_as_holder, .section = misuse });
	OK(try_elsewhere(MUTEX, &checked));
}

static bool destroy_while_held(void)
{
	EQUAL(pthread_mutex_destroy(&plain), EBUSY);
	return !pthread_mutex_unlock(&plain);
}

CASE(destroying_a_held_mutex)
{
	OK(pthread_mutex_lock(&plain));
	CHECK(destroy_while_held());
	play(&(struct scene){ .lock = &plain, .section = destroy_while_held });
	OK(pthread_mutex_destroy(&plain));
}

static union any_lock any;
static int type;

static bool try_inside_and_after(void)
{
	if (type != RECURSIVE)
		EQUAL(lock_types[type].trylock(&any), EBUSY);
	OK(lock_types[type].unlock(&any));
	SLEEP_UNTIL(!lock_types[type].trylock(&any));
	EQUAL(try_elsewhere(type, &any), EBUSY);
	return !lock_types[type].unlock(&any);
}

/* All kinds use one address, so each also finds what the last one left behind. */
CASE(trylock)
{
	for (type = 0; type < LOCK_TYPES; type++) {
		memset(&any, 0xa5, sizeof(any));
		init_lock(type, &any);
		play(&(struct scene){ .type = type, .lock = &any, .section = try_inside_and_after });
		OK(try_elsewhere(type, &any));
		OK(lock_types[type].destroy(&any));
	}
}

static void check_reached(clockid_t clock, struct timespec end)
{
	struct timespec time = time_in(clock, 0);

	CHECK((time.tv_sec - end.tv_sec) * SECOND + time.tv_nsec >= end.tv_nsec);
}

static void time_out(void *)
{
	struct timespec end = time_in(CLOCK_REALTIME, 2 * MS);

	EQUAL(pthread_mutex_timedlock(&plain, &end), ETIMEDOUT);
	check_reached(CLOCK_REALTIME, end);
	end = time_in(CLOCK_MONOTONIC, 2 * MS);
	EQUAL(pthread_mutex_clocklock(&plain, CLOCK_MONOTONIC, &end), ETIMEDOUT);
	check_reached(CLOCK_MONOTONIC, end);
	EQUAL(pthread_mutex_clocklock(&plain, CLOCK_THREAD_CPUTIME_ID, &end), EINVAL);
	end.tv_nsec = SECOND;
	EQUAL(pthread_mutex_timedlock(&plain, &end), EINVAL);
}

static void lock_in_time(void *)
{
	struct timespec end = time_in(CLOCK_MONOTONIC, TIME_LIMIT);

	OK(pthread_mutex_clocklock(&plain, CLOCK_MONOTONIC, &end));
	OK(pthread_mutex_unlock(&plain));
}

static pthread_t timed_waiter;

static void add_timed_waiter(void)
{
	timed_waiter = spawn(lock_in_time, NULL);
	sleep_for(1 * MS);
}

CASE(timed_mutex)
{
	OK(pthread_mutex_timedlock(&plain, &(struct timespec){}));
	run_threads(1, time_out, NULL);
	OK(pthread_mutex_unlock(&plain));

	/* A waiter in glibc is not forgotten behind one in the queue. */
	for (int i = 0; i < 5; i++) {
		delegates_once(&(struct scene){ .lock = &plain, .queued = add_timed_waiter });
		join(timed_waiter);
	}
}

static void release_for_another(void *)
{
	OK(pthread_mutex_unlock(&plain));
}

static bool leave_it_to_another(void)
{
	run_threads(1, release_for_another, NULL);
	return true;
}

/* This is undefined in POSIX, but glibc allows it and programs use a mutex as a semaphore. */
CASE(unlock_by_another_thread)
{
	play(&(struct scene){ .lock = &plain, .section = leave_it_to_another });
	play(&(struct scene){ .lock = &plain });
	OK(pthread_mutex_destroy(&plain));
}
