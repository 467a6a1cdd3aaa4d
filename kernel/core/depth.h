/* SPDX-License-Identifier: GPL-2.0-only */
/* The state with which a policy steps aside while its lock's queue is shallow. See aside.h. */
#ifndef LOCKTUNE_DEPTH_H
#define LOCKTUNE_DEPTH_H

#include <linux/cache.h>
#include <linux/types.h>

/* A lock's address is hashed to this many bits. Locks that collide share one verdict. */
#define LT_DEPTH_BITS 8

/**
 * struct lt_depth - The verdict on one lock's queue. Every waiter reads it, and few write it.
 * @shallow: Whether waiters take the stock path.
 * @deep_ns: When the queue was last found to be deep.
 */
struct lt_depth {
	bool shallow;
	u64 deep_ns;
} ____cacheline_aligned;

/**
 * struct lt_depth_sampler - One CPU's timing of its waits for one lock of the plan.
 * @untimed: The number of waits before the next one that is timed.
 * @streak: The number of timed waits in a row that were long or, if negative, short.
 */
struct lt_depth_sampler {
	int untimed;
	int streak;
};

#endif /* LOCKTUNE_DEPTH_H */
