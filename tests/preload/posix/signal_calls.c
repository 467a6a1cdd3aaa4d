// SPDX-License-Identifier: MIT
/* The library stands between a program and its signals, and the program must not notice. */
#include "support.h"

#include <sys/syscall.h>

static const int numbers[] = { SIGUSR1, SIGSYS, SIGSEGV, SIGURG };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int handled;
static sigset_t mask_in_handler;

static void count(int)
{
	OK(pthread_sigmask(SIG_BLOCK, NULL, &mask_in_handler));
	handled++;
}

static void count_with_info(int number, siginfo_t *info, void *context)
{
	EQUAL(info->si_signo, number);
	EQUAL(info->si_value.sival_int, 42);
	CHECK(context);
	count(number);
}

static struct sigaction action_of(int number)
{
	struct sigaction action;

	OK(sigaction(number, NULL, &action));
	return action;
}

/* Whatever the library installs on first use is in place for the second round. */
static void before_and_after_contention(void (*check)(int number))
{
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < LENGTH(numbers); i++) {
			handled = 0;
			check(numbers[i]);
		}
		play(&(struct scene){ .lock = &mutex });
	}
}

static void check_actions(int number)
{
	const int flags = SA_SIGINFO | SA_RESTART | SA_NODEFER | SA_RESETHAND | SA_ONSTACK;
	struct sigaction action = { .sa_sigaction = count_with_info, .sa_flags = SA_SIGINFO }, old;

	sigaddset(&action.sa_mask, SIGUSR2);
	OK(sigaction(number, &action, &old));
	CHECK(old.sa_handler == SIG_DFL);
	old = action_of(number);
	CHECK(old.sa_sigaction == count_with_info && sigismember(&old.sa_mask, SIGUSR2));
	CHECK(!sigismember(&old.sa_mask, SIGINT));
	EQUAL(old.sa_flags & flags, SA_SIGINFO);
	OK(pthread_sigqueue(pthread_self(), number, (union sigval){ .sival_int = 42 }));
	EQUAL(handled, 1);
	CHECK(sigismember(&mask_in_handler, number) && sigismember(&mask_in_handler, SIGUSR2));
	CHECK(!sigismember(&mask_in_handler, SIGINT));

	OK(sigaction(number, &(struct sigaction){ .sa_handler = count, .sa_flags = SA_RESETHAND | SA_NODEFER }, NULL));
	EQUAL(action_of(number).sa_flags & flags, (int)(SA_RESETHAND | SA_NODEFER));
	OK(raise(number));
	EQUAL(handled, 2);
	CHECK(!sigismember(&mask_in_handler, number));

	CHECK(signal(number, count) == SIG_DFL);
	EQUAL(action_of(number).sa_flags & flags, SA_RESTART);
	OK(raise(number));
	CHECK(signal(number, SIG_IGN) == count);
	OK(raise(number));
	CHECK(signal(number, SIG_DFL) == SIG_IGN);
	EQUAL(handled, 3);
}

CASE(signal_actions)
{
	before_and_after_contention(check_actions);
	CHECK(signal(SIGKILL, count) == SIG_ERR && errno == EINVAL);
	CHECK(signal(NSIG, count) == SIG_ERR && errno == EINVAL);
	CHECK(sigaction(0, NULL, &(struct sigaction){}) == -1 && errno == EINVAL);
}

static void check_blocked(void *number)
{
	sigset_t mask;

	OK(sigprocmask(SIG_BLOCK, NULL, &mask));
	CHECK(sigismember(&mask, (long)number));
}

static void check_masks(int number)
{
	sigset_t all, old, pending;

	signal(number, count);
	sigfillset(&all);
	OK(pthread_sigmask(SIG_SETMASK, &all, &old));
	CHECK(!sigismember(&old, number));
	play(&(struct scene){ .lock = &mutex });
	check_blocked((void *)(long)number);
	run_threads(1, check_blocked, (void *)(long)number);

	OK(raise(number));
	OK(sigpending(&pending));
	CHECK(sigismember(&pending, number));
	EQUAL(sigtimedwait(&pending, NULL, &(struct timespec){}), number);
	OK(raise(number));
	EQUAL(handled, 0);
	OK(sigprocmask(SIG_SETMASK, &old, NULL));
	EQUAL(handled, 1);
}

CASE(signal_masks)
{
	before_and_after_contention(check_masks);
}

static void take_pending(void *set)
{
	siginfo_t info;

	CHECK(sigtimedwait(set, &info, &(struct timespec){}) > 0);
	EQUAL(info.si_value.sival_int, 42);
}

static void check_inherited(void *number)
{
	long mask;

	OK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof(mask)));
	CHECK(mask >> ((long)number - 1) & 1);
}

/* Nothing asks for the mask between the batch and the new thread. */
static void check_mask_after_combining(int number)
{
	sigset_t blocked, old;

	signal(number, count);
	sigemptyset(&blocked);
	sigaddset(&blocked, number);
	OK(pthread_sigmask(SIG_BLOCK, &blocked, &old));
	play(&(struct scene){ .lock = &mutex });
	run_threads(1, check_inherited, (void *)(long)number);

	/* All threads block it, so it must wait for whichever one asks. */
	OK(sigqueue(getpid(), number, (union sigval){ .sival_int = 42 }));
	play(&(struct scene){ .lock = &mutex });
	run_threads(1, take_pending, &blocked);
	EQUAL(handled, 0);
	OK(pthread_sigmask(SIG_SETMASK, &old, NULL));
}

CASE(masks_are_inherited_and_pending_signals_stay)
{
	before_and_after_contention(check_mask_after_combining);
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* This and sigrelse() reach the kernel without passing through sigaction() or sigprocmask(). */
static void check_siginterrupt(int number)
{
	signal(number, count);
	OK(siginterrupt(number, true));
	EQUAL(action_of(number).sa_flags & SA_RESTART, 0);
	OK(siginterrupt(number, false));
	EQUAL(action_of(number).sa_flags & SA_RESTART, SA_RESTART);
}

CASE(interrupting_signals)
{
	before_and_after_contention(check_siginterrupt);
}

CASE(released_signal)
{
	sigset_t mask;

	OK(sighold(SIGSEGV));
	play(&(struct scene){ .lock = &mutex });
	OK(sigrelse(SIGSEGV));
	OK(sigprocmask(SIG_BLOCK, NULL, &mask));
	CHECK(!sigismember(&mask, SIGSEGV));
}

static int fatal_signal;

static void raise_after_contention(void)
{
	play(&(struct scene){ .lock = &mutex });
	raise(fatal_signal);
}

CASE(default_actions)
{
	for (size_t i = 0; i < LENGTH(numbers); i++) {
		fatal_signal = numbers[i];
		EQUAL(join_process(spawn_process(raise_after_contention)), fatal_signal == SIGURG ? 0 : -fatal_signal);
	}
}

static void interrupt_the_waiter(void)
{
	int before = handled;

	OK(pthread_kill(waiter, SIGUSR1));
	SLEEP_UNTIL(handled > before);
}

/* The holder does not unlock until the handler has run. */
CASE(a_queued_waiter_handles_signals)
{
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count }, NULL));
	for (int i = 0; i < 3; i++)
		delegates_once(&(struct scene){ .lock = &mutex, .queued = interrupt_the_waiter });
	EQUAL(handled, 3);
}
