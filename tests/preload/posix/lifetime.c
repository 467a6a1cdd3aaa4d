// SPDX-License-Identifier: MIT
/* Locks and threads that come and go must leave nothing behind, and not be touched afterwards. */
#include "support.h"

#include <malloc.h>
#include <stdio.h>

#define MIB (1L << 20)

struct memory {
	long mapped, resident;
};

static struct memory memory(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long mapped, resident;

	CHECK(file && fscanf(file, "%ld %ld", &mapped, &resident) == 2);
	OK(fclose(file));
	return (struct memory){ mapped * PAGE, resident * PAGE };
}

/* The warm-up fills whatever tables and caches are of a fixed size. */
static void check_bounded(void (*round)(void), int warm_up, int rounds)
{
	struct memory before;

	for (int i = 0; i < warm_up; i++)
		round();
	before = memory();
	for (int i = 0; i < rounds; i++)
		round();
	CHECK(memory().resident < before.resident + 2 * MIB);
	CHECK(memory().mapped < before.mapped + 8 * MIB);
	CHECK(memory().resident < 64 * MIB);
}

#define BATCH 16384
#define BATCHES 128
static union any_lock *fresh;

/* Each lock is at a new address. Half are never destroyed, as with std::mutex. */
static void use_a_batch_of_locks(void)
{
	for (int i = 0; i < BATCH; i++) {
		int type = i / 2 % LOCK_TYPES;

		if (type != MUTEX)
			init_lock(type, &fresh[i]);
		OK(lock_types[type].lock(&fresh[i]));
		OK(lock_types[type].unlock(&fresh[i]));
		if (i % 2)
			OK(lock_types[type].destroy(&fresh[i]));
	}
	OK(madvise(fresh, BATCH * sizeof(*fresh), MADV_DONTNEED));
	fresh += BATCH;
}

CASE(two_million_locks)
{
	fresh = mmap(NULL, BATCHES * BATCH * sizeof(*fresh), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(fresh != MAP_FAILED);
	/* A huge page more or less would be all of the allowance. */
	madvise(fresh, BATCHES * BATCH * sizeof(*fresh), MADV_NOHUGEPAGE);
	check_bounded(use_a_batch_of_locks, BATCHES / 4, BATCHES - BATCHES / 4);
	check_tuned(&fresh[-1].mutex);
}

#define CROWD 16
#define CROWDS 128
static pthread_mutex_t mutexes[CROWDS];
static atomic_int arrived;
static int entered;

static void enter_once(void *mutex)
{
	arrived++;
	OK(pthread_mutex_lock(mutex));
	entered++;
	OK(pthread_mutex_unlock(mutex));
}

static void contend_with_a_crowd(void)
{
	pthread_mutex_t *mutex = &mutexes[entered / CROWD];
	pthread_t threads[CROWD];

	OK(pthread_mutex_lock(mutex));
	for (int i = 0; i < CROWD; i++)
		threads[i] = spawn(enter_once, mutex);
	SLEEP_UNTIL(arrived == entered + CROWD);
	OK(pthread_mutex_unlock(mutex));
	for (int i = 0; i < CROWD; i++)
		join(threads[i]);
	EQUAL(entered, arrived);
}

CASE(two_thousand_threads)
{
	/*
	 * Without this, glibc maps 64 MiB whenever more threads than before are in malloc() at
	 * once.
	 */
	CHECK(mallopt(M_ARENA_MAX, 1));
	check_bounded(contend_with_a_crowd, CROWDS / 4, CROWDS - CROWDS / 4);
	/* The queues have not all been used up. */
	check_tuned(mutexes);
}

static struct object {
	union any_lock lock;
	int references;
} *object;
static int type;
static pthread_barrier_t round_edge;

/* POSIX allows this, though the previous holder may not have returned from its unlock yet. */
static void drop_reference(void)
{
	struct object *mine = object;
	bool last = !--mine->references;

	OK(lock_types[type].unlock(&mine->lock));
	if (last) {
		OK(lock_types[type].destroy(&mine->lock));
		OK(munmap(mine, PAGE));
	}
}

#define USERS 3
#define ROUNDS 12

static void use_objects(void *cpu)
{
	pin_to_nth_cpu((long)cpu);
	for (int i = 0; i < ROUNDS * LOCK_TYPES; i++) {
		pthread_barrier_wait(&round_edge);
		OK(lock_types[type].lock(&object->lock));
		drop_reference();
		pthread_barrier_wait(&round_edge);
	}
}

CASE(unmap_right_after_unlock)
{
	pthread_t threads[USERS];

	OK(pthread_barrier_init(&round_edge, NULL, USERS + 1));
	for (long i = 0; i < USERS; i++)
		threads[i] = spawn(use_objects, (void *)i);
	for (int i = 0; i < ROUNDS * LOCK_TYPES; i++) {
		type = i % LOCK_TYPES;
		object = map_page(PROT_READ | PROT_WRITE, MAP_PRIVATE);
		object->references = USERS + 1;
		init_lock(type, &object->lock);
		OK(lock_types[type].lock(&object->lock));
		pthread_barrier_wait(&round_edge);
		sleep_for(i * 5 * US);
		drop_reference();
		pthread_barrier_wait(&round_edge);
	}
	for (int i = 0; i < USERS; i++)
		join(threads[i]);
}
