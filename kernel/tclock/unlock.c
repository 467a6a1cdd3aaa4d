// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hooks that end a delegated section. Some see every unlock of their kind on the
 * machine. So each first checks, without touching shared memory, whether the thread is on
 * its own stack, and returns at once if it is.
 */
#include <linux/sched/task_stack.h>

#include "combiners.h"

static __always_inline unsigned long top_of_own_stack(void)
{
#ifdef HAVE_PCPU_HOT
	/* Unlike current->stack, this shares a line with the preempt count. */
	return current_top_of_stack();
#else
	return (unsigned long)task_stack_page(current) + THREAD_SIZE;
#endif
}

static __always_inline struct task *delegated_caller(struct ftrace_regs *fregs)
{
	unsigned long sp = ftrace_regs_get_stack_pointer(fregs);

	if (likely(top_of_own_stack() - sp <= THREAD_SIZE))
		return NULL;
	return find_delegated_task(sp);
}

static void *lock_argument(struct ftrace_regs *fregs)
{
	return (void *)ftrace_regs_get_argument(fregs, 0);
}

/*
 * Runs in place of an unlock function, with the task where lt_redirect() leaves it. It returns on
 * the waiter, and so must not use `current` after its calls.
 */
static void unlock_delegated(void *lock, long second, long third, long fourth, long fifth,
			     struct task *task)
{
	struct tclock_delegation *innermost = task->core.delegation;

	if (!IS_ENABLED(CONFIG_LOCKDEP) && innermost->lock == lock &&
	    batch_of(innermost->batch)->kind == LT_SPINLOCK &&
	    !((preempt_count() - 1) | rcu_preempt_depth() | irqs_disabled()))
		tclock_end_plain_section(task);
	else
		tclock_end_section(task, lock);
}

static void send_home_first(struct ftrace_regs *fregs)
{
	lt_redirect(fregs, tclock_go_home_and_resume,
		    (void *)ftrace_regs_get_instruction_pointer(fregs));
}

/*
 * A sleeping lock records the thread that took it, and a spinlock cannot be handed to a
 * thread that is asleep. So an out_of_order section is sent home before it takes or
 * releases another lock. Locks that its callees take nest properly, and need no such care.
 */
static void check_other_lock(const struct task *task, unsigned long caller,
			    struct ftrace_regs *fregs)
{
	const struct lt_range *section = waiter_of(task->core.delegation)->section;

	if (section->out_of_order && lt_range_holds(section, caller))
		send_home_first(fregs);
}

/**
 * tclock_unlock_hook() - The ftrace callback on the unlock functions.
 * @ip: The address of the hooked function.
 * @parent_ip: Its return address.
 * @ops: The hook's ftrace_ops.
 * @fregs: The registers of the hooked call.
 *
 * If a delegated task is releasing the lock that it was delegated for, its section ends
 * instead.
 */
void tclock_unlock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	struct task *task = delegated_caller(fregs);

	if (likely(!task))
		return;
	if (tclock_delegation_for(&task->core, lock_argument(fregs)))
		lt_redirect(fregs, unlock_delegated, task);
	else
		check_other_lock(task, parent_ip, fregs);
}

/**
 * tclock_downgrade_hook() - The ftrace callback on downgrade_write().
 * @ip: The address of the hooked function.
 * @parent_ip: Its return address.
 * @ops: The hook's ftrace_ops.
 * @fregs: The registers of the hooked call.
 *
 * The read lock that remains must belong to the waiter, so the section is sent home and the
 * batch ends.
 */
void tclock_downgrade_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs)
{
	struct task *task = delegated_caller(fregs);

	if (likely(!task))
		return;
	if (tclock_delegation_for(&task->core, lock_argument(fregs)))
		send_home_first(fregs);
	else
		check_other_lock(task, parent_ip, fregs);
}

/**
 * tclock_other_lock_hook() - The ftrace callback on all the other lock and unlock
 * functions.
 * @ip: The address of the hooked function.
 * @parent_ip: Its return address.
 * @ops: The hook's ftrace_ops.
 * @fregs: The registers of the hooked call.
 *
 * It sends an out_of_order section home.
 */
void tclock_other_lock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			    struct ftrace_regs *fregs)
{
	struct task *task = delegated_caller(fregs);

	/* mutex_unlock() of a delegated lock goes on to its slow path, and is caught there. */
	if (unlikely(task) && !tclock_delegation_for(&task->core, lock_argument(fregs)))
		check_other_lock(task, parent_ip, fregs);
}
