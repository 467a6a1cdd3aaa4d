// SPDX-License-Identifier: MIT
/* POSIX does not let a signal handler jump out of a lock call, but glibc does, and old code does it. */
#include "support.h"

#include "queue_state.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

CASE(a_long_wait_can_be_abandoned)
{
	abandon_wait_after(&mutex, 100 * MS);
	check_tuned(&mutex);
}

CASE(another_lock_takes_over_the_entry_of_an_abandoned_wait)
{
	static pthread_mutex_t others[1 << 16];
	pthread_mutex_t *other = others;

	while (!share_entry(other, &mutex))
		CHECK(++other < others + LENGTH(others));
	abandon_wait_after(&mutex, 100 * MS);
	check_tuned(other);
	/* The first lock is now turned away, until the entry has been idle for long enough again. */
	check_tuned(&mutex);
}

/* The strict ring suffers most: without the fallback, every lock call would wait out its time. */
CASE(a_queue_that_lost_its_head_falls_back)
{
	if (!policy_is("ron-ticket"))
		return;
	stall_queue(&mutex);
	UNTIL(fallback_reason()) {
		OK(pthread_mutex_lock(&mutex));
		OK(pthread_mutex_unlock(&mutex));
	}
	CHECK(strstr(fallback_reason(), "stopped moving"));
}
