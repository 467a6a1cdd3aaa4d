/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * RON is a spinlock that travels one way round a ring of CPUs. (Lo et al., "RON: One-Way
 * Circular Shortest Routing", OSDI 2023)
 *
 * A contender owns one ring position, and no two contenders share one. The holder passes the
 * lock to the nearest waiting position after its own, so a waiter is passed over by each other
 * position at most once.
 *
 * States, as (count, contender's bit in waiting[], its granted flag):
 *
 *   free (0, 0, -) ----- try_acquire ---------------------> held (1, 0, -)
 *        |                                                   ^  ^    |
 *     set bit                 count was 0: clear own bit     |  |  leave:
 *        v                  ,--------------------------------'  |  count--
 *   announced (n, 1, 0) -- count++                              |    |
 *                           `--> queued (n+1, 1, 0)           grant  |
 *                                   |                           |    v
 *                                   `-- holder clears bit --> chosen, or free
 *
 * The bit is set before the count is raised. A holder that leaves a non-zero count behind
 * therefore always finds a bit, and never waits for a successor. It may choose a contender that
 * is announced but not yet counted. That one cannot then find the count at zero, since the
 * counted waiter is still there.
 *
 * Unlike the paper's listing, waiters spin on a flag of their own and the holder scans a
 * bitmap, not a word per CPU.
 */
#ifndef LT_RON_H
#define LT_RON_H

#include "platform.h"

#define RON_NOBODY (~0U)
#define RON_WORDS(ring_size) (((ring_size) + LT_WORD_BITS - 1) / LT_WORD_BITS)

/**
 * struct ron_lock - A RON queue.
 * @count: The number of contenders, that is, the holder and its waiters.
 * @waiting: A bit for each ring position that waits. Allocate RON_WORDS(ring_size)
 *	words.
 *
 * A zeroed queue is unlocked.
 */
struct ron_lock {
	struct lt_word count;
	struct lt_word waiting[];
};

/**
 * struct ron_waiter - What a waiter spins on.
 * @granted: Set when the lock has been passed to this waiter.
 */
struct ron_waiter {
	struct lt_word granted;
};

static inline struct lt_word *ron_word(struct ron_lock *lock, unsigned int position)
{
	return &lock->waiting[position / LT_WORD_BITS];
}

static inline unsigned long ron_bit(unsigned int position)
{
	return 1UL << (position % LT_WORD_BITS);
}

/**
 * ron_try_acquire() - Take the lock if nobody holds it or waits for it.
 * @lock: The queue.
 *
 * Return: True if the caller now holds the lock.
 */
static inline bool ron_try_acquire(struct ron_lock *lock)
{
	return !lt_read(&lock->count) && !lt_cmpxchg(&lock->count, 0, 1);
}

/**
 * ron_enqueue() - Announce a contender, and count it.
 * @lock: The queue.
 * @position: The caller's ring position.
 *
 * Return: True if the caller must wait to be chosen, false if it now holds the lock.
 */
static inline bool ron_enqueue(struct ron_lock *lock, unsigned int position)
{
	lt_fetch_add(ron_word(lock, position), ron_bit(position));
	if (lt_fetch_add(&lock->count, 1))
		return true;

	lt_fetch_sub(ron_word(lock, position), ron_bit(position));
	return false;
}

/**
 * ron_acquire() - Take the lock, spinning for as long as that needs.
 * @lock: The queue.
 * @position: The caller's ring position.
 * @self: The flag that belongs to that position.
 *
 * Return: True if the lock came by ron_grant(), false if it was free.
 */
static inline bool ron_acquire(struct ron_lock *lock, unsigned int position,
			       struct ron_waiter *self)
{
	/* The announcement that follows orders this before any grant. */
	lt_write(&self->granted, 0);
	if (!ron_enqueue(lock, position))
		return false;

	/* Pairs with the release in ron_grant(). */
	lt_wait_nonzero_acquire(&self->granted);
	return true;
}

/* Returns the nearest waiting position after @position. There must be one. */
static inline unsigned int ron_scan(struct ron_lock *lock, unsigned int ring_size,
				    unsigned int position)
{
	unsigned int word = position / LT_WORD_BITS;
	unsigned long bits = lt_read(&lock->waiting[word]) & ~(ron_bit(position) - 1);

	while (!bits) {
		if (++word == RON_WORDS(ring_size))
			word = 0;
		bits = lt_read(&lock->waiting[word]);
	}
	return word * LT_WORD_BITS + lt_lowest_bit(bits);
}

/**
 * ron_leave() - Give up the lock, and choose a successor.
 * @lock: The queue.
 * @ring_size: The number of ring positions.
 * @position: The caller's ring position.
 *
 * Return: The successor's position, whose waiter the caller must ron_grant(), or
 * RON_NOBODY if the lock is now free.
 */
static inline unsigned int ron_leave(struct ron_lock *lock, unsigned int ring_size,
				     unsigned int position)
{
	unsigned int next;

	/* Pairs with the increment in ron_enqueue(), which publishes the bit. */
	if (lt_fetch_sub(&lock->count, 1) == 1)
		return RON_NOBODY;

	next = ron_scan(lock, ring_size, position);
	lt_fetch_sub(ron_word(lock, next), ron_bit(next));
	return next;
}

/**
 * ron_reserve() - Choose a successor ahead of time, if anyone is waiting.
 * @lock: The queue.
 * @ring_size: The number of ring positions.
 * @position: The caller's ring position.
 *
 * Return: The successor's position, and the caller keeps the lock until its
 * ron_grant(). Or RON_NOBODY, and the caller keeps the lock until its ron_leave().
 */
static inline unsigned int ron_reserve(struct ron_lock *lock, unsigned int ring_size,
				       unsigned int position)
{
	/* Only the holder lowers the count, so this cannot go stale. */
	if (lt_read(&lock->count) == 1)
		return RON_NOBODY;
	return ron_leave(lock, ring_size, position);
}

/**
 * ron_grant() - Pass the lock to the chosen successor.
 * @successor: The flag of the position that ron_leave() or ron_reserve() returned.
 */
static inline void ron_grant(struct ron_waiter *successor)
{
	lt_write_release(&successor->granted, 1);
}

#endif /* LT_RON_H */
