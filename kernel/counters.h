/* SPDX-License-Identifier: GPL-2.0-only */
/* Summing and printing per-CPU counters, for both modules. */
#ifndef LOCKTUNE_COUNTERS_H
#define LOCKTUNE_COUNTERS_H

#include <linux/cpumask.h>
#include <linux/percpu.h>
#include <linux/seq_file.h>
#include <linux/string.h>

/**
 * sum_over_cpus() - Add up a per-CPU structure whose members are all u64.
 * @sum: Receives the totals.
 * @counters: The per-CPU structure.
 * @size: Its size in bytes.
 */
static inline void sum_over_cpus(void *sum, const void __percpu *counters, size_t size)
{
	unsigned int cpu, i;
	u64 *words = sum;

	memset(sum, 0, size);
	for_each_possible_cpu(cpu) {
		const u64 *own = per_cpu_ptr(counters, cpu);

		for (i = 0; i < size / sizeof(u64); i++)
			words[i] += READ_ONCE(own[i]);
	}
}

/**
 * show_list() - Print named counts as " key=name:count,name:count".
 * @file: Where to print.
 * @key: The field's name.
 * @names: The name of each count.
 * @counts: The counts.
 * @length: The length of @names and of @counts.
 */
static inline void show_list(struct seq_file *file, const char *key, const char *const *names,
			     const u64 *counts, unsigned int length)
{
	unsigned int i;

	seq_printf(file, " %s", key);
	for (i = 0; i < length; i++)
		seq_printf(file, "%c%s:%llu", i ? ',' : '=', names[i], counts[i]);
}

#endif /* LOCKTUNE_COUNTERS_H */
