/* SPDX-License-Identifier: GPL-2.0-only */
/* Gives other kernels the names that 6.12 has. It tests for each name, not for a version. */
#ifndef LOCKTUNE_COMPAT_H
#define LOCKTUNE_COMPAT_H

#ifdef __ASSEMBLY__

#include <linux/linkage.h>
#include <linux/objtool.h>

#include <asm/unwind_hints.h>

/* Before call depth tracking, a function needs no padding. */
#ifndef SYM_F_ALIGN
#define SYM_F_ALIGN SYM_A_ALIGN
#endif

#ifndef UNWIND_HINT_TYPE_END_OF_STACK
#define UNWIND_HINT_END_OF_STACK UNWIND_HINT_EMPTY
#endif

/* Before indirect branch tracking, there is nothing to say about it. */
#ifndef HAVE_NOENDBR
#define ANNOTATE_NOENDBR
#endif

#else /* __ASSEMBLY__ */

#include <linux/ftrace.h>
#include <linux/sched.h>
#include <linux/timer.h>

#ifndef PF_USER_WORKER
#define PF_USER_WORKER 0
#endif

#ifndef task_is_running
#define task_is_running(task) (READ_ONCE((task)->state) == TASK_RUNNING)
#endif

#ifndef HAVE_TIMER_DELETE
#define timer_delete_sync del_timer_sync
#endif

#ifndef HAVE_FREE_FILTER
/* An empty filter takes no memory. */
#define ftrace_free_filter(ops) ftrace_set_filter(ops, NULL, 0, 1)
#endif

#ifndef HAVE_CONTEXT_LEVEL
#define interrupt_context_level() (in_nmi() ? 3 : in_irq() ? 2 : !!in_serving_softirq())
#endif

#ifdef CONFIG_HAVE_DYNAMIC_FTRACE_WITH_ARGS
#define LT_FTRACE_FLAGS 0
#else
/* A callback then gets the registers only if it asks for all of them. */
#define LT_FTRACE_FLAGS (FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_RECURSION_SAFE)
#define ftrace_regs pt_regs
#endif

/**
 * lt_saved_regs() - Get the registers that ftrace saved.
 * @fregs: What ftrace passed to the callback.
 *
 * The registers are at the start of @fregs in every kernel, but the member has had several names.
 *
 * Return: The saved registers.
 */
static inline struct pt_regs *lt_saved_regs(struct ftrace_regs *fregs)
{
	return (struct pt_regs *)fregs;
}

#ifndef ftrace_regs_set_instruction_pointer
#define ftrace_regs_set_instruction_pointer(fregs, to) instruction_pointer_set(lt_saved_regs(fregs), to)
#define ftrace_regs_get_instruction_pointer(fregs) instruction_pointer(lt_saved_regs(fregs))
#define ftrace_regs_get_stack_pointer(fregs) kernel_stack_pointer(lt_saved_regs(fregs))
#define ftrace_regs_get_argument(fregs, n) regs_get_kernel_argument(lt_saved_regs(fregs), n)
#endif

#endif /* __ASSEMBLY__ */
#endif /* LOCKTUNE_COMPAT_H */
