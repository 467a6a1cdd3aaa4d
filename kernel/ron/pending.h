/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Passes a queued spinlock's pending bit from each head of a RON queue to the next.
 *
 * In the stock lock, whoever owns the pending bit is the next holder. It waits for the locked
 * byte to clear, and then takes the lock with a plain store. The fast path cannot get in first,
 * since the lock word is not zero, and the stock queue waits for the bit to clear.
 *
 * A head that has taken the lock keeps the bit set for its successor. So the lock stays with the
 * ring, and changes hands with the same transfers as in the stock queue. The lock word's states,
 * as (the stock queue's tail, pending, locked), are:
 *
 *   (0, 0, 1) -- pending_claim() --> (*, 1, 1) -- unlock --> (*, 1, 0)
 *       ^                                ^                       |
 *       |                                `---- it is kept -------| pending_take()
 *   (*, 0, 1) <------------------------------- it is given up ---'
 *
 * The bit is given up whenever the stock queue has a waiter, which so waits for at most one turn
 * of the ring's.
 */
#ifndef LOCKTUNE_PENDING_H
#define LOCKTUNE_PENDING_H

#ifdef __KERNEL__
#include <linux/spinlock.h>
#endif

/**
 * pending_claim() - Get the pending bit of a lock that the caller holds.
 * @lock: The lock.
 *
 * Return: False if the lock has a stock waiter. Otherwise the caller must pass the bit on.
 */
static inline bool pending_claim(struct qspinlock *lock)
{
	return atomic_cmpxchg(&lock->val, _Q_LOCKED_VAL, _Q_LOCKED_VAL | _Q_PENDING_VAL) ==
	       _Q_LOCKED_VAL;
}

/**
 * pending_take() - Take a lock whose pending bit the caller owns.
 * @lock: The lock.
 * @keep: Whether the caller has a successor to pass the bit to.
 *
 * Return: True if the caller still owns the bit, and must pass it on.
 */
static inline bool pending_take(struct qspinlock *lock, bool keep)
{
	/* Pairs with the release in the last holder's unlock. */
	u32 val = atomic_cond_read_acquire(&lock->val, !(VAL & _Q_LOCKED_MASK));

	keep = keep && !(val & _Q_TAIL_MASK);
	/* The release that passes the bit on orders this before the successor's reads. */
	smp_store_release(&lock->locked_pending, _Q_LOCKED_VAL | (keep ? _Q_PENDING_VAL : 0));
	return keep;
}

#endif /* LOCKTUNE_PENDING_H */
