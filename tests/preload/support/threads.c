// SPDX-License-Identifier: MIT
/*
 * Threads that can tell which kernel thread runs them. Delegation moves all the state that a program
 * can use, and gettid() would send the section home first. So the marker is in the DS and ES
 * selectors, which 64-bit code ignores, the kernel keeps for each thread, and signals leave alone.
 */
#include "support.h"

/* Four of the kernel's descriptors can be loaded from user mode, each with four privilege levels. */
static const unsigned short descriptors[] = { 0x20, 0x28, 0x30, 0x78 };
#define SELECTORS (4 * LENGTH(descriptors))

static __thread const void *marker;
static __thread char *stack;
static __thread size_t stack_size;
static cpu_set_t allowed;

struct start {
	void (*body)(void *);
	void *argument;
};

__attribute__((constructor)) static void note_allowed_cpus(void)
{
	OK(sched_getaffinity(0, sizeof(allowed), &allowed));
}

static unsigned int selector(unsigned int number)
{
	return descriptors[number / 4] + number % 4;
}

void mark_thread(void)
{
	static atomic_uint threads;
	/*
	 * The numbers are reused, except for that of the first thread, which outlives the
	 * others.
	 */
	unsigned int count = threads++, number = count ? 1 + (count - 1) % (SELECTORS * SELECTORS - 1) : 0;
	pthread_attr_t attributes;

	__asm__ volatile("mov %0, %%ds; mov %1, %%es"
			 : : "r"(selector(number / SELECTORS)), "r"(selector(number % SELECTORS)));
	marker = runner();
	OK(pthread_getattr_np(pthread_self(), &attributes));
	OK(pthread_attr_getstack(&attributes, (void **)&stack, &stack_size));
	OK(pthread_attr_destroy(&attributes));
}

const void *runner(void)
{
	uintptr_t high, low;

	__asm__ volatile("mov %%ds, %0; mov %%es, %1" : "=r"(high), "=r"(low) : : "memory");
	return (const void *)(high << 16 | low);
}

bool away(void)
{
	return runner() != marker;
}

bool on_own_stack(const void *address)
{
	return (uintptr_t)address - (uintptr_t)stack < stack_size;
}

static void *begin(void *allocation)
{
	struct start start = *(struct start *)allocation;

	mark_thread();
	free(allocation);
	start.body(start.argument);
	return NULL;
}

pthread_t spawn(void (*body)(void *), void *argument)
{
	struct start *start = malloc(sizeof(*start));
	pthread_t thread;

	CHECK(start);
	*start = (struct start){ body, argument };
	OK(pthread_create(&thread, NULL, begin, start));
	return thread;
}

void *join(pthread_t thread)
{
	void *result;

	OK(pthread_join(thread, &result));
	return result;
}

void run_threads(int count, void (*body)(void *), void *argument)
{
	pthread_t threads[count];

	for (int i = 0; i < count; i++)
		threads[i] = spawn(body, argument);
	for (int i = 0; i < count; i++)
		join(threads[i]);
}

void pin_to_nth_cpu(unsigned n)
{
	cpu_set_t chosen;

	n %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; !CPU_COUNT(&chosen); cpu++) {
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &chosen);
	}
	OK(sched_setaffinity(0, sizeof(chosen), &chosen));
}
