// SPDX-License-Identifier: MIT
/* Signals that arrive while one thread runs on another's stack and TLS. */
#include "support.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define BURST 3

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const pthread_t *target;
static atomic_int sent, handled;

static void on_signal(int, siginfo_t *info, void *)
{
	CHECK(!away() && pthread_equal(pthread_self(), *target));
	CHECK(on_own_stack(__builtin_frame_address(0)));
	EQUAL(info->si_value.sival_int, handled++);
}

static void send_burst(void)
{
	for (int i = 0; i < BURST; i++)
		OK(pthread_sigqueue(*target, SIGRTMIN, (union sigval){ .sival_int = sent++ }));
}

/* Returns whether the section is still delegated, in which case no handler may have run. */
static bool is_away_and_undisturbed(int handled_before)
{
	int handled_now = handled;

	if (!away())
		return false;
	EQUAL(handled_now, handled_before);
	return true;
}

/* A combiner's signals wait until its batch is over. */
static bool outlast_signals(void)
{
	int before = handled;
	bool stayed;

	cue();
	SPIN_UNTIL(has_interfered());
	spin_for(200 * US);
	stayed = is_away_and_undisturbed(before);
	OK(pthread_mutex_unlock(&mutex));
	return stayed == policy_delegates();
}

/* A waiter that gets a signal recalls its section, so the handler runs before the unlock. */
static bool await_signals(void)
{
	int before = handled;

	cue();
	SPIN_UNTIL(!is_away_and_undisturbed(before) && handled == before + BURST);
	EQUAL(was_sent_home(), policy_delegates());
	return !pthread_mutex_unlock(&mutex);
}

/* The section spins until another thread has run, which on a busy machine takes long. */
static void play_signalled(const pthread_t *thread, bool (*section)(void))
{
	target = thread;
	play(&(struct scene){
		.lock = &mutex, .section = section, .interfere = send_burst, .provokes = REASONS(LONG_SECTIONS) });
	SLEEP_UNTIL(handled == sent);
	CHECK(handled >= BURST);
}

static void handle(int number)
{
	OK(sigaction(number, &(struct sigaction){ .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO }, NULL));
}

/* The kernel's own struct sigaction starts with the handler and the flags. */
CASE(handler_set_through_syscall)
{
	struct { void *handler; long flags, rest[2]; } action;

	handle(SIGUSR1);
	play(&(struct scene){ .lock = &mutex });
	OK(syscall(SYS_rt_sigaction, SIGUSR1, NULL, &action, 8));
	CHECK(action.handler == on_signal);
	OK(syscall(SYS_rt_sigaction, SIGRTMIN, &action, NULL, 8));
	play_signalled(&holder, outlast_signals);
}

CASE(signal_to_the_waiter)
{
	handle(SIGRTMIN);
	play_signalled(&waiter, await_signals);
}

CASE(signal_to_the_combiner)
{
	handle(SIGRTMIN);
	play_signalled(&holder, outlast_signals);
}

static void answer_trapped_call(int, siginfo_t *info, void *context)
{
	CHECK(!away() && pthread_equal(pthread_self(), waiter));
	EQUAL(info->si_syscall, SYS_getppid);
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 42;
	handled++;
}

static bool make_trapped_call(void)
{
	EQUAL(syscall(SYS_getppid), 42);
	return !pthread_mutex_unlock(&mutex);
}

static bool make_allowed_call(void)
{
	CHECK(gettid() != getpid());
	return !pthread_mutex_unlock(&mutex);
}

/* The library learns of system calls by SIGSYS too. Each handler must get only its own. */
CASE(own_sigsys_handler)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(sigaction(SIGSYS, &(struct sigaction){ .sa_sigaction = answer_trapped_call, .sa_flags = SA_SIGINFO }, NULL));
	play(&(struct scene){ .lock = &mutex, .section = make_allowed_call });
	EQUAL(handled, 0);
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ LENGTH(filter), filter }));
	check_fallen_back(&mutex, "seccomp filter");
	waiter = pthread_self();
	OK(pthread_mutex_lock(&mutex));
	CHECK(make_trapped_call());
	EQUAL(handled, 1);
}

static uid_t user;

/* glibc signals every thread to make the call for itself, and waits for them all. */
static void change_user(void)
{
	OK(setuid(user));
}

static bool outlast_setuid(void)
{
	cue();
	SPIN_UNTIL(has_interfered());
	EQUAL(syscall(SYS_getuid), user);
	return !pthread_mutex_unlock(&mutex);
}

static bool call_setuid(void)
{
	change_user();
	return !pthread_mutex_unlock(&mutex);
}

CASE(setuid_with_threads)
{
	user = getuid();
	play(&(struct scene){ .lock = &mutex, .section = call_setuid });
	user = user ?: 65534;
	play(&(struct scene){ .lock = &mutex, .section = outlast_setuid, .interfere = change_user });
	EQUAL(syscall(SYS_getuid), user);
}
