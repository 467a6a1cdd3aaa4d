// SPDX-License-Identifier: MIT
/* Locks whose word the kernel or another process reads stay with glibc. */
#include "support.h"

static pthread_mutex_t mutex;

static void check_left_to_glibc(int type, void *lock)
{
	for (int i = 0; i < 3; i++)
		CHECK(!delegates_once(&(struct scene){ .type = type, .lock = lock }));
	EQUAL(total(COUNT_HANDOVERS), 0);
}

static void init_with(int (*set)(pthread_mutexattr_t *, int), int value)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(set(&attributes, value));
	OK(pthread_mutex_init(&mutex, &attributes));
}

static void die_holding(void *held)
{
	OK(pthread_mutex_lock(&mutex));
	*(atomic_bool *)held = true;
	sleep_for(2 * MS);
}

static void inherit_from_the_dead(void)
{
	atomic_bool held = false;
	pthread_t owner = spawn(die_holding, &held);

	SLEEP_UNTIL(held);
	EQUAL(pthread_mutex_lock(&mutex), EOWNERDEAD);
	join(owner);
}

CASE(robust)
{
	init_with(pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
	inherit_from_the_dead();
	OK(pthread_mutex_consistent(&mutex));
	OK(pthread_mutex_unlock(&mutex));
	check_left_to_glibc(MUTEX, &mutex);

	inherit_from_the_dead();
	OK(pthread_mutex_unlock(&mutex));
	EQUAL(pthread_mutex_lock(&mutex), ENOTRECOVERABLE);
}

CASE(priority_inheritance)
{
	init_with(pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
	check_left_to_glibc(MUTEX, &mutex);
	OK(pthread_mutex_lock(&mutex));
	/* The kernel finds the thread to boost here. */
	EQUAL(mutex.__data.__lock, gettid());
}

#define INCREMENTS 2000

static struct {
	union any_lock lock;
	volatile long count;
} *shared;
static int type;

static void increment(void)
{
	for (int i = 0; i < INCREMENTS; i++) {
		OK(lock_types[type].lock(&shared->lock));
		long count = shared->count;

		spin_for(200);
		shared->count = count + 1;
		OK(lock_types[type].unlock(&shared->lock));
	}
}

CASE(process_shared)
{
	shared = map_page(PROT_READ | PROT_WRITE, MAP_SHARED);
	for (type = 0; type < LOCK_TYPES; type++) {
		lock_types[type].init(&shared->lock, lock_types[type].variant, PTHREAD_PROCESS_SHARED);
		shared->count = 0;
		OK(lock_types[type].lock(&shared->lock));
		pid_t child = spawn_process(increment);

		sleep_for(1 * MS);
		EQUAL(shared->count, 0);
		OK(lock_types[type].unlock(&shared->lock));
		increment();
		OK(join_process(child));
		EQUAL(shared->count, 2 * INCREMENTS);
		check_left_to_glibc(type, &shared->lock);
		OK(lock_types[type].destroy(&shared->lock));
	}
}
