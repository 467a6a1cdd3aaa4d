// SPDX-License-Identifier: MIT
/* POSIX does not let a signal handler jump out of a lock call, but glibc does, and old code does it. */
#include "support.h"

#include <setjmp.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sigjmp_buf way_out;
static atomic_bool arriving;

static void jump_out(int)
{
	siglongjmp(way_out, 1);
}

static void wait_in_vain(void *)
{
	if (sigsetjmp(way_out, true))
		return;
	arriving = true;
	pthread_mutex_lock(&mutex);
	FAIL("the mutex was held");
}

static void abandon_wait_after(long ns)
{
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = jump_out }, NULL));
	OK(pthread_mutex_lock(&mutex));
	arriving = false;

	pthread_t thread = spawn(wait_in_vain, NULL);

	SLEEP_UNTIL(arriving);
	sleep_for(ns);
	OK(pthread_kill(thread, SIGUSR1));
	join(thread);
	OK(pthread_mutex_unlock(&mutex));
}

CASE(a_long_wait_can_be_abandoned)
{
	abandon_wait_after(100 * MS);
	check_tuned(&mutex);
}

/* The strict ring suffers most: without the fallback, every lock call would wait out its time. */
CASE(a_queue_that_lost_its_head_falls_back)
{
	if (!policy_is("ron-ticket"))
		return;
	UNTIL(total(COUNT_BYPASSED)) {
		abandon_wait_after(MS);
		OK(pthread_mutex_lock(&mutex));
		OK(pthread_mutex_unlock(&mutex));
	}
	UNTIL(fallback_reason()) {
		OK(pthread_mutex_lock(&mutex));
		OK(pthread_mutex_unlock(&mutex));
	}
	CHECK(strstr(fallback_reason(), "stopped moving"));
}
