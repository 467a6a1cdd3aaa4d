/* SPDX-License-Identifier: GPL-2.0-only */
/* Returns a lock to stock when a wait for it outlasts its bound, or the plan its lease. */
#ifndef LOCKTUNE_WATCHDOG_H
#define LOCKTUNE_WATCHDOG_H

#include <linux/jiffies.h>

#include "module.h"

/* Never 0, which stands for no wait. */
static inline unsigned long lt_deadline(const struct lt_named_lock *named)
{
	/* The first jiffy may be nearly over. */
	return (jiffies + named->max_wait_jiffies + 1) | 1;
}

/* New waiters take the stock path from now on, so the queues drain. The first cause is kept. */
static inline void lt_stop(struct lt_named_lock *named, enum lt_stop cause)
{
	if (!READ_ONCE(named->stopped))
		WRITE_ONCE(named->stopped, cause);
}

static inline void lt_check_deadline(struct lt_named_lock *named, unsigned long deadline)
{
	if (unlikely(time_after(jiffies, deadline)))
		lt_stop(named, LT_STOP_OVERDUE);
}

/* Shows a wait to the timer, since a waiter that is starved never gets to check for itself. */
static inline void lt_watch_begin(struct lt_watch *watch, struct lt_named_lock *named,
				  unsigned long deadline)
{
	/* Both pair with lt_watch_check(). */
	smp_store_release(&watch->named, named);
	/* As above. */
	smp_store_release(&watch->deadline, deadline);
}

static inline void lt_watch_end(struct lt_watch *watch)
{
	WRITE_ONCE(watch->deadline, 0);
}

void lt_watch_check(const struct lt_watch *watch);
void lt_watchdog_init(struct lt_config *config);
void lt_watchdog_start(struct lt_config *config);
void lt_watchdog_stop(struct lt_config *config);
int lt_set_lease(const char *seconds);

#endif /* LOCKTUNE_WATCHDOG_H */
