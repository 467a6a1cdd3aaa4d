/* SPDX-License-Identifier: GPL-2.0-only */
/* The state of the contest in which a policy competes with the stock lock. See aside.h. */
#ifndef LOCKTUNE_CONTEST_H
#define LOCKTUNE_CONTEST_H

#include <linux/atomic.h>
#include <linux/cache.h>
#include <linux/types.h>

/* A lock's address is hashed to this many bits. Locks that collide share one contest. */
#define LT_CONTEST_BITS 8

/**
 * struct lt_contest - The comparison of one lock's waits with and without its policy.
 * @aside: Whether waiters take the stock path. Every waiter reads it, and it seldom changes.
 * @window: The number of timed waits in the present window, and above that their sum.
 * @longest_ns: The longest of those waits.
 * @settled_ns: Waits that began before this time are not counted.
 * @stock_wait_ns: The mean wait that the policy has to beat.
 * @windows_left: The windows until the other side gets its next chance.
 *
 * In a zeroed contest the policy is in use, until the end of the first window.
 */
struct lt_contest {
	bool aside;
	atomic_long_t window ____cacheline_aligned;
	u64 longest_ns;
	u64 settled_ns;
	u64 stock_wait_ns;
	unsigned int windows_left;
};

#endif /* LOCKTUNE_CONTEST_H */
