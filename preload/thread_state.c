/* SPDX-License-Identifier: MIT */
/*
 * This file interposes the calls by which a program gives a thread some state that a delegated
 * section could not take along, or reads such state without entering the kernel. Many have no
 * function in glibc, so syscall() and prctl() are watched too. locktune itself looks for calls
 * that avoid even those.
 */
#include <asm/prctl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include "hazards.h"
#include "scheduling.h"
#include "signals.h"
#include "slice.h"

#define ARCH_SHSTK_ENABLE 0x5001 /* Linux 6.6 */
#define PROTECTION_KEYS "the program uses memory protection keys"

int arch_prctl(int code, unsigned long argument);

/* Threads inherit such a setting, so one that is made before the second thread is the same in all. */
static void before_inherited_setting(const char *reason)
{
	if (!is_single_threaded())
		forbid_delegation(reason);
}

/* The library's slow paths read the time stamp counter. */
static void before_losing_the_clock(void)
{
	const char *reason = "the program disables the time stamp counter";

	forbid_delegation(reason);
	if (tid_offset) {
		store(locks_are_left_to_glibc, true);
		note_unseen(reason);
	}
}

static void before_filter(void)
{
	/* Start-up finds an earlier filter by itself, and a child of vfork() keeps its filter to itself. */
	if (!tid_offset || is_filtered() || is_child_of_vfork())
		return;
	SAY(program_name(), " installs a seccomp filter, ",
	    "so locks under tclock, ron-ticket or ron-plock fall back to stock");
	forbid_delegation("the program installs a seccomp filter");
	optional_calls_forbid();
}

static void before_seccomp(bool is_strict, unsigned long filter)
{
	/* libseccomp passes no filter when it only asks what the kernel supports. */
	if (is_strict || filter)
		before_filter();
	if (is_strict)
		before_losing_the_clock();
}

static void before_prctl(const unsigned long arguments[3])
{
	switch ((int)arguments[0]) {
	case PR_SET_SECCOMP:
		return before_seccomp(arguments[1] == SECCOMP_MODE_STRICT, arguments[2]);
	case PR_SET_SYSCALL_USER_DISPATCH:
		return forbid_delegation("the program uses syscall user dispatch");
	case PR_SET_TSC:
		if ((int)arguments[1] == PR_TSC_SIGSEGV)
			before_losing_the_clock();
		return;
	case PR_SET_SPECULATION_CTRL:
	case PR_SCHED_CORE:
		return before_inherited_setting("the program shields some threads from side channels");
	}
}

static void before_arch_prctl(int code)
{
	switch (code) {
	case ARCH_SET_FS:
		return forbid_delegation("the program sets its own thread pointer");
	case ARCH_REQ_XCOMP_PERM:
		return forbid_delegation("the program uses AMX tiles");
	case ARCH_SHSTK_ENABLE:
		return forbid_delegation("the program runs with a shadow stack");
	case ARCH_SET_CPUID:
		return before_inherited_setting("the program traps cpuid in some threads");
	}
}

/* syscall.S sends these to watched_syscall(). The locktune command has the same list. */
HIDDEN const bool watched_calls[SYSCALL_NUMBERS] = {
	[SYS_arch_prctl] = true,
	[SYS_perf_event_open] = true,
	[SYS_pkey_alloc] = true,
	[SYS_prctl] = true,
	[SYS_rseq] = true,
	[SYS_rt_sigaction] = true,
	[SYS_rt_sigprocmask] = true,
	[SYS_sched_setattr] = true,
	[SYS_sched_setscheduler] = true,
	[SYS_seccomp] = true,
	[SYS_set_mempolicy] = true,
	[SYS_userfaultfd] = true,
};

HIDDEN struct glibc_function glibc_syscall GLIBC_ENTRY = { NULL, "syscall", NULL };

