/* SPDX-License-Identifier: GPL-2.0-only */
/* RON's operations, for the table in policies.c. */
#ifndef LOCKTUNE_RON_QUEUE_H
#define LOCKTUNE_RON_QUEUE_H

#include "core/hooks.h"
#include "table.h"

void *ron_alloc_queues(void);
void ron_free_queues(void *queues);
void ron_check_waits(const void *queues);
void ron_intercept(struct lt_config *config, struct lt_named_lock *named, unsigned long parent_ip,
		   struct ftrace_regs *fregs);

#endif /* LOCKTUNE_RON_QUEUE_H */
