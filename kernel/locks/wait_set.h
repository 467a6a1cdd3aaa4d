/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A wait set is an array of slots in ring order, which a waiter can leave at any time. TCLocks
 * and CST use it where their papers have an MCS list, which can neither be searched by position
 * nor left early.
 *
 * A slot's states, as (its bit in taken[], its bit in waiting[]), are:
 *
 *   empty (0, 0) ---- join ----> waiting (1, 1) ---- claim ----> claimed (1, 0)
 *      ^                            |                               |
 *      |<---- leave, which claims --'                               |
 *      |      the slot itself                                       |
 *      `----- leave, once the claimer has given its verdict --------'
 *
 * Whoever clears a waiting bit has claimed that waiter, and decides its verdict. Only the
 * waiter frees its slot, so a claimer never mistakes the slot's next waiter for the one that it
 * claimed.
 */
#ifndef LT_WAIT_SET_H
#define LT_WAIT_SET_H

#include "waiter.h"

#ifndef WAIT_SET_MAX_SLOTS
#define WAIT_SET_MAX_SLOTS 512
#endif
#define WAIT_SET_OVERDUE_NS 5000000UL

/**
 * struct wait_set - Waiters, ordered by their CPUs' positions in the ring.
 * @waiting: A bit for each slot whose waiter has not been claimed.
 * @taken: A bit for each slot that is in use.
 * @waiters: The address of the &struct lt_waiter that last took each slot.
 *
 * A zeroed set is empty. Every call on one set passes the same number of slots, which
 * is a multiple of LT_WORD_BITS.
 */
struct wait_set {
	struct lt_word LT_OWN_LINE waiting[WAIT_SET_MAX_SLOTS / LT_WORD_BITS];
	struct lt_word LT_OWN_LINE taken[WAIT_SET_MAX_SLOTS / LT_WORD_BITS];
	struct lt_word LT_OWN_LINE waiters[WAIT_SET_MAX_SLOTS];
};

static inline unsigned long wait_set_bit(unsigned int slot)
{
	return 1UL << (slot % LT_WORD_BITS);
}

/* Returns the first slot from @start round the ring whose bit, xor @flip, is set, or else @size. */
static inline unsigned int wait_set_search(struct lt_word *map, unsigned long flip,
				       unsigned int size, unsigned int start)
{
	const unsigned long whole_word = ~0UL >> (8 * sizeof(long) - LT_WORD_BITS);
	unsigned int words = size / LT_WORD_BITS, word = start / LT_WORD_BITS, step;
	unsigned long bits = (lt_read(&map[word]) ^ flip) & whole_word;
	unsigned long before = bits & (wait_set_bit(start) - 1);

	bits ^= before;
	for (step = 1; !bits && step <= words; step++) {
		word = word + 1 < words ? word + 1 : 0;
		bits = step < words ? (lt_read(&map[word]) ^ flip) & whole_word : before;
	}
	return bits ? word * LT_WORD_BITS + lt_lowest_bit(bits) : size;
}

/**
 * wait_set_is_empty() - Tell whether there is no waiter to claim.
 * @set: The wait set.
 * @size: Its number of slots.
 *
 * Return: A hint, since waiters come and go at any time.
 */
static inline bool wait_set_is_empty(struct wait_set *set, unsigned int size)
{
	unsigned int word;

	for (word = 0; word < size / LT_WORD_BITS; word++)
		if (lt_read(&set->waiting[word]))
			return false;
	return true;
}

/**
 * wait_set_join() - Take the nearest free slot at or after the waiter's position.
 * @set: The wait set.
 * @size: Its number of slots.
 * @self: The caller's waiter.
 *
 * Return: False if the set is full. Otherwise the caller must call wait_set_leave().
 */
static inline bool wait_set_join(struct wait_set *set, unsigned int size, struct lt_waiter *self)
{
	struct lt_word *word;
	unsigned long bits;
	unsigned int slot;

	do {
		slot = wait_set_search(set->taken, ~0UL, size, self->position);
		if (slot == size)
			return false;
		word = &set->taken[slot / LT_WORD_BITS];
		bits = lt_read(word) & ~wait_set_bit(slot);
	} while (lt_cmpxchg(word, bits, bits | wait_set_bit(slot)) != bits);

	self->slot = slot;
	lt_write(&self->state, VERDICT_NONE);
	/*
	 * A waiter often gets the slot that it had last time. Not storing the same pointer
	 * again leaves the cache line valid in the claimer's cache.
	 */
	if (lt_read(&set->waiters[slot]) != (unsigned long)self)
		lt_write(&set->waiters[slot], (unsigned long)self);
	/* This publishes the writes above to wait_set_try_claim(). */
	lt_fetch_add(&set->waiting[slot / LT_WORD_BITS], wait_set_bit(slot));
	return true;
}

static inline bool wait_set_try_claim(struct wait_set *set, unsigned int slot)
{
	return lt_fetch_clear(&set->waiting[slot / LT_WORD_BITS], wait_set_bit(slot)) & wait_set_bit(slot);
}

/**
 * wait_set_peek() - Find the waiter that wait_set_claim() would probably return.
 * @set: The wait set.
 * @size: Its number of slots.
 * @start: The slot at which the search starts.
 *
 * Return: A waiter, which is good for prefetching only, or NULL.
 */
static inline struct lt_waiter *wait_set_peek(struct wait_set *set, unsigned int size, unsigned int start)
{
	unsigned int slot = wait_set_search(set->waiting, 0, size, start);

	return slot == size ? NULL : (struct lt_waiter *)lt_read(&set->waiters[slot]);
}

/**
 * wait_set_claim() - Claim the nearest waiter round the ring.
 * @set: The wait set.
 * @size: Its number of slots.
 * @slot: The slot at which the search starts. It is moved past the waiter.
 *
 * Return: A waiter, to which the caller must give a verdict, or NULL if there is none.
 */
static inline struct lt_waiter *wait_set_claim(struct wait_set *set, unsigned int size, unsigned int *slot)
{
	unsigned int found;

	do {
		found = wait_set_search(set->waiting, 0, size, *slot);
		if (found == size)
			return NULL;
	} while (!wait_set_try_claim(set, found));

	*slot = found + 1 < size ? found + 1 : 0;
	return (struct lt_waiter *)lt_read(&set->waiters[found]);
}

/**
 * wait_set_notify() - Claim the nearest waiter, and give it a verdict.
 * @set: The wait set.
 * @size: Its number of slots.
 * @slot: The slot at which the search starts.
 * @verdict: The verdict.
 *
 * Return: True if there was a waiter.
 */
static inline bool wait_set_notify(struct wait_set *set, unsigned int size, unsigned int slot,
			     enum verdict verdict)
{
	struct lt_waiter *waiter = wait_set_claim(set, size, &slot);

	if (waiter)
		waiter_tell(waiter, verdict);
	return waiter;
}

/**
 * wait_set_leave() - Free the caller's slot.
 * @set: The wait set.
 * @self: The caller's waiter.
 * @verdict: The verdict that the waiter has seen so far, or VERDICT_NONE.
 *
 * A waiter that has been claimed first waits for its verdict, without a time limit.
 *
 * Return: The verdict, or VERDICT_NONE if the waiter left unclaimed.
 */
static inline enum verdict wait_set_leave(struct wait_set *set, struct lt_waiter *self,
				      enum verdict verdict)
{
	if (!verdict && !wait_set_try_claim(set, self->slot)) {
		for (;;) {
			verdict = waiter_spin(self, self->spin_ns);
			if (!verdict)
				verdict = waiter_park(self, WAIT_SET_OVERDUE_NS);
			if (verdict)
				break;
			lt_overdue(self);
		}
	}
	lt_fetch_sub(&set->taken[self->slot / LT_WORD_BITS], wait_set_bit(self->slot));
	return verdict;
}

/**
 * wait_set_wait() - Join a set, wait for a verdict if the queue has a head, and leave.
 * @set: The wait set.
 * @size: Its number of slots.
 * @head: The word that is non-zero while the queue has a head.
 * @self: The caller's waiter.
 * @park: Whether to park. Otherwise the waiter spins.
 *
 * The waiter joins and then reads @head; a head clears it and then searches the set.
 * Both writes are fully ordered, so one of the two sees the other.
 *
 * Return: The verdict that the waiter was given. Without one, it is VERDICT_RETRY if
 * there was no head, VERDICT_FALL_BACK if the set was full, and VERDICT_NONE if time
 * ran out.
 */
static inline enum verdict wait_set_wait(struct wait_set *set, unsigned int size, struct lt_word *head,
				     struct lt_waiter *self, bool park)
{
	enum verdict verdict;

	if (!wait_set_join(set, size, self))
		return VERDICT_FALL_BACK;
	if (!lt_read(head))
		return wait_set_leave(set, self, VERDICT_NONE) ?: VERDICT_RETRY;

	verdict = park ? waiter_park(self, self->park_ns) : waiter_spin(self, self->spin_ns);
	return wait_set_leave(set, self, verdict);
}

#endif /* LT_WAIT_SET_H */
