// SPDX-License-Identifier: MIT
/* The library's count of the time spent waiting agrees with the program's own clock. */
#include "support.h"

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

static void time_the_wait(void *waited_ns)
{
	long started = now();

	OK(pthread_mutex_lock(&held));
	*(long *)waited_ns = now() - started;
	OK(pthread_mutex_unlock(&held));
}

static bool one_wait_agrees(void)
{
	long earlier_ns = total(COUNT_WAIT_NS), waited_ns;

	OK(pthread_mutex_lock(&held));

	pthread_t thread = spawn(time_the_wait, &waited_ns);

	sleep_for(50 * MS);
	OK(pthread_mutex_unlock(&held));
	join(thread);
	return labs((long)total(COUNT_WAIT_NS) - earlier_ns - waited_ns) < waited_ns / 100;
}

/* A preemption between the two clocks spoils one try. A wrong rate spoils them all. */
CASE(waits_are_timed_at_this_machines_rate)
{
	UNTIL(policy_is("glibc") || one_wait_agrees())
		continue;
}
