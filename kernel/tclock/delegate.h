/* SPDX-License-Identifier: GPL-2.0-only */
/* TCLocks' operations and ftrace callbacks, for the tables in policies.c. */
#ifndef LOCKTUNE_DELEGATE_H
#define LOCKTUNE_DELEGATE_H

#include "core/hooks.h"

/* delegate.c */
void tclock_divert(struct lt_named_lock *named, enum lt_kind kind, const struct lt_range *section,
		   struct ftrace_regs *fregs);

/* queues.c */
void *tclock_alloc_queues(void);
void tclock_free_queues(void *queues);
void tclock_check_waits(const void *queues);

/* unlock.c */
void tclock_unlock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);
void tclock_downgrade_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs);
void tclock_other_lock_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			    struct ftrace_regs *fregs);

#endif /* LOCKTUNE_DELEGATE_H */
