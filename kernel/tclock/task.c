// SPDX-License-Identifier: GPL-2.0-only
/*
 * Moves a task between threads, and finds the task that a thread is running.
 *
 * The compiler takes `current` for a constant, so a function that spans a
 * switch must not use it, nor inline one that does.
 */
#include <linux/hash.h>
#include <linux/sched/task_stack.h>

#include "internal.h"

#define HOST_BITS 9

/* A task_struct has no field to spare, so a thread borrows an entry while it hosts. */
static struct host {
	struct task_struct *thread;
	struct task *running;
} ____cacheline_aligned hosts[1 << HOST_BITS];

/* What the kernel keeps with the thread, though it belongs to the frames on the stack. */
struct baggage {
	unsigned long canary;
	struct llist_node *return_probes;
};

noinline struct task_struct *tclock_thread(void)
{
	return current;
}

static struct host *host_entry(void)
{
	return &hosts[hash_ptr(current, HOST_BITS)];
}

static bool is_on_stack_of(const struct task_struct *thread, unsigned long sp)
{
	return sp - (unsigned long)task_stack_page(thread) < THREAD_SIZE;
}

/* The task that @sp belongs to, if this thread is running it for another. */
noinline struct task *tclock_guest(unsigned long sp)
{
	struct host *host = host_entry();
	struct task *task;

	if (!in_task() || READ_ONCE(host->thread) != current)
		return NULL;
	/* The tail of an interrupt is in_task() too, but on a stack of its own. */
	task = READ_ONCE(host->running);
	return task && task->core.delegation && is_on_stack_of(task->home, sp) ? task : NULL;
}

/* NULL if @sp is on no task's stack. */
struct task_struct *tclock_stack_owner(unsigned long sp)
{
	struct task *guest;

	if (is_on_stack_of(current, sp))
		return current;
	guest = tclock_guest(sp);
	return guest ? guest->home : NULL;
}

/* Fails if another host has the entry. */
noinline bool tclock_begin_hosting(void)
{
	if (cmpxchg(&host_entry()->thread, NULL, current))
		return false;
	/* A guest's functions are entered on one thread and left on another. */
	pause_graph_tracing();
	return true;
}

noinline void tclock_end_hosting(void)
{
	struct host *host = host_entry();

	unpause_graph_tracing();
	WRITE_ONCE(host->running, NULL);
	/* Pairs with the compare-and-swap of the entry's next host. */
	smp_store_release(&host->thread, NULL);
}

static noinline void pack(struct baggage *baggage)
{
#ifdef CONFIG_STACKPROTECTOR
	baggage->canary = current->stack_canary;
#endif
#ifdef CONFIG_RETHOOK
	baggage->return_probes = current->rethooks.first;
	WRITE_ONCE(current->rethooks.first, NULL);
#endif
}

static noinline __no_stack_protector void unpack(const struct baggage *baggage,
						 struct lt_context *context)
{
	struct host *host = host_entry();

#ifdef CONFIG_STACKPROTECTOR
	/* The first is checked; the second replaces it whenever the thread is scheduled. */
	this_cpu_write(fixed_percpu_data.stack_canary, baggage->canary);
	current->stack_canary = baggage->canary;
#endif
#ifdef CONFIG_RETHOOK
	WRITE_ONCE(current->rethooks.first, baggage->return_probes);
#endif
	if (READ_ONCE(host->thread) == current)
		WRITE_ONCE(host->running, container_of(context, struct task, core.context));
}

void lt_switch(struct lt_context *from, struct lt_context *to)
{
	struct baggage baggage;

	pack(&baggage);
	tclock_switch_stacks(from, to);
	unpack(&baggage, from);
}

void lt_suspend(struct lt_context *context, void *stack_top, void (*wait)(void *), void *argument)
{
	struct baggage baggage;

	pack(&baggage);
	tclock_call_on_stack(context, stack_top, wait, argument);
	unpack(&baggage, context);
}
