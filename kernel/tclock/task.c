// SPDX-License-Identifier: GPL-2.0-only
/*
 * Moves a task between threads, and finds the task that a thread is running.
 *
 * The compiler takes `current` for a constant, so a function that spans a
 * switch must not use it, nor inline one that does.
 */
#include "combiners.h"

struct combiner tclock_combiners[1 << COMBINER_BITS];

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

/**
 * tclock_running_task() - Call find_delegated_task(), in a function that spans a change of
 * thread.
 *
 * Return: The delegated task that is running, or NULL.
 */
noinline struct task *tclock_running_task(void)
{
	return find_delegated_task(current_stack_pointer);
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

#ifdef HAVE_CANARY_VARIABLE
/* Modules get the variable only under the name by which the compiler reads it. */
DECLARE_PER_CPU(unsigned long, cpu_canary) asm("__ref_stack_chk_guard");
#define write_cpu_canary(value) this_cpu_write(cpu_canary, value)
#else
#define write_cpu_canary(value) this_cpu_write(fixed_percpu_data.stack_canary, value)
#endif

static noinline __no_stack_protector void restore_stack_state(const struct stack_state *state,
							      struct lt_context *context)
{
	struct combiner *combiner = combiner_entry();

#ifdef CONFIG_STACKPROTECTOR
	/* Functions check the per-CPU canary, which each context switch loads from the thread. */
	write_cpu_canary(state->canary);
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
