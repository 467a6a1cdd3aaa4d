/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A policy steps aside while its lock's queue is shallow, and leaves the waits to the stock path.
 *
 * A queue of ours costs a few cache line transfers, which only a deep queue repays. Depth is
 * judged by how long waits take. Nobody has to count the waiters for that, and a few waiters
 * behind long sections count as deep, since there the queue's cost does not matter.
 *
 *   deep -- short waits, and no long ones for LT_DEEP_NS --> shallow
 *     ^                                                         |
 *     `---------------------- long waits -----------------------'
 *
 * A policy that works well makes the waits short. It then steps aside for as long as the stock
 * queue takes to grow again, which is brief beside LT_DEEP_NS.
 */
#ifndef LOCKTUNE_ASIDE_H
#define LOCKTUNE_ASIDE_H

#include <linux/hash.h>
#include <linux/sched/clock.h>

#include "module.h"

/* The locktune command reads this, for its forecasts. */
#define LT_LONG_WAIT_NS 4000
#define LT_DEEP_NS 2000000

static inline struct lt_depth *lt_depth_of(const struct lt_named_lock *named, const void *lock)
{
	return &named->config->depths[hash_ptr(lock, LT_DEPTH_BITS)];
}

/**
 * lt_is_shallow() - Test whether a wait must take the stock path, and count it if so.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * Return: True if the lock's queue is shallow.
 */
static inline bool lt_is_shallow(const struct lt_named_lock *named, const void *lock)
{
	if (!READ_ONCE(lt_depth_of(named, lock)->shallow))
		return false;
	this_cpu_inc(named->counters->fallbacks[LT_FALLBACK_SHALLOW]);
	return true;
}

/**
 * lt_steps_aside() - Test whether a hook can leave a wait alone altogether.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * Return: True if the lock's queue is shallow, and this wait is not one to be timed.
 */
static inline bool lt_steps_aside(const struct lt_named_lock *named, const void *lock)
{
	if (this_cpu_read(named->sampler->untimed) <= 0 || !lt_is_shallow(named, lock))
		return false;
	this_cpu_dec(named->sampler->untimed);
	return true;
}

/**
 * lt_time_wait() - Start timing a wait, if it is one of those that are timed.
 * @named: The plan's entry for the lock.
 *
 * Return: The time for lt_judge_wait(), or 0 if the wait is not timed.
 */
static inline u64 lt_time_wait(const struct lt_named_lock *named)
{
	if (this_cpu_read(named->sampler->untimed) <= 0)
		return local_clock();
	this_cpu_dec(named->sampler->untimed);
	return 0;
}

void lt_judge_wait(const struct lt_named_lock *named, const void *lock, u64 started_ns);

#endif /* LOCKTUNE_ASIDE_H */
