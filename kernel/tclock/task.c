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

#define COMBINER_BITS 9

/*
 * The task that each combiner is running. A task_struct has no spare field for this, so a
 * thread takes an entry of this hash table while it combines.
 */
static struct combiner {
	struct task_struct *thread;
	struct task *running;
} ____cacheline_aligned combiners[1 << COMBINER_BITS];

/* State that the kernel keeps in the thread, though it belongs to the frames on the stack. */
struct stack_state {
	unsigned long canary;
	struct llist_node *return_probes;
};

/**
 * tclock_thread() - Read `current` afresh, in a function that spans a change of thread.
 *
 * Return: The thread that is running now.
 */
noinline struct task_struct *tclock_thread(void)
{
	return current;
}

static struct combiner *combiner_entry(void)
{
	return &combiners[hash_ptr(current, COMBINER_BITS)];
}

/**
 * tclock_delegated_task() - Find the delegated task that the current thread is running.
 * @sp: The caller's stack pointer.
 *
 * Return: The task, or NULL if the thread is running its own task or @sp is on another
 * stack.
 */
noinline struct task *tclock_delegated_task(unsigned long sp)
{
	struct combiner *combiner = combiner_entry();
	struct task *task;

	if (!in_task() || READ_ONCE(combiner->thread) != current)
		return NULL;
	/* The tail of an interrupt is in_task() too, but on a stack of its own. */
	task = READ_ONCE(combiner->running);
	return task && task->core.delegation && lt_is_on_stack_of(task->home, sp) ? task : NULL;
}

/**
 * tclock_stack_owner() - Find the thread that a running delegated task's stack belongs to.
 * @sp: The caller's stack pointer.
 *
 * Return: That thread, or NULL if @sp is not on the stack of such a task.
 */
struct task_struct *tclock_stack_owner(unsigned long sp)
{
	struct task *task = tclock_delegated_task(sp);

	return task ? task->home : NULL;
}

/**
 * tclock_begin_combining() - Register the current thread as a combiner.
 *
 * Return: False if another combiner has the thread's entry, in which case it must not
 * combine.
 */
noinline bool tclock_begin_combining(void)
{
	if (cmpxchg(&combiner_entry()->thread, NULL, current))
		return false;
	/* A delegated task's functions are entered on one thread and left on another. */
	pause_graph_tracing();
	return true;
}

/**
 * tclock_end_combining() - End what a successful tclock_begin_combining() began.
 */
noinline void tclock_end_combining(void)
{
	struct combiner *combiner = combiner_entry();

	unpause_graph_tracing();
	WRITE_ONCE(combiner->running, NULL);
	/* Pairs with the cmpxchg() in tclock_begin_combining(). */
	smp_store_release(&combiner->thread, NULL);
}

static noinline void save_stack_state(struct stack_state *state)
{
#ifdef CONFIG_STACKPROTECTOR
	state->canary = current->stack_canary;
#endif
#ifdef CONFIG_RETHOOK
	state->return_probes = current->rethooks.first;
	WRITE_ONCE(current->rethooks.first, NULL);
#endif
}

static noinline __no_stack_protector void restore_stack_state(const struct stack_state *state,
							      struct lt_context *context)
{
	struct combiner *combiner = combiner_entry();

#ifdef CONFIG_STACKPROTECTOR
	/* Functions check the per-CPU canary, which each context switch loads from the thread. */
	this_cpu_write(fixed_percpu_data.stack_canary, state->canary);
	current->stack_canary = state->canary;
#endif
#ifdef CONFIG_RETHOOK
	WRITE_ONCE(current->rethooks.first, state->return_probes);
#endif
	if (READ_ONCE(combiner->thread) == current)
		WRITE_ONCE(combiner->running, container_of(context, struct task, core.context));
}

/**
 * lt_switch() - Switch the current thread to another task.
 * @from: Receives the running task.
 * @to: The task to resume.
 *
 * This returns when some thread, which may be another, resumes @from.
 */
void lt_switch(struct lt_context *from, struct lt_context *to)
{
	struct stack_state state;

	save_stack_state(&state);
	tclock_switch_stacks(from, to);
	restore_stack_state(&state, from);
}

/**
 * lt_suspend() - Leave the running task for a combiner to take, and wait on another stack.
 * @context: Receives the running task.
 * @stack_top: The top of the stack to wait on.
 * @wait: The function that waits. When it returns, this thread resumes whatever @context
 *   then holds.
 * @argument: Its argument.
 *
 * This returns on whichever thread resumes the task first.
 */
void lt_suspend(struct lt_context *context, void *stack_top, void (*wait)(void *), void *argument)
{
	struct stack_state state;

	save_stack_state(&state);
	tclock_call_on_stack(context, stack_top, wait, argument);
	restore_stack_state(&state, context);
}
