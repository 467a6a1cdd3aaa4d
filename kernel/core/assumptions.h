/* SPDX-License-Identifier: GPL-2.0-only */
/* The self-test of what the module assumes of the stock locks. */
#ifndef LOCKTUNE_ASSUMPTIONS_H
#define LOCKTUNE_ASSUMPTIONS_H

#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "hooks.h"
#include "stock.h"

/* The lock that is being tested. A slow path's hook must give its waits to lt_observe_specimen(). */
extern union lt_specimen {
	raw_spinlock_t spinlock;
	struct mutex mutex;
	struct rw_semaphore rwsem;
} lt_specimen;

void lt_observe_specimen(unsigned long ip, unsigned long parent_ip, struct ftrace_regs *fregs);
int lt_check_assumptions(enum lt_kind kind);
void lt_show_failed_assumption(struct seq_file *file);

#endif /* LOCKTUNE_ASSUMPTIONS_H */
