/* SPDX-License-Identifier: GPL-2.0-only */
/* A hook is one ftrace callback on one or more of the kernel's lock functions. */
#ifndef LOCKTUNE_HOOKS_H
#define LOCKTUNE_HOOKS_H

#include <linux/ftrace.h>

#include "compat.h"
#include "module.h"

/* The hook on a slow path has the number of its kind of lock. */
enum lt_hook {
	LT_HOOK_SPIN_WAIT = LT_SPINLOCK,
	LT_HOOK_MUTEX_WAIT = LT_MUTEX,
	LT_HOOK_RWSEM_WAIT = LT_RWSEM,
	LT_HOOK_SPIN_UNLOCK,
	LT_HOOK_MUTEX_UNLOCK,
	LT_HOOK_RWSEM_UNLOCK,
	LT_HOOK_DOWNGRADE,
	LT_HOOK_OTHER_LOCKS,	/* the remaining lock and unlock functions */
	LT_HOOKS
};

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

/**
 * lt_resume() - Run a hooked function from just after its ftrace site, so past the hook.
 * @lock: The function's first argument.
 * @second: Its second argument.
 * @third: Its third argument.
 * @fourth: Its fourth argument.
 * @fifth: Its fifth argument.
 * @body: The address that follows the function's ftrace site.
 *
 * Return: What the function returns.
 */
long lt_resume(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
	       unsigned long fifth, unsigned long body);

void lt_hooks_init(void);
int lt_hooks_install(unsigned long hooks);
void lt_hooks_keep_only(unsigned long hooks);
void lt_hooks_free(void);
void lt_hooks_show(struct seq_file *file);

#endif /* LOCKTUNE_HOOKS_H */
