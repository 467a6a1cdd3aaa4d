// SPDX-License-Identifier: MIT
/* A filter that allows only what the program needs on glibc is enough under every policy. */
#include "load.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

static const int bare[] = { BARE_CALLS, -1 };

static void make_forbidden_call(void)
{
	install_filter(filter_allowing(bare));
	sched_yield();
}

CASE(the_filter_kills)
{
	EQUAL(join_process(spawn_process(make_forbidden_call)), -SIGSYS);
}

static void filter_under_load(void)
{
	start_load();
	await_load();
	install_filter(filter_allowing(bare));
	finish_load();
}

/* Each time, the other threads are somewhere else in the library when the filter comes. */
CASE(filter_arrives_under_load)
{
	for (int i = 0; i < (policy_delegates() ? 8 : 1); i++) {
		OK(join_process(spawn_process(filter_under_load)));
		retry_fallen_locks(REASONS("seccomp filter", SYSTEM_CALLS, LONG_SECTIONS));
	}
}

static void ignore_signal(int)
{
}

/* prctl() filters only its caller, here one that has been a combiner. */
CASE(signal_calls_under_a_filter)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	const int calls[] = { BARE_CALLS, SYS_rt_sigaction, -1 };

	signal(SIGUSR1, ignore_signal);
	play(&(struct scene){ .lock = &mutex });
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter_allowing(calls)));
	CHECK(signal(SIGUSR1, SIG_DFL) == ignore_signal);
	CHECK(signal(SIGSYS, SIG_IGN) == SIG_DFL);
	_exit(0);
}

static void filter_and_sleep(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

	OK(pthread_mutex_lock(&mutex));
	install_filter(filter_allowing(bare));
	pthread_mutex_lock(&mutex);
}

/* After a stop, a sleep that has a time-out goes on by restart_syscall(). glibc's has none. */
CASE(stopped_and_continued_under_a_filter)
{
	pid_t child = spawn_process(filter_and_sleep);

	for (int i = 0; i < 20; i++) {
		sleep_for(1 * MS);
		OK(kill(child, SIGSTOP));
		sleep_for(100 * US);
		OK(kill(child, SIGCONT));
	}
	OK(kill(child, SIGKILL));
	EQUAL(join_process(child), -SIGKILL);
}

static pthread_spinlock_t spinlock;
static atomic_bool is_strict;

/* Strict mode allows neither futex() nor reading the time stamp counter. */
static void spin_in_strict_mode(void *)
{
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0, 0, 0));
	is_strict = true;
	OK(pthread_spin_lock(&spinlock));
	is_strict = false;
	syscall(SYS_exit, 0);
}

CASE(strict_mode)
{
	if (prctl(PR_GET_SECCOMP))
		skip("the kernel refuses strict mode to a process that has a filter");
	OK(pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE));
	OK(pthread_spin_lock(&spinlock));
	spawn(spin_in_strict_mode, NULL);
	SLEEP_UNTIL(is_strict);
	sleep_for(20 * MS);
	OK(pthread_spin_unlock(&spinlock));
	SLEEP_UNTIL(!is_strict);
}

/* The runner also starts locktune itself under a filter for this one. */
CASE(inherited_filter)
{
	start_load();
	await_load();
	finish_load();
}
