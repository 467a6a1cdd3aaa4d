/* SPDX-License-Identifier: GPL-2.0-only */
/* A hook is one ftrace callback on one or more of the kernel's lock functions. */
#ifndef LOCKTUNE_HOOKS_H
#define LOCKTUNE_HOOKS_H

#include <linux/ftrace.h>

#include "compat.h"
#include "module.h"

#ifdef CONFIG_PARAVIRT_SPINLOCKS
#define stock_spin_slowpath native_queued_spin_lock_slowpath
#else
#define stock_spin_slowpath queued_spin_lock_slowpath
#endif

enum lt_hook {
	LT_HOOK_SPIN_WAIT,
	LT_HOOK_MUTEX_WAIT,
	LT_HOOK_RWSEM_WAIT,
	LT_HOOK_SPIN_UNLOCK,
	LT_HOOK_MUTEX_UNLOCK,
	LT_HOOK_RWSEM_UNLOCK,
	LT_HOOK_DOWNGRADE,
	LT_HOOK_OTHER_LOCKS,	/* the remaining lock and unlock functions */
	LT_HOOKS
};

/**
 * lt_saved_regs() - Get the registers that ftrace saved.
 * @fregs: What ftrace passed to the callback.
 *
 * The registers are at the start of @fregs in every supported kernel, but the member's name
 * changed within the 6.12 series.
 *
 * Return: The saved registers.
 */
static inline struct pt_regs *lt_saved_regs(struct ftrace_regs *fregs)
{
	return (struct pt_regs *)fregs;
}

/**
 * lt_redirect() - Make a hooked call go to another function, with the same first five
 * arguments.
 * @fregs: What ftrace passed to the callback.
 * @function: The function to run in place of the hooked one.
 * @sixth: Its sixth argument.
 */
static inline void lt_redirect(struct ftrace_regs *fregs, void *function, const void *sixth)
{
	lt_saved_regs(fregs)->r9 = (unsigned long)sixth;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)function);
}

void lt_hooks_init(void);
int lt_hooks_install(unsigned long hooks);
void lt_hooks_keep_only(unsigned long hooks);
void lt_hooks_free(void);
void lt_hooks_show(struct seq_file *file);

#endif /* LOCKTUNE_HOOKS_H */
