// SPDX-License-Identifier: GPL-2.0-only
/*
 * Prints the counters. Each line is a record type and then key=value fields,
 * so that a reader can skip what it does not know. The sums race with their
 * writers and may be a few events behind.
 */
#include <linux/cpumask.h>

#include "internal.h"

static void show_lock(struct seq_file *file, const struct ron_config *config, unsigned int lock)
{
	struct ron_counters sum = {};
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		const struct ron_counters *counters = &per_cpu_ptr(config->stats, cpu)->locks[lock];

		sum.handovers += READ_ONCE(counters->handovers);
		sum.ordered += READ_ONCE(counters->ordered);
		sum.collisions += READ_ONCE(counters->collisions);
		sum.cost.samples += READ_ONCE(counters->cost.samples);
		sum.cost.total_ns += READ_ONCE(counters->cost.total_ns);
	}

	seq_printf(file, "lock name=%s gone=%d handovers=%llu ordered=%llu collisions=%llu",
		   config->locks[lock].name, config->locks[lock].gone, sum.handovers,
		   sum.ordered, sum.collisions);
	seq_printf(file, " samples=%llu total_ns=%llu\n", sum.cost.samples, sum.cost.total_ns);
}

void ron_show_locks(struct seq_file *file, const struct ron_config *config)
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
		show_lock(file, config, i);
}

void ron_show_pairs(struct seq_file *file, const struct ron_config *config)
{
	unsigned int cpu, slot;

	for_each_possible_cpu(cpu) {
		for (slot = 0; slot < RON_PAIR_SLOTS; slot++) {
			struct ron_pair pair = per_cpu_ptr(config->stats, cpu)->pairs[slot];

			if (pair.cost.samples)
				seq_printf(file, "pair from=%u to=%u samples=%llu total_ns=%llu\n",
					   pair.from_cpu, cpu, pair.cost.samples,
					   pair.cost.total_ns);
		}
	}
}
