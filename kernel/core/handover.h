/* SPDX-License-Identifier: GPL-2.0-only */
/* Times a sample of the handovers, for the counters. */
#ifndef LOCKTUNE_HANDOVER_H
#define LOCKTUNE_HANDOVER_H

#include <linux/ktime.h>

#include "module.h"

/* Reading the clock delays the handover, so only one in this many is timed. */
#define LT_HANDOVER_SAMPLE_PERIOD 16

DECLARE_PER_CPU(unsigned int, lt_handovers_begun);

/**
 * lt_sample_clock() - Start timing a handover, if it is one of those that are sampled.
 *
 * Return: The time in nanoseconds, for lt_record_cost(), or 0 if it is not to be timed.
 */
static inline u64 lt_sample_clock(void)
{
	return this_cpu_inc_return(lt_handovers_begun) % LT_HANDOVER_SAMPLE_PERIOD == 1 ?
		ktime_get_mono_fast_ns() : 0;
}

/**
 * lt_record_cost() - Finish timing a handover, and add it to the lock's counters.
 * @named: The plan's entry for the lock.
 * @started_ns: What lt_sample_clock() returned to the CPU that handed over.
 *
 * Return: The cost in nanoseconds, or a negative number if nothing was recorded.
 */
static inline s64 lt_record_cost(const struct lt_named_lock *named, u64 started_ns)
{
	/* The fast clock can step back a little while timekeeping is updated. */
	s64 ns = started_ns ? ktime_get_mono_fast_ns() - started_ns : -1;

	if (ns >= 0) {
		this_cpu_inc(named->counters->cost.samples);
		this_cpu_add(named->counters->cost.total_ns, ns);
	}
	return ns;
}

#endif /* LOCKTUNE_HANDOVER_H */
