// SPDX-License-Identifier: MIT
/* A delegated section has its own thread's state, and leaves its combiner's alone. */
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

/* This uses far more than an ephemeral stack would hold. Page faults are not system calls. */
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

static void divide_by_zero(void)
{
	volatile long double zero = 0, result = 1 / zero;

	(void)result;
}

static void raise_waiter_flag(void)
{
	OK(feclearexcept(FE_ALL_EXCEPT));
	divide_by_zero();
}

static void clear_holder_flags(void)
{
	OK(feclearexcept(FE_ALL_EXCEPT));
}

static void check_holder_flags(void)
{
	OK(fetestexcept(FE_DIVBYZERO | FE_INVALID));
}

/* Arithmetic on long double sets the x87's flags, and not SSE's. */
static bool check_and_raise_flags(void)
{
	volatile long double zero = 0, result;

	EQUAL(fetestexcept(FE_DIVBYZERO | FE_INVALID), FE_DIVBYZERO);
	result = zero / zero;
	(void)result;
	OK(pthread_mutex_unlock(&mutex));
	EQUAL(fetestexcept(FE_DIVBYZERO | FE_INVALID), FE_DIVBYZERO | FE_INVALID);
	return true;
}

CASE(x87_flags)
{
	play(&(struct scene){ .lock = &mutex, .prepare = raise_waiter_flag, .queued = clear_holder_flags,
			      .section = check_and_raise_flags, .released = check_holder_flags });
}

static long gs_base(void)
{
	long base;

	__asm__ volatile("rdgsbase %0" : "=r"(base));
	return base;
}

static void set_gs_base(long base)
{
	__asm__ volatile("wrgsbase %0" : : "r"(base));
}

static void set_waiter_gs(void)
{
	set_gs_base(1);
}

static void check_holder_gs(void)
{
	EQUAL(gs_base(), 2);
}

static bool check_and_change_gs(void)
{
	EQUAL(gs_base(), 1);
	set_gs_base(3);
	OK(pthread_mutex_unlock(&mutex));
	EQUAL(gs_base(), 3);
	return true;
}

CASE(gs_register)
{
	set_gs_base(2);
	play(&(struct scene){
		.lock = &mutex, .prepare = set_waiter_gs, .section = check_and_change_gs, .released = check_holder_gs });
}

static int waiter_cpu;

static void note_cpu(void)
{
	waiter_cpu = sched_getcpu();
}

/* The waiter and the holder are pinned to different CPUs. */
static bool ask_for_cpu(void)
{
	unsigned int cpu;

	EQUAL(sched_getcpu(), waiter_cpu);
	OK(getcpu(&cpu, NULL));
	EQUAL(cpu, waiter_cpu);
	return !pthread_mutex_unlock(&mutex);
}

CASE(cpu_number)
{
	play(&(struct scene){ .lock = &mutex, .prepare = note_cpu, .section = ask_for_cpu });
}