static void before_syscall(long number, const unsigned long arguments[3])
{
	switch (number) {
	case SYS_arch_prctl:
		return before_arch_prctl(arguments[0]);
	case SYS_perf_event_open:
		return forbid_delegation("the program counts events for each of its threads");
	case SYS_prctl:
		return before_prctl(arguments);
	case SYS_rseq:
		slice_leave_to_program();
		return forbid_delegation("the program uses restartable sequences");
	case SYS_seccomp:
		if ((unsigned int)arguments[0] == SECCOMP_SET_MODE_FILTER)
			before_seccomp(false, arguments[2]);
		else if ((unsigned int)arguments[0] == SECCOMP_SET_MODE_STRICT && !(unsigned int)arguments[1])
			before_seccomp(true, 0);
		return;
	case SYS_set_mempolicy:
		return before_inherited_setting("the program gives threads memory policies of their own");
	case SYS_userfaultfd:
		/* A section could wait for a page that its own combiner is meant to supply. */
		return forbid_delegation("the program handles its own page faults");
	}
}

static void after_successful_syscall(long number, const unsigned long arguments[3])
{
	switch (number) {
	case SYS_pkey_alloc:
		return forbid_delegation(PROTECTION_KEYS);
	case SYS_rt_sigprocmask:
		return mask_forget();
	case SYS_sched_setattr:
		/* The policy is the second word of struct sched_attr. */
		return scheduling_changed(((const uint32_t *)arguments[1])[1]);
	case SYS_sched_setscheduler:
		return scheduling_changed(arguments[1]);
	}
}

HIDDEN long watched_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long (*call)(long, ...) = load(glibc_syscall.address) ?: glibc_find(&glibc_syscall);
	const unsigned long arguments[] = { a, b, c };
	struct action_change change;
	long result;

	before_syscall(number, arguments);
	if (number == SYS_rt_sigaction)
		change = action_change_begin(a);
	result = call(number, a, b, c, d, e, f);
	if (number == SYS_rt_sigaction)
		action_change_end(change);
	if (result >= 0)
		after_successful_syscall(number, arguments);
	return result;
}

EXPORT int prctl(int option, ...)
{
	unsigned long arguments[5] = { option };
	va_list list;

	va_start(list, option);
	for (int i = 1; i < 5; i++)
		arguments[i] = va_arg(list, unsigned long);
	va_end(list);
	before_prctl(arguments);
	return GLIBC(prctl)(option, arguments[1], arguments[2], arguments[3], arguments[4]);
}

EXPORT int arch_prctl(int code, unsigned long argument)
{
	before_arch_prctl(code);
	return GLIBC(arch_prctl)(code, argument);
}

/* glibc asks the processor, which a section cannot take along. sched_getcpu() reads the TLS. */
EXPORT int getcpu(unsigned int *cpu, unsigned int *node)
{
	__auto_type in_glibc = GLIBC(getcpu);

	delegate_come_home(CAUSE_CPU_NUMBER);
	return in_glibc ? in_glibc(cpu, node) : GLIBC(syscall)(SYS_getcpu, cpu, node, NULL);
}

/* glibc installs the cancellation handler and sends its signal in one call, unseen. */
EXPORT int pthread_cancel(pthread_t thread)
{
	int type, error;

	/* The caller may be cancelled at any instruction, but not in the middle of this. */
	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
	forbid_delegation("the program cancels threads");
	error = GLIBC(pthread_cancel)(thread);
	pthread_setcanceltype(type, NULL);
	return error;
}

/* The rights are in a register that does not move with a task. */
EXPORT int pkey_alloc(unsigned int flags, unsigned int rights)
{
	int key = GLIBC(pkey_alloc)(flags, rights);

	if (key >= 0)
		forbid_delegation(PROTECTION_KEYS);
	return key;
}

/* The kernel would raise the priority of a holder's own thread, and not that of its combiner. */
EXPORT int pthread_mutexattr_setprotocol(pthread_mutexattr_t *attributes, int protocol)
{
	if (protocol == PTHREAD_PRIO_INHERIT)
		forbid_delegation("the program uses priority inheritance");
	return GLIBC(pthread_mutexattr_setprotocol)(attributes, protocol);
}

/* A fiber's stack can lie anywhere, even inside its thread's, so nothing shows how large it is. */

EXPORT int setcontext(const ucontext_t *to)
{
	forbid_delegation(RUNS_FIBERS);
	return GLIBC(setcontext)(to);
}

EXPORT int swapcontext(ucontext_t *from, const ucontext_t *to)
{
	forbid_delegation(RUNS_FIBERS);
	return GLIBC(swapcontext)(from, to);
}
