/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LOCKTUNE_BLOCKING_H
#define LOCKTUNE_BLOCKING_H

#include "core/module.h"

int cst_make_queues(struct lt_config *config);
void cst_check_waits(const struct lt_config *config);
void cst_free_queues(struct lt_config *config);

/* These run in place of the stock slow paths. */
long cst_lock_mutex(void *lock, unsigned long state, unsigned long third, unsigned long fourth,
		    unsigned long fifth, struct lt_named_lock *named);
long cst_lock_rwsem(void *lock, unsigned long state, unsigned long third, unsigned long fourth,
		    unsigned long fifth, struct lt_named_lock *named);

#endif /* LOCKTUNE_BLOCKING_H */
