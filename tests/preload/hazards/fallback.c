// SPDX-License-Identifier: MIT
/* Where delegation cannot be safe or useful, it stops and gives a reason. */
#include "support.h"

#include <asm/prctl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static pthread_mutex_t troubled = PTHREAD_MUTEX_INITIALIZER, innocent = PTHREAD_MUTEX_INITIALIZER;
static const struct scene plain = { .lock = &troubled };

/* A switch gives a lock another chance, but cannot make these safe. */
static void check_off_for_good(const char *reason)
{
	check_fallen_back(&troubled, reason);
	retry_fallen_locks(REASONS(reason));
	check_fallen_back(&troubled, reason);
	CHECK(!delegates_once(&(struct scene){ .lock = &innocent }));
}

static bool make_system_call(void)
{
	CHECK(gettid() != getpid());
	return !pthread_mutex_unlock(&troubled);
}

CASE(often_sent_home)
{
	/* The library gives up at about the 66th section that makes one. */
	for (int i = 0; i < 100 && policy_delegates() && !fallback_reason(); i++)
		play(&(struct scene){ .lock = &troubled, .section = make_system_call });
	check_fallen_back(&troubled, "system call");
	play(&(struct scene){ .lock = &innocent });
}

CASE(a_switch_tries_again)
{
	often_sent_home();
	retry_fallen_locks(REASONS(SYSTEM_CALLS));
	play(&plain);
}

static int cleanups;

static void clean_up(void *)
{
	CHECK(pthread_equal(pthread_self(), waiter));
	cleanups++;
	OK(pthread_mutex_unlock(&troubled));
}

static void cancel_waiter(void)
{
	OK(pthread_cancel(waiter));
}

static bool await_cancellation(void)
{
	pthread_cleanup_push(clean_up, NULL);
	cue();
	UNTIL(cleanups) pthread_testcancel();
	pthread_cleanup_pop(false);
	return false;
}

CASE(cancel_in_a_section)
{
	play(&(struct scene){ .lock = &troubled, .section = await_cancellation, .interfere = cancel_waiter });
	EQUAL(cleanups, 1);
	check_off_for_good("cancel");
}

static bool spin_cancellably(void)
{
	pthread_cleanup_push(clean_up, NULL);
	OK(pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL));
	cue();
	SPIN_UNTIL(cleanups);
	pthread_cleanup_pop(false);
	return false;
}

CASE(asynchronous_cancel_in_a_section)
{
	play(&(struct scene){ .lock = &troubled, .section = spin_cancellably, .interfere = cancel_waiter });
	EQUAL(cleanups, 1);
	check_off_for_good("cancel");
}

/* Each thread has its own rights to a key, in a register that stays with the combiner. */
CASE(protection_keys)
{
	play(&plain);
	if (pkey_alloc(0, 0) < 0)
		skip("this machine has no protection keys");
	check_off_for_good("protection keys");
}

/* The kernel keeps the combiner's rseq area up to date, and the section would read its own. */
CASE(rseq_user_loaded_later)
{
	play(&plain);
	CHECK(dlopen("librseq_user.so", RTLD_NOW));
	check_off_for_good("restartable sequences");
}

static void start_again_with_rseq_user(void)
{
	char *libraries;

	CHECK(asprintf(&libraries, "%s librseq_user.so", getenv("LD_PRELOAD") ?: "") > 0);
	OK(setenv("LD_PRELOAD", libraries, true));
	OK(execl("/proc/self/exe", "hazards", "rseq_user_loaded_at_start", NULL));
}

CASE(rseq_user_loaded_at_start)
{
	if (!dlsym(RTLD_DEFAULT, "cpu_from_rseq"))
		start_again_with_rseq_user();
	OK(unsetenv("LD_PRELOAD")); /* locktune switch would not find the library */
	check_off_for_good("restartable sequences");
}

/* The library hears of each call before the kernel does, so it need not succeed here. */
#define ENDS_DELEGATION(name, reason, call) \
	CASE(name)                          \
	{                                   \
		play(&plain);               \
		call;                       \
		check_off_for_good(reason); \
	}

static void ask_for_priority_inheritance(void)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT));
}

ENDS_DELEGATION(own_dispatch, "user dispatch", prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0))
ENDS_DELEGATION(speculation_control, "side channels", prctl(PR_SET_SPECULATION_CTRL, -1, 0, 0, 0))
ENDS_DELEGATION(tiles, "AMX", syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, 18))
ENDS_DELEGATION(event_counters, "counts events", syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0))
ENDS_DELEGATION(memory_policy, "memory policies", syscall(SYS_set_mempolicy, 0, NULL, 0))
ENDS_DELEGATION(own_page_faults, "page faults", syscall(SYS_userfaultfd, -1))
ENDS_DELEGATION(own_rseq_area, "restartable sequences", syscall(SYS_rseq, NULL, 0, 0, 0))
ENDS_DELEGATION(priority_inheritance, "priority inheritance", ask_for_priority_inheritance())

/* Every later thread inherits it, so no section can tell the difference. */
CASE(memory_policy_of_the_whole_process)
{
	syscall(SYS_set_mempolicy, 0, NULL, 0);
	play(&plain);
}
