// SPDX-License-Identifier: MIT
/* A child inherits queues full of threads that it does not have. */
#include "support.h"

static union any_lock lock;
static int type;
static volatile long count;
static atomic_bool stop;

static void acquire(void)
{
	OK(lock_types[type].lock(&lock));
}

static void release(void)
{
	OK(lock_types[type].unlock(&lock));
}

static void increment(void *)
{
	acquire();
	count++;
	release();
}

static void use_in_child(void)
{
	long before = count;

	increment(NULL);
	play(&(struct scene){ .type = type, .lock = &lock });
	EQUAL(count, before + 1);
}

static void release_and_use(void)
{
	long before = count;

	release();
	EQUAL(count, before); /* Otherwise the unlock ran a section of the parent's. */
	use_in_child();
}

static void reinitialise_and_use(void)
{
	init_lock(type, &lock);
	use_in_child();
}

static void fork_with_waiters(int chosen_type, void (*child)(void))
{
	pthread_t threads[3];

	type = chosen_type;
	count = 0;
	init_lock(type, &lock);
	acquire();
	for (int i = 0; i < 3; i++)
		threads[i] = spawn(increment, NULL);
	sleep_for(1 * MS);
	pid_t pid = spawn_process(child);

	release();
	for (int i = 0; i < 3; i++)
		join(threads[i]);
	EQUAL(count, 3);
	OK(join_process(pid));
	OK(lock_types[type].destroy(&lock));
}

CASE(fork_with_waiters_queued)
{
	fork_with_waiters(MUTEX, release_and_use);
	fork_with_waiters(SPINLOCK, release_and_use);
	/* These record their owner's thread id, which the child does not share. */
	fork_with_waiters(RECURSIVE, reinitialise_and_use);
	fork_with_waiters(RWLOCK, reinitialise_and_use);
}

static void increment_until_stopped(void *)
{
	while (!stop)
		increment(NULL);
}

CASE(atfork_handlers_under_load)
{
	pthread_t threads[3];

	OK(pthread_atfork(acquire, release, release));
	for (int i = 0; i < 3; i++)
		threads[i] = spawn(increment_until_stopped, NULL);
	SLEEP_UNTIL(count);
	for (int i = 0; i < 8; i++)
		OK(join_process(spawn_process(use_in_child)));
	stop = true;
	for (int i = 0; i < 3; i++)
		join(threads[i]);
}

static bool fork_inside(void)
{
	OK(join_process(spawn_process(release_and_use)));
	release();
	return true;
}

CASE(fork_after_a_contended_lock)
{
	play(&(struct scene){ .lock = &lock, .section = fork_inside });
}
