/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The parameters that a plan can set for one lock. The locktune command reads the limits here. */
#ifndef LT_PARAMETERS_H
#define LT_PARAMETERS_H

#define LT_MAX_BATCH 64
#define LT_MAX_SPIN_NS 2000000
#define LT_MAX_PREFETCH_LINES 16

/**
 * struct lt_parameters - The tuning of one lock.
 * @batch: Under TCLocks, the most sections in a batch. Under CST, the number of turns
 *	for which a node keeps the lock, in place of one lap of its waiters.
 * @spin_ns: How long a waiter spins before it parks.
 * @prefetch_lines: Under TCLocks, how many cache lines of a waiter's stack the combiner
 *	prefetches.
 *
 * A field that is 0 stays at its default.
 */
struct lt_parameters {
	unsigned int batch;
	unsigned int spin_ns;
	unsigned int prefetch_lines;
};

#endif /* LT_PARAMETERS_H */
