// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hooks that end a delegated section. Some see every unlock of their kind
 * on the machine, so the first thing that each does is to let a thread on its
 * own stack go, without touching shared memory.
 */
#include <linux/sched/task_stack.h>

#include "core/hooks.h"
#include "internal.h"

static __always_inline unsigned long top_of_own_stack(void)
{
#ifdef HAVE_PCPU_HOT
	/* Unlike current->stack, this shares a line with the preempt count. */
	return current_top_of_stack();
#else
	return (unsigned long)task_stack_page(current) + THREAD_SIZE;
#endif
}

static __always_inline struct task *calling_guest(struct ftrace_regs *fregs)
{
	unsigned long sp = ftrace_regs_get_stack_pointer(fregs);

	if (likely(top_of_own_stack() - sp <= THREAD_SIZE))
		return NULL;
	return tclock_guest(sp);
}

static void *lock_argument(struct ftrace_regs *fregs)
{
	return (void *)ftrace_regs_get_argument(fregs, 0);
}

static void send_home_first(struct ftrace_regs *fregs)
{
	lt_redirect(fregs, tclock_go_home_and_resume,
		    (void *)ftrace_regs_get_instruction_pointer(fregs));
}

/*
 * A sleeping lock names the thread that took it, and a spinlock cannot be left
 * with a thread that is asleep. So a section that overlaps such a lock must be
 * home when it takes or releases it. What its callees lock nests properly.
 */
static void mind_other_lock(const struct task *guest, unsigned long caller,
			    struct ftrace_regs *fregs)
{
	const struct lt_range *section = lender_of(guest->core.delegation)->section;

	if (section->out_of_order && lt_range_holds(section, caller))
		send_home_first(fregs);
}

void tclock_unlock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	struct task *guest = calling_guest(fregs);

	if (likely(!guest))
		return;
	if (tclock_delegation_for(&guest->core, lock_argument(fregs)))
		lt_redirect(fregs, tclock_unlock, NULL);
	else
		mind_other_lock(guest, parent_ip, fregs);
}

/* The read lock that is left is the lender's to keep, so the batch ends here. */
void tclock_downgrade_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs)
{
	struct task *guest = calling_guest(fregs);

	if (likely(!guest))
		return;
	if (tclock_delegation_for(&guest->core, lock_argument(fregs)))
		send_home_first(fregs);
	else
		mind_other_lock(guest, parent_ip, fregs);
}

void tclock_other_lock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			    struct ftrace_regs *fregs)
{
	struct task *guest = calling_guest(fregs);

	/* mutex_unlock() of a lent lock goes on to its slow path, and is caught there. */
	if (unlikely(guest) && !tclock_delegation_for(&guest->core, lock_argument(fregs)))
		mind_other_lock(guest, parent_ip, fregs);
}
