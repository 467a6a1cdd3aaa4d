// SPDX-License-Identifier: MIT
/* A waiter that never returns from its lock call, because a signal handler jumps out of it. */
#include "support.h"

#include <setjmp.h>

static sigjmp_buf way_out;
static atomic_bool arriving;

static void jump_out(int)
{
	siglongjmp(way_out, 1);
}

static void wait_in_vain(void *mutex)
{
	if (sigsetjmp(way_out, true))
		return;
	arriving = true;
	pthread_mutex_lock(mutex);
	FAIL("the mutex was held");
}

void abandon_wait_after(pthread_mutex_t *mutex, long ns)
{
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = jump_out }, NULL));
	OK(pthread_mutex_lock(mutex));
	arriving = false;

	pthread_t thread = spawn(wait_in_vain, mutex);

	SLEEP_UNTIL(arriving);
	sleep_for(ns);
	OK(pthread_kill(thread, SIGUSR1));
	join(thread);
	OK(pthread_mutex_unlock(mutex));
}

void stall_queue(pthread_mutex_t *mutex)
{
	uint64_t before = total(COUNT_FELL_BACK);

	UNTIL(total(COUNT_FELL_BACK) > before) {
		abandon_wait_after(mutex, MS);
		OK(pthread_mutex_lock(mutex));
		OK(pthread_mutex_unlock(mutex));
	}
}
