// SPDX-License-Identifier: GPL-2.0-only
/* Gives each CPU its variables and its one task, which can sleep and be woken. */
#include <err.h>

#include "simulator.h"

#define PER_CPU_SPARE_BYTES 32768
/* Reading the time-stamp counter and scaling it takes as long as this many instructions. */
#define CLOCK_INSTRUCTIONS 50
/* The kernel's clock has been running for a while when a module is loaded. */
#define UPTIME_NS (60000 * NSEC_PER_MSEC)

extern char __start_per_cpu[], __stop_per_cpu[];
static DEFINE_PER_CPU_SHARED_ALIGNED(char[PER_CPU_SPARE_BYTES], spare);
static size_t spare_used;

long per_cpu_offsets[MAX_CPUS] __read_mostly;
struct task_struct *tasks __read_mostly;

void *per_cpu_alloc(size_t bytes)
{
	void *start = spare + spare_used;

	spare_used += L1_CACHE_ALIGN(bytes);
	if (spare_used > sizeof(spare))
		errx(1, "there is no per-CPU memory left");
	return start;
}

void tasks_create(unsigned int identities)
{
	struct cred *creds = arena_alloc("credentials", identities * sizeof(*creds));
	unsigned int cpu;

	tasks = arena_alloc("a task", machine.cpus * sizeof(*tasks));
	for_each_possible_cpu(cpu) {
		char *variables = arena_alloc("per-CPU variables", __stop_per_cpu - __start_per_cpu);

		per_cpu_offsets[cpu] = (long)variables - (long)__start_per_cpu;
		tasks[cpu].stack = arena_alloc("a stack", STACK_BYTES);
		tasks[cpu].prio = MAX_RT_PRIO;
		tasks[cpu].cred = &creds[cpu % identities];
		tasks[cpu].cred->uid = cpu % identities;
	}
}

void *task_stack_of(unsigned int cpu)
{
	return tasks[cpu].stack;
}

long schedule_timeout(long ticks)
{
	unsigned long end = jiffies + ticks;

	catch_up();
	if (!task_is_running(current))
		cpu_sleep(end * TICK_NS - now_ns() + 1);
	return max_t(long, end - jiffies, 0);
}

void wake_up_process(struct task_struct *task)
{
	memory_fence();
	if (task_is_running(task))
		return;
	task->state = TASK_RUNNING;
	cpu_wake(task - tasks);
}

unsigned long local_clock(void)
{
	spend_ns(CLOCK_INSTRUCTIONS * costs.instruction_ns);
	return UPTIME_NS + memory_read_clock();
}
