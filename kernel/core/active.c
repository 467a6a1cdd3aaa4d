// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a configuration:
 *
 *   parsed -- hooks installed --> active -- grace period --> retired -- drained --> freed
 *
 * A retired one admits nobody, but tasks may still sleep in its queues or run
 * delegated sections. It keeps its hooks until the last has left: a delegated
 * section that missed its unlock hook would never get back to its own thread.
 */
#include <linux/delay.h>
#include <linux/jiffies.h>
#include <linux/mutex.h>

#include "hooks.h"
#include "watchdog.h"

/* A head waits for as long as the lock is held, which a writer need not sit out. */
#define DRAIN_TIMEOUT	(5 * HZ)
#define DRAIN_POLL_MS	10

struct lt_config __rcu *lt_active __read_mostly;

/* Guards the hooks, the list, and lt_active outside the hooks. */
static DEFINE_MUTEX(config_mutex);
static LIST_HEAD(retired_configs);

static struct lt_config *active_config(void)
{
	return rcu_dereference_protected(lt_active, lockdep_is_held(&config_mutex));
}

/* Once retired, the counts only fall, so a racing sum cannot be too low. */
static long tasks_inside(const struct lt_config *config)
{
	unsigned int cpu;
	long sum = 0;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(config->stats, cpu)->inside);
	return sum;
}

/* Frees what has drained, and unhooks what is no longer needed. Returns true if all has. */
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
	if (!err && config)
		lt_watchdog_start(config);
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

/* Takes over @config, even on failure. NULL returns every lock to stock. */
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

/* Returns once no task is in the module, however long that takes. */
void lt_deactivate(void)
{
	cancel_delayed_work_sync(&late_reaper);
	replace_active(NULL);
	while (!reap())
		msleep(DRAIN_POLL_MS);
	lt_hooks_free();
}

void lt_forget_module(const struct module *mod)
{
	mutex_lock(&config_mutex);
	if (active_config())
		lt_config_forget_module(active_config(), mod);
	mutex_unlock(&config_mutex);
}

void lt_show(struct seq_file *file, void (*show)(struct seq_file *, const struct lt_config *))
{
	mutex_lock(&config_mutex);
	if (active_config())
		show(file, active_config());
	mutex_unlock(&config_mutex);
}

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
