/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * This is the queue for readers that a writer keeps out of a readers-writer lock.
 *
 * The first reader, their head, waits on the stock lock. The others wait here, off the lock's
 * cache line, and follow together once the head is in:
 *
 *   reader -- no head --> head -- is in, or gives up --> readers_admit()
 *      `---- wait set -- chosen --> the stock read lock, now in a read phase
 *
 * Readers never queue behind waiting writers. That would deadlock programs that count on the
 * stock lock to let one reader join another.
 */
#ifndef LT_READERS_H
#define LT_READERS_H

#include "wait_set.h"

/**
 * struct readers - A queue of readers.
 * @head: The head word. The head waits on the stock lock for the others.
 * @wait_set: The other readers.
 *
 * A zeroed queue is empty.
 */
struct readers {
	struct lt_word head;
	struct wait_set wait_set;
};

/**
 * readers_enter() - Wait until it is worth trying the stock read lock.
 * @readers: The queue.
 * @size: The number of slots in its wait set.
 * @self: The caller's waiter.
 *
 * Return: A verdict. Whichever it is, the caller then takes the stock read lock. After
 * that, VERDICT_HEAD needs a readers_admit().
 */
static inline enum verdict readers_enter(struct readers *readers, unsigned int size,
					 struct lt_waiter *self)
{
	struct wait_set *set = &readers->wait_set;

	if (try_become_head(&readers->head, self->lock))
		return VERDICT_HEAD;
	return wait_set_spin_then_park(set, set, size, &readers->head, self);
}

/**
 * readers_admit() - Step down as the readers' head, and let the others follow.
 * @readers: The queue.
 * @size: The number of slots in its wait set.
 */
static inline void readers_admit(struct readers *readers, unsigned int size)
{
	struct lt_waiter *reader;
	unsigned int slot = 0;

	/* Pairs with wait_set_wait(). */
	lt_xchg(&readers->head, 0);
	/* One lap reaches every reader that saw this head. Later readers have another head. */
	while ((reader = wait_set_claim_after(&readers->wait_set, size, &slot)))
		waiter_tell(reader, VERDICT_CHOSEN);
}

#endif /* LT_READERS_H */
