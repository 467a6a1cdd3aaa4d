// SPDX-License-Identifier: GPL-2.0-only
/*
 * Returns a guest's spinlocks to stock when its host does not leave it its CPUs. The stock lock is
 * made for that case, and a queue of spinners is not.
 *
 * Some hypervisors report the time that they steal. Under the others, a preempted vCPU shows only
 * in the waits that run out behind it.
 */
#include <linux/kernel_stat.h>

#include "watchdog.h"

/* A waiter gives up long before the host lets the vCPU run again, which takes about a time slice. */
#define HOST_SLICE_NS	(4 * NSEC_PER_MSEC)

static u64 lost_ns(const struct lt_config *config)
{
	unsigned int cpu, i;
	u64 ns = 0;

	for_each_possible_cpu(cpu) {
		const struct lt_counters *counters = per_cpu_ptr(config->stats, cpu)->locks;

		ns += READ_ONCE(kcpustat_cpu(cpu).cpustat[CPUTIME_STEAL]);
		for (i = 0; i < config->nr_locks; i++) {
			if (config->locks[i].kinds & BIT(LT_SPINLOCK))
				ns += READ_ONCE(counters[i].fallbacks[LT_FALLBACK_TIMEOUT]) * HOST_SLICE_NS;
		}
	}
	return ns;
}

/**
 * lt_host_watch_begin() - Start counting the time that the guest loses.
 * @config: A configuration.
 */
void lt_host_watch_begin(struct lt_config *config)
{
	config->lost = (struct lt_lost_time){ .ns = lost_ns(config), .at_jiffies = jiffies };
}

/**
 * lt_host_watch_check() - Stop the spinlocks' policies if the last second lost too much time.
 * @config: The active configuration.
 *
 * Context: The watchdog's timer.
 */
void lt_host_watch_check(struct lt_config *config)
{
	struct lt_lost_time before = config->lost;
	unsigned int i;
	u64 all_ns;

	if (!config->in_guest || time_before(jiffies, before.at_jiffies + HZ))
		return;

	lt_host_watch_begin(config);
	all_ns = (u64)(config->lost.at_jiffies - before.at_jiffies) * TICK_NSEC * num_online_cpus();
	if (config->lost.ns - before.ns <= all_ns / 100 * LT_MAX_LOST_PERCENT)
		return;
	for (i = 0; i < config->nr_locks; i++) {
		if (config->locks[i].kinds & BIT(LT_SPINLOCK))
			lt_stop(&config->locks[i], LT_STOP_HOST);
	}
}
