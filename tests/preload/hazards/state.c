// SPDX-License-Identifier: MIT
/* A delegated section has its own thread's state, and leaves its host's alone. */
#include "support.h"

#include <fenv.h>
#include <xmmintrin.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread volatile int local;
static pthread_key_t key;

/* fegetround() reads only the x87 control word, so SSE's is checked beside it. */
__attribute__((noipa)) static void check_state(int value, int rounding)
{
	EQUAL(local, value);
	EQUAL(errno, value);
	EQUAL(pthread_getspecific(key), value);
	EQUAL(fegetround(), rounding);
	EQUAL(_MM_GET_ROUNDING_MODE(), rounding << 3);
}

__attribute__((noipa)) static void set_state(int value, int rounding)
{
	OK(pthread_setspecific(key, (void *)(long)value));
	OK(fesetround(rounding));
	local = errno = value;
}

static void set_waiter_state(void)
{
	set_state(1, FE_UPWARD);
}

static void set_holder_state(void)
{
	set_state(2, FE_DOWNWARD);
}

static void check_holder_state(void)
{
	check_state(2, FE_DOWNWARD);
}

static bool check_and_change_state(void)
{
	bool stayed;

	CHECK(pthread_equal(pthread_self(), waiter));
	check_state(1, FE_UPWARD);
	set_state(3, FE_TOWARDZERO);
	stayed = away() == policy_delegates();
	OK(pthread_mutex_unlock(&mutex));
	CHECK(!away());
	check_state(3, FE_TOWARDZERO);
	return stayed;
}

CASE(thread_state)
{
	OK(pthread_key_create(&key, NULL));
	play(&(struct scene){ .lock = &mutex, .prepare = set_waiter_state, .queued = set_holder_state,
			      .section = check_and_change_state, .released = check_holder_state });
	EQUAL(total(COUNT_COMBINED) && total(COUNT_BATCHES), policy_delegates());
}

/* Far more than an ephemeral stack would hold. Page faults are not system calls. */
static bool use_much_stack(void)
{
	volatile char frame[256 * 1024];
	bool stayed;

	CHECK(on_own_stack(__builtin_frame_address(0)));
	for (size_t i = 0; i < sizeof(frame); i += 64)
		frame[i] = i / 64;
	stayed = away() == policy_delegates();
	OK(pthread_mutex_unlock(&mutex));
	for (size_t i = 0; i < sizeof(frame); i += 64)
		EQUAL(frame[i], (char)(i / 64));
	return stayed;
}

CASE(deep_stack)
{
	play(&(struct scene){ .lock = &mutex, .section = use_much_stack });
}
