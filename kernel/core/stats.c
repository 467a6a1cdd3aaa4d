// SPDX-License-Identifier: GPL-2.0-only
/*
 * Prints the counters. Each line is a record type and then key=value fields, so that
 * a reader can skip what it does not know. The sums race with their writers and may
 * be a few events behind.
 */
#include <linux/cpumask.h>

#include "counters.h"
#include "handover.h"
#include "policy.h"

static const char * const fallback_names[LT_FALLBACKS] = {
	[LT_FALLBACK_SECTION] = "section",
	[LT_FALLBACK_CONTEXT] = "context",
	[LT_FALLBACK_FULL] = "full",
	[LT_FALLBACK_TIMEOUT] = "timeout",
	[LT_FALLBACK_SIGNAL] = "signal",
	[LT_FALLBACK_IDENTITY] = "identity",
	[LT_FALLBACK_ASIDE] = "aside",
	[LT_FALLBACK_PREEMPTED] = "preempted",
};

DEFINE_PER_CPU(unsigned int, lt_handovers_begun);

static void show_lock(struct seq_file *file, const struct lt_named_lock *named)
{
	struct lt_counters sum;
	unsigned int i;

	sum_over_cpus(&sum, named->counters, sizeof(sum));
	seq_printf(file, "lock name=%s policy=%s gone=%d stopped=%d", named->name,
		   lt_policies[named->policy].name, named->gone, READ_ONCE(named->stopped));
	seq_printf(file, " max_wait_ms=%u", named->max_wait_ms);
	seq_printf(file, " handovers=%llu ordered=%llu collisions=%llu samples=%llu total_ns=%llu",
		   sum.handovers, sum.ordered, sum.collisions, sum.cost.samples, sum.cost.total_ns);
	seq_printf(file, " combined=%llu local=%llu parks=%llu sent_home=%llu", sum.combined,
		   sum.local, sum.parks, sum.sent_home);
	for (i = 0; i < LT_BATCH_BUCKETS; i++)
		seq_printf(file, "%s%llu", i ? "," : " batches=", sum.batches[i]);
	show_list(file, "fallbacks", fallback_names, sum.fallbacks, LT_FALLBACKS);
	seq_putc(file, '\n');
}

/**
 * lt_show_locks() - Print the ring, and a line of counters for each lock.
 * @file: The stats file.
 * @config: The active configuration.
 */
void lt_show_locks(struct seq_file *file, const struct lt_config *config)
{
	unsigned int i;
	u64 nested = 0;

	for_each_possible_cpu(i)
		nested += READ_ONCE(per_cpu_ptr(config->stats, i)->nested);

	seq_printf(file, "ring nested=%llu order=", nested);
	for (i = 0; i < config->ring_size; i++)
		seq_printf(file, "%s%u", i ? "," : "", config->cpu_at[i]);
	seq_putc(file, '\n');

	for (i = 0; i < config->nr_locks; i++)
		show_lock(file, &config->locks[i]);
}

/**
 * lt_show_pairs() - Print the measured handover cost for each pair of CPUs that has one.
 * @file: The pairs file.
 * @config: The active configuration.
 */
void lt_show_pairs(struct seq_file *file, const struct lt_config *config)
{
	unsigned int cpu, slot;

	for_each_possible_cpu(cpu) {
		for (slot = 0; slot < LT_PAIR_SLOTS; slot++) {
			struct lt_pair pair = per_cpu_ptr(config->stats, cpu)->pairs[slot];

			if (pair.cost.samples)
				seq_printf(file, "pair from=%u to=%u samples=%llu total_ns=%llu\n",
					   pair.from_cpu, cpu, pair.cost.samples,
					   pair.cost.total_ns);
		}
	}
}
