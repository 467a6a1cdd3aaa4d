/* SPDX-License-Identifier: GPL-2.0-only */
/* The watchdog returns a lock to stock when a wait is overdue, or the plan's lease runs out. */
#ifndef LOCKTUNE_WATCHDOG_H
#define LOCKTUNE_WATCHDOG_H

#include <linux/jiffies.h>

#include "module.h"

/**
 * lt_deadline() - Compute the deadline of a wait that begins now.
 * @named: The plan's entry for the lock.
 *
 * Return: The deadline in jiffies. It is never 0, which stands for no wait.
 */
static inline unsigned long lt_deadline(const struct lt_named_lock *named)
{
	/* The first jiffy may be nearly over. */
	return (jiffies + named->max_wait_jiffies + 1) | 1;
}

/**
 * lt_stop() - Send all new waiters for a lock to the stock path, so that its queues drain.
 * @named: The plan's entry for the lock.
 * @cause: Why. If the lock has stopped already, the earlier cause is kept.
 */
static inline void lt_stop(struct lt_named_lock *named, enum lt_stop cause)
{
	if (!READ_ONCE(named->stopped))
		WRITE_ONCE(named->stopped, cause);
}

/**
 * lt_check_deadline() - Stop a lock if the caller's own wait has been too long.
 * @named: The plan's entry for the lock.
 * @deadline: What lt_deadline() returned as the wait began.
 */
static inline void lt_check_deadline(struct lt_named_lock *named, unsigned long deadline)
{
	if (unlikely(time_after(jiffies, deadline)))
		lt_stop(named, LT_STOP_OVERDUE);
}

/**
 * lt_watch_begin() - Show a wait to the timer, since a starved waiter cannot check for
 * itself.
 * @watch: A record that the policy's ->check_waits() visits.
 * @named: The plan's entry for the lock.
 * @deadline: What lt_deadline() returned.
 */
static inline void lt_watch_begin(struct lt_watch *watch, struct lt_named_lock *named,
				  unsigned long deadline)
{
	/* Pairs with lt_watch_check(). */
	smp_store_release(&watch->named, named);
	/* Pairs with lt_watch_check(), which then sees the lock above. */
	smp_store_release(&watch->deadline, deadline);
}

/**
 * lt_watch_end() - Tell the timer that a wait is over.
 * @watch: The record that was given to lt_watch_begin().
 */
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
