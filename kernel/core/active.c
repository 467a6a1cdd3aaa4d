// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a configuration:
 *
 *   parsed -- hooks installed --> active -- grace period --> retired -- drained --> freed
 *
 * A retired configuration takes no new waiters, but tasks may still sleep in its
 * queues or run delegated sections. It keeps its hooks until the last task has
 * left: a delegated section that missed its unlock hook would never get back to
 * its own thread.
 */
#include <linux/delay.h>
#include <linux/jiffies.h>
#include <linux/mutex.h>

#include "hooks.h"
#include "stock.h"
#include "watchdog.h"

/*
 * A queue drains only when its lock is released, which may take arbitrarily long. After
 * this time the write of a configuration returns, and a work item goes on waiting.
 */
#define DRAIN_TIMEOUT	(5 * HZ)
#define DRAIN_POLL_MS	10

struct lt_config __rcu *lt_active __read_mostly;

/* Protects the installed hooks, retired_configs, and lt_active outside the hooks. */
static DEFINE_MUTEX(config_mutex);
static LIST_HEAD(retired_configs);

static struct lt_config *active_config(void)
{
	return rcu_dereference_protected(lt_active, lockdep_is_held(&config_mutex));
}

/* Counts the references to a retired configuration. They only fall, so the sum is never too low. */
static long tasks_inside(const struct lt_config *config)
{
	unsigned int cpu;
	long sum = 0;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(config->stats, cpu)->inside);
	return sum;
}

/*
 * Frees the retired configurations that have drained, and removes the hooks that are no
 * longer needed. Returns true if no retired configuration is left.
 */
static bool reap(void)
{
	struct lt_config *config, *next;
	unsigned long hooks;
	bool drained;

	mutex_lock(&config_mutex);
	hooks = active_config() ? active_config()->hooks : 0;
	list_for_each_entry_safe(config, next, &retired_configs, retired) {
		if (tasks_inside(config)) {
			hooks |= config->hooks;
		} else {
			list_del(&config->retired);
			lt_config_free(config);
		}
	}
	lt_hooks_keep_only(hooks);
	drained = list_empty(&retired_configs);
	mutex_unlock(&config_mutex);
	return drained;
}

static void reap_until_drained(struct work_struct *work);
static DECLARE_DELAYED_WORK(late_reaper, reap_until_drained);

static void reap_until_drained(struct work_struct *work)
{
	if (!reap())
		queue_delayed_work(system_long_wq, &late_reaper, HZ);
}

static int replace_active(struct lt_config *config)
{
	int err;

	mutex_lock(&config_mutex);
	err = lt_hooks_install(config ? config->hooks : 0);
	if (!err && config) {
		config->in_guest |= lt_stock.spins_paravirtually;
		lt_watchdog_start(config);
	}
	if (!err)
		config = rcu_replace_pointer(lt_active, config, lockdep_is_held(&config_mutex));
	if (config) {
		lt_watchdog_stop(config);
		/* Meanwhile the old queues drain into the stock lock beside the new ones. */
		synchronize_rcu();
		list_add(&config->retired, &retired_configs);
	}
	mutex_unlock(&config_mutex);
	return err;
}

/**
 * lt_activate() - Put a configuration in force, in place of the active one.
 * @config: The new configuration, or NULL to return every lock to stock. This function
 *   takes it over, and frees it on failure.
 *
 * It waits up to DRAIN_TIMEOUT for the old configuration's queues to drain.
 *
 * Return: 0, or the error from lt_hooks_install(), in which case the old configuration
 * stays.
 */
int lt_activate(struct lt_config *config)
{
	int err = replace_active(config);
	unsigned long deadline = jiffies + DRAIN_TIMEOUT;

	while (!reap()) {
		if (time_after(jiffies, deadline)) {
			queue_delayed_work(system_long_wq, &late_reaper, HZ);
			break;
		}
		msleep(DRAIN_POLL_MS);
	}
	return err;
}

/**
 * lt_deactivate() - Return every lock to stock, as the module unloads.
 *
 * It returns once no task is in the module, however long that takes.
 */
void lt_deactivate(void)
{
	cancel_delayed_work_sync(&late_reaper);
	replace_active(NULL);
	while (!reap())
		msleep(DRAIN_POLL_MS);
	lt_hooks_free();
}

/**
 * lt_forget_module() - Remove a module's addresses from the active configuration.
 * @mod: A module that is being unloaded.
 */
void lt_forget_module(const struct module *mod)
{
	mutex_lock(&config_mutex);
	if (active_config())
		lt_config_forget_module(active_config(), mod);
	mutex_unlock(&config_mutex);
}

/**
 * lt_show() - Print from the active configuration, if there is one.
 * @file: Where to print.
 * @show: The function that prints. The configuration cannot change while it runs.
 */
void lt_show(struct seq_file *file, void (*show)(struct seq_file *, const struct lt_config *))
{
	mutex_lock(&config_mutex);
	if (active_config())
		show(file, active_config());
	mutex_unlock(&config_mutex);
}

/**
 * lt_show_hooks_and_draining() - Print the hooks, and the waiters left in retired
 * configurations.
 * @file: The stats file.
 */
void lt_show_hooks_and_draining(struct seq_file *file)
{
	struct lt_config *config;
	long waiters = 0;

	mutex_lock(&config_mutex);
	lt_hooks_show(file);
	list_for_each_entry(config, &retired_configs, retired)
		waiters += tasks_inside(config);
	mutex_unlock(&config_mutex);
	if (waiters)
		seq_printf(file, "draining waiters=%ld\n", waiters);
}
