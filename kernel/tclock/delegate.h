/* SPDX-License-Identifier: GPL-2.0-only */
/* What the rest of the module sees of TCLocks. */
#ifndef LOCKTUNE_DELEGATE_H
#define LOCKTUNE_DELEGATE_H

#include <linux/ftrace.h>

#include "core/module.h"

int tclock_make_queues(struct lt_config *config);
void tclock_check_waits(const struct lt_config *config);
void tclock_free_queues(struct lt_config *config);

/* Runs in place of any of the three stock slow paths. */
long tclock_lock(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
		 unsigned long fifth, const struct lt_range *section);

struct task_struct *tclock_stack_owner(unsigned long sp);

void tclock_unlock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);
void tclock_downgrade_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs);
void tclock_other_lock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			    struct ftrace_regs *fregs);

#endif /* LOCKTUNE_DELEGATE_H */
