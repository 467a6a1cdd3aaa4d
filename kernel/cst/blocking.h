/* SPDX-License-Identifier: GPL-2.0-only */
/* CST's operations, for the table in policies.c. */
#ifndef LOCKTUNE_BLOCKING_H
#define LOCKTUNE_BLOCKING_H

#include "core/hooks.h"

void *cst_alloc_queues(void);
void cst_free_queues(void *queues);
void cst_check_waits(const void *queues);
void cst_divert(struct lt_named_lock *named, enum lt_kind kind, const struct lt_range *section,
		struct ftrace_regs *fregs);

#endif /* LOCKTUNE_BLOCKING_H */
