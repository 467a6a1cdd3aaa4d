// SPDX-License-Identifier: MIT
/* Where delegation cannot be safe or useful, it stops and gives a reason. */
#include "support.h"

#include <dlfcn.h>
#include <stdio.h>

static pthread_mutex_t troubled = PTHREAD_MUTEX_INITIALIZER, innocent = PTHREAD_MUTEX_INITIALIZER;
static const struct scene plain = { .lock = &troubled };

static void check_fallen_back(const char *reason)
{
	for (int i = 0; i < 10; i++)
		CHECK(!delegates_once(&plain));
	if (!policy_delegates())
		return;
	CHECK(fallback_reason());
	if (!strstr(fallback_reason(), reason))
		FAIL("the reason does not mention %s: %s", reason, fallback_reason());
}

/* A switch gives a lock another chance, but cannot make these safe. */
static void check_off_for_good(const char *reason)
{
	check_fallen_back(reason);
	retry_fallen_locks();
	check_fallen_back(reason);
	CHECK(!delegates_once(&(struct scene){ .lock = &innocent }));
}

static bool make_system_call(void)
{
	CHECK(gettid() != getpid());
	return !pthread_mutex_unlock(&troubled);
}

CASE(often_sent_home)
{
	UNTIL(!policy_delegates() || fallback_reason())
		delegates_once(&(struct scene){ .lock = &troubled, .section = make_system_call });
	check_fallen_back("system call");
	UNTIL(delegates_once(&(struct scene){ .lock = &innocent }) == policy_delegates());
}

CASE(a_switch_tries_again)
{
	often_sent_home();
	retry_fallen_locks();
	UNTIL(delegates_once(&plain) == policy_delegates());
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
	play(&(struct scene){ .lock = &troubled, .section = await_cancellation, .meddle = cancel_waiter });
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
	play(&(struct scene){ .lock = &troubled, .section = spin_cancellably, .meddle = cancel_waiter });
	EQUAL(cleanups, 1);
	check_off_for_good("cancel");
}

/* Each thread has its own rights to a key, in a register that stays with the host. */
CASE(protection_keys)
{
	play(&plain);
	if (pkey_alloc(0, 0) >= 0)
		check_off_for_good("protection keys");
}

/* The kernel keeps the host's rseq area up to date, and the section would read its own. */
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
