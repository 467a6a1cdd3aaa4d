// SPDX-License-Identifier: GPL-2.0-only
/*
 * The watchdog is a timer, and not a work item, because the trouble that it
 * looks for can leave every CPU spinning with preemption off.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/cpumask.h>
#include <linux/kstrtox.h>
#include <linux/printk.h>

#include "policy.h"
#include "watchdog.h"

/* Each tick reads a cache line for every possible wait, so ticks must not be too frequent. */
#define MIN_PERIOD	(HZ / 20)
#define MAX_PERIOD	HZ
#define MAX_LEASE_S	(8 * 24 * 3600)

/* When the lease ends, in jiffies, or 0. It is global so that it can be set before a plan is. */
static unsigned long lease_end;

static const char * const stop_reasons[] = {
	[LT_STOP_CONTEXT] = "a delegated section broke the rules",
	[LT_STOP_OVERDUE] = "a waiter exceeded its bound",
	[LT_STOP_LEASE] = "the plan's lease ran out",
	[LT_STOP_HOST] = "the guest lost too much time to its host",
};

/**
 * lt_set_lease() - Set the time after which every lock returns to stock.
 * @seconds: The time from now, in decimal. "0" cancels the lease.
 *
 * Return: 0, or -EINVAL if @seconds is not a number or exceeds MAX_LEASE_S.
 */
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

/**
 * lt_watch_check() - Return a lock to stock if a wait for it has passed its deadline.
 * @watch: The wait, which may begin or end on another CPU meanwhile.
 */
void lt_watch_check(const struct lt_watch *watch)
{
	/* Pairs with lt_watch_begin(): the lock is no older than the deadline. */
	unsigned long deadline = smp_load_acquire(&watch->deadline);
	struct lt_named_lock *named;

	if (!deadline)
		return;
	/* Also pairs with it: if this is a later wait's lock, the deadline is seen to change. */
	named = smp_load_acquire(&watch->named);
	if (time_after(jiffies, deadline) && READ_ONCE(watch->deadline) == deadline)
		lt_stop(named, LT_STOP_OVERDUE);
}

static void watchdog_tick(struct timer_list *timer)
{
	struct lt_config *config = container_of(timer, struct lt_config, watchdog);
	unsigned long period = MAX_PERIOD;
	struct lt_named_lock *named;

	lt_policies_check_waits(config);
	lt_host_watch_check(config);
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

/**
 * lt_watchdog_init() - Set up a new configuration's timer, without starting it.
 * @config: The configuration.
 */
void lt_watchdog_init(struct lt_config *config)
{
	timer_setup(&config->watchdog, watchdog_tick, 0);
}

/**
 * lt_watchdog_start() - Start checking a configuration's waits, and the lease.
 * @config: The configuration that is about to become active.
 */
void lt_watchdog_start(struct lt_config *config)
{
	/* A lease that has already run out belonged to an earlier plan. */
	if (lease_is_over())
		WRITE_ONCE(lease_end, 0);
	lt_host_watch_begin(config);
	mod_timer(&config->watchdog, jiffies + MIN_PERIOD);
}

/**
 * lt_watchdog_stop() - Stop a configuration's timer, and wait for a tick that is running.
 * @config: The configuration. Its timer need not have been started.
 */
void lt_watchdog_stop(struct lt_config *config)
{
	timer_delete_sync(&config->watchdog);
}
