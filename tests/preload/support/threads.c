// SPDX-License-Identifier: MIT
/*
 * Threads that can tell which kernel thread runs them. Delegation moves the stack and the FS base,
 * and gettid() would send the section home first. The GS base stays put, so it holds a marker.
 */
#include "support.h"

#include <asm/prctl.h>
#include <sys/syscall.h>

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

void mark_thread(void)
{
	pthread_attr_t attributes;

	marker = &marker;
	OK(syscall(SYS_arch_prctl, ARCH_SET_GS, &marker));
	OK(pthread_getattr_np(pthread_self(), &attributes));
	OK(pthread_attr_getstack(&attributes, (void **)&stack, &stack_size));
	OK(pthread_attr_destroy(&attributes));
}

const void *runner(void)
{
	const void *found;

	__asm__ volatile("mov %%gs:0, %0" : "=r"(found) : : "memory");
	return found;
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
