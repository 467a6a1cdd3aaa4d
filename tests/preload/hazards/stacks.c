// SPDX-License-Identifier: MIT
/*
 * A section is stopped by a signal, so it is delegated only from a stack with space for the
 * frame.
 */
#include "support.h"

#include <ucontext.h>

#define FIBER_BYTES 2048
#define BELOW_BYTES 32768
#define PAINT 0xa5

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const struct scene plain = { .lock = &mutex };
static volatile long lines[64][8];
static atomic_bool stop;

static void make_calls_under_the_lock(void)
{
	for (long round = 0; !stop; round++) {
		pthread_mutex_lock(&mutex);
		for (size_t i = 0; i < LENGTH(lines); i++)
			lines[i][0]++;
		if (round % 1000 == 0)
			getppid();
		pthread_mutex_unlock(&mutex);
	}
}

static void check_paint(const unsigned char *below)
{
	for (int i = 0; i < BELOW_BYTES; i++)
		EQUAL(below[i], PAINT);
}

/* The fiber's stack lies inside its thread's, where nothing shows how small it is. */
static void run_as_fiber(void *cpu)
{
	unsigned char memory[BELOW_BYTES + FIBER_BYTES];
	ucontext_t back, fiber;

	pin_to_nth_cpu((long)cpu);
	memset(memory, PAINT, sizeof(memory));
	OK(getcontext(&fiber));
	fiber.uc_stack = (stack_t){ .ss_sp = memory + BELOW_BYTES, .ss_size = FIBER_BYTES };
	fiber.uc_link = &back;
	makecontext(&fiber, make_calls_under_the_lock, 0);
	OK(swapcontext(&back, &fiber));
	check_paint(memory);
}

/* No function of glibc's takes part in this switch. */
static void run_on_allocated_stack(void *cpu)
{
	unsigned char *memory = malloc(BELOW_BYTES + FIBER_BYTES);
	void (*body)(void) = make_calls_under_the_lock;

	pin_to_nth_cpu((long)cpu);
	memset(memory, PAINT, BELOW_BYTES + FIBER_BYTES);
	__asm__ volatile("mov %1, %%rbx; xchg %%rbx, %%rsp; call *%0; mov %%rbx, %%rsp"
			 : "+a"(body)
			 : "r"(memory + BELOW_BYTES + FIBER_BYTES)
			 : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory");
	check_paint(memory);
}

static void contend_on(void (*body)(void *))
{
	pthread_t threads[4];

	/* The dynamic linker needs more stack than a fiber has, the first time that each is called. */
	OK(pthread_mutex_lock(&mutex));
	getppid();
	OK(pthread_mutex_unlock(&mutex));

	for (size_t i = 0; i < LENGTH(threads); i++)
		threads[i] = spawn(body, (void *)i);
	sleep_for(100 * MS);
	SLEEP_UNTIL(!policy_delegates() || fallback_reason());
	stop = true;
	for (size_t i = 0; i < LENGTH(threads); i++)
		join(threads[i]);
	check_fallen_back(&mutex, "stacks of its own");
}

CASE(fibers)
{
	contend_on(run_as_fiber);
}

CASE(stack_switched_by_hand)
{
	contend_on(run_on_allocated_stack);
}

CASE(small_thread_stacks)
{
	pthread_attr_t small;

	play(&plain);
	OK(pthread_attr_init(&small));
	OK(pthread_attr_setstacksize(&small, 128 * 1024));
	OK(pthread_setattr_default_np(&small));
	UNTIL(!policy_delegates() || fallback_reason()) CHECK(!delegates_once(&plain));
	check_fallen_back(&mutex, "128 KiB of stack");
}
