// SPDX-License-Identifier: GPL-2.0-only
/*
 * The watchdog is a timer, and not a work item, because the trouble that it
 * looks for can leave every CPU spinning with preemption off.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/cpumask.h>
#include <linux/kstrtox.h>
#include <linux/printk.h>

#include "cst/blocking.h"
#include "tclock/delegate.h"
#include "watchdog.h"

/* A look reads a cache line for every wait that there could be. */
#define MIN_PERIOD	(HZ / 20)
#define MAX_PERIOD	HZ
#define MAX_LEASE_S	(8 * 24 * 3600)

/* In jiffies, or 0. It outlives a configuration, so that it can be set before one. */
static unsigned long lease_end;

static const char * const stop_reasons[] = {
	[LT_STOP_CONTEXT] = "a delegated section broke the rules",
	[LT_STOP_OVERDUE] = "a waiter exceeded its bound",
	[LT_STOP_LEASE] = "the plan's lease ran out",
};

int lt_set_lease(const char *seconds)
{
	unsigned long length;

	if (kstrtoul(seconds, 10, &length) || length > MAX_LEASE_S)
		return -EINVAL;
	WRITE_ONCE(lease_end, length ? (jiffies + length * HZ) | 1 : 0);
	return 0;
}

static bool lease_is_over(void)
{
	unsigned long end = READ_ONCE(lease_end);

	return end && time_after(jiffies, end);
}

void lt_watch_check(const struct lt_watch *watch)
{
	/* Pairs with lt_watch_begin(): the lock is no older than the deadline. */
	unsigned long deadline = smp_load_acquire(&watch->deadline);
	struct lt_named_lock *named;

	if (!deadline)
		return;
	/* Likewise: if the lock is a later wait's, the deadline is seen to have changed. */
	named = smp_load_acquire(&watch->named);
	if (time_after(jiffies, deadline) && READ_ONCE(watch->deadline) == deadline)
		lt_stop(named, LT_STOP_OVERDUE);
}

static void check_waits(const struct lt_config *config)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		lt_watch_check(&per_cpu_ptr(config->stats, cpu)->gated);
	if (__is_defined(HAVE_QUEUES)) {
		cst_check_waits(config);
		tclock_check_waits(config);
	}
}

static void look(struct timer_list *timer)
{
	struct lt_config *config = container_of(timer, struct lt_config, watchdog);
	unsigned long period = MAX_PERIOD;
	struct lt_named_lock *named;

	check_waits(config);
	for (named = config->locks; named < config->locks + config->nr_locks; named++) {
		if (lease_is_over())
			lt_stop(named, LT_STOP_LEASE);

		if (!READ_ONCE(named->stopped)) {
			period = min(period, named->max_wait_jiffies / 2);
		} else if (!named->announced) {
			named->announced = true;
			pr_notice("%s is back on stock: %s\n", named->name,
				  stop_reasons[READ_ONCE(named->stopped)]);
		}
	}
	mod_timer(timer, jiffies + max_t(unsigned long, period, MIN_PERIOD));
}

void lt_watchdog_init(struct lt_config *config)
{
	timer_setup(&config->watchdog, look, 0);
}

void lt_watchdog_start(struct lt_config *config)
{
	/* A lease that has run out was an earlier plan's. */
	if (lease_is_over())
		WRITE_ONCE(lease_end, 0);
	mod_timer(&config->watchdog, jiffies + MIN_PERIOD);
}

void lt_watchdog_stop(struct lt_config *config)
{
	del_timer_sync(&config->watchdog);
}
