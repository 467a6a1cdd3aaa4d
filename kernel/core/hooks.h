/* SPDX-License-Identifier: GPL-2.0-only */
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
	LT_HOOK_OTHER_LOCKS,
	LT_HOOKS
};

/* Within 6.12 the way to name these changed, though not their place. */
static inline struct pt_regs *lt_saved_regs(struct ftrace_regs *fregs)
{
	return (struct pt_regs *)fregs;
}

/* Calls @function in place of the hooked one, with the same arguments and @sixth. */
static inline void lt_redirect(struct ftrace_regs *fregs, void *function, const void *sixth)
{
	lt_saved_regs(fregs)->r9 = (unsigned long)sixth;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)function);
}

unsigned long lt_hooks_needed(const struct lt_config *config);
int lt_hooks_install(unsigned long hooks);
void lt_hooks_keep_only(unsigned long hooks);
void lt_hooks_free(void);
void lt_hooks_show(struct seq_file *file);

#endif /* LOCKTUNE_HOOKS_H */
