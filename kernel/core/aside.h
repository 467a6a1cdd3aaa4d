/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A policy steps aside, and leaves the waits to the stock path, unless it makes them shorter.
 *
 * A queue of ours costs a few cache line transfers, which only some loads repay. So a sample of
 * each lock's waits is timed, in windows of about a thousand waits, and the better side is used:
 *
 *   policy -- its waits are longer than stock's were, or its term is over --> aside
 *     ^                                                                        |
 *     `--------------- the waits are long, and its rest is over ---------------'
 *
 * Short waits mean a shallow queue, which no policy is tried on. A policy that has lost rests in
 * proportion to its loss, so its tries cost about 1% of the time however badly it does.
 */
#ifndef LOCKTUNE_ASIDE_H
#define LOCKTUNE_ASIDE_H

#include <linux/hash.h>
#include <linux/prefetch.h>
#include <linux/sched/clock.h>

#include "module.h"

/* The least mean wait at which a policy is tried. The locktune command reads it here. */
#define LT_LONG_WAIT_NS 1000

static inline struct lt_contest *lt_contest_of(const struct lt_named_lock *named, const void *lock)
{
	return &named->config->contests[hash_ptr(lock, LT_CONTEST_BITS)];
}

/**
 * lt_is_aside() - Test whether a lock's policy has stepped aside.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * A queue gets only one turn in each round of the stock lock's waiters. So a head that finds
 * this true must pass its turn on before it takes the lock, which empties the queue at once.
 *
 * Return: True if it has.
 */
static inline bool lt_is_aside(const struct lt_named_lock *named, const void *lock)
{
	return READ_ONCE(lt_contest_of(named, lock)->aside);
}

/**
 * lt_skips_queue() - Test whether a wait must take the stock path, and count it if so.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * Return: True if the lock's policy has stepped aside.
 */
static inline bool lt_skips_queue(const struct lt_named_lock *named, const void *lock)
{
	if (!lt_is_aside(named, lock))
		return false;
	this_cpu_inc(named->counters->fallbacks[LT_FALLBACK_ASIDE]);
	return true;
}

/**
 * lt_steps_aside() - Test whether a hook can leave a wait alone altogether.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * Return: True if the policy has stepped aside, and this wait is not one to be timed.
 */
static inline bool lt_steps_aside(const struct lt_named_lock *named, const void *lock)
{
	if (this_cpu_read(*named->untimed_waits) <= 0 || !lt_skips_queue(named, lock))
		return false;
	this_cpu_dec(*named->untimed_waits);
	return true;
}

/**
 * lt_time_wait() - Start timing a wait, if it is one of those that are timed.
 * @named: The plan's entry for the lock.
 * @lock: The lock.
 *
 * Return: The time for lt_judge_wait(), or 0 if the wait is not timed.
 */
static inline u64 lt_time_wait(const struct lt_named_lock *named, const void *lock)
{
	if (this_cpu_read(*named->untimed_waits) > 0) {
		this_cpu_dec(*named->untimed_waits);
		return 0;
	}
	/* The wait is added to the window inside the critical section. */
	prefetchw(&lt_contest_of(named, lock)->window);
	return local_clock();
}

void lt_judge_wait(const struct lt_named_lock *named, const void *lock, u64 started_ns);

#endif /* LOCKTUNE_ASIDE_H */
