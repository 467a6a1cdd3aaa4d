// SPDX-License-Identifier: MIT
/*
 * Real-time threads wait in glibc, which wakes them by priority, and neither combine nor
 * delegate.
 */
#include "support.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void become_real_time(void)
{
	int error = pthread_setschedparam(pthread_self(), SCHED_FIFO | SCHED_RESET_ON_FORK,
					  &(struct sched_param){ 1 });

	if (error == EPERM)
		skip("this user may not have real-time threads");
	OK(error);
}

static void become_ordinary(void)
{
	OK(pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){ 0 }));
}

static void check_never_delegated(const struct scene *scene)
{
	for (int i = 0; i < 20; i++)
		CHECK(!delegates_once(scene));
}

/* The holder changes its policy while the waiter is queued, and so just after it was last asked. */
CASE(a_real_time_thread_does_not_combine)
{
	for (int i = 0; i < 20; i++) {
		play(&(struct scene){ .lock = &mutex });
		CHECK(!delegates_once(&(struct scene){ .lock = &mutex, .queued = become_real_time }));
		become_ordinary();
	}
}

CASE(a_real_time_thread_does_not_delegate)
{
	check_never_delegated(&(struct scene){ .lock = &mutex, .prepare = become_real_time });
	play(&(struct scene){ .lock = &mutex });
}

static void make_parent_real_time(void)
{
	sched_setscheduler(getppid(), SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 });
}

/* Another process changes the policy, as chrt does. */
CASE(made_real_time_from_outside)
{
	play(&(struct scene){ .lock = &mutex });
	OK(join_process(spawn_process(make_parent_real_time)));
	sleep_for(5 * MS);
	if (sched_getscheduler(0) == SCHED_OTHER)
		skip("this user may not have real-time threads");
	check_never_delegated(&(struct scene){ .lock = &mutex });
}

static atomic_int arrived;

static void wait_as_real_time(void *)
{
	become_real_time();
	arrived++;
	OK(pthread_mutex_lock(&mutex));
	OK(pthread_mutex_unlock(&mutex));
}

CASE(real_time_waiters_join_no_queue)
{
	for (int round = 1; round <= 10; round++) {
		OK(pthread_mutex_lock(&mutex));

		pthread_t thread = spawn(wait_as_real_time, NULL);

		SLEEP_UNTIL(arrived == round);
		sleep_for(1 * MS);
		OK(pthread_mutex_unlock(&mutex));
		join(thread);
	}
	EQUAL(total(COUNT_HANDOVERS), 0);
	CHECK(!policy_queues() || total(COUNT_FELL_BACK));
}
