/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A wait set is an array of slots in ring order, which a waiter can leave at any time. TCLocks
 * and CST use it where their papers have an MCS list, which can neither be searched by position
 * nor left early.
 *
 * A slot's states, as (its word in taken[], its bit in waiting), are:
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
 *
 * No cache line here is written by every waiter. Each line of taken[] and waiting belongs to
 * a short arc of the ring, whose CPUs are close together, and waiters[] seldom changes.
 */
#ifndef LT_WAIT_SET_H
#define LT_WAIT_SET_H

#include "waiter.h"

#ifndef WAIT_SET_MAX_SLOTS
#define WAIT_SET_MAX_SLOTS 512
#endif
#define WAIT_SET_OVERDUE_NS 5000000UL

/**
 * struct wait_set_arc - The slots that share one word of waiting bits.
 * @waiting: A bit for each slot whose waiter has not been claimed.
 * @taken: Non-zero for each slot that is in use.
 * @waiters: The address of the &struct lt_waiter that last took each slot.
 */
struct wait_set_arc {
	struct lt_word LT_OWN_LINE waiting;
	struct lt_word LT_OWN_LINE taken[LT_WORD_BITS];
	struct lt_word LT_OWN_LINE waiters[LT_WORD_BITS];
};

/**
 * struct wait_set - Waiters, ordered by their CPUs' positions in the ring.
 * @arcs: The slots. A small machine touches only the memory of the first arcs.
 *
 * A zeroed set is empty. Every call on one set passes the same number of slots, which
 * is a multiple of LT_WORD_BITS.
 */
struct wait_set {
	struct wait_set_arc arcs[WAIT_SET_MAX_SLOTS / LT_WORD_BITS];
};

static inline unsigned long wait_set_bit(unsigned int slot)
{
	return 1UL << (slot % LT_WORD_BITS);
}

static inline struct lt_word *wait_set_word(struct wait_set *set, unsigned int slot)
{
	return &set->arcs[slot / LT_WORD_BITS].waiting;
}

static inline struct lt_word *wait_set_taken(struct wait_set *set, unsigned int slot)
{
	return &set->arcs[slot / LT_WORD_BITS].taken[slot % LT_WORD_BITS];
}

static inline struct lt_word *wait_set_address(struct wait_set *set, unsigned int slot)
{
	return &set->arcs[slot / LT_WORD_BITS].waiters[slot % LT_WORD_BITS];
}

static inline struct lt_waiter *wait_set_waiter(struct wait_set *set, unsigned int slot)
{
	return (struct lt_waiter *)lt_read(wait_set_address(set, slot));
}

/**
 * wait_set_scan() - Find the first word that has waiters at or after a slot.
 * @set: The wait set.
 * @size: Its number of slots. The search ends there, and does not wrap.
 * @slot: The slot at which the search starts. It is moved to the first slot of that word.
 *
 * Return: The word's bits for those waiters, or 0 if there are none.
 */
static inline unsigned long wait_set_scan(struct wait_set *set, unsigned int size, unsigned int *slot)
{
	unsigned long skipped = wait_set_bit(*slot) - 1, bits;

	for (*slot -= *slot % LT_WORD_BITS; *slot < size; *slot += LT_WORD_BITS, skipped = 0) {
		bits = lt_read(wait_set_word(set, *slot)) & ~skipped;
		if (bits)
			return bits;
	}
	return 0;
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
	unsigned int slot = 0;

	return !wait_set_scan(set, size, &slot);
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
	unsigned int slot = self->position;

	while (lt_read(wait_set_taken(set, slot)) || lt_cmpxchg(wait_set_taken(set, slot), 0, 1)) {
		slot = slot + 1 < size ? slot + 1 : 0;
		if (slot == self->position)
			return false;
	}

	self->slot = slot;
	lt_write(&self->state, VERDICT_NONE);
	/*
	 * A waiter often gets the slot that it had last time. Not storing the same pointer
	 * again leaves the cache line valid in the claimer's cache.
	 */
	if (wait_set_waiter(set, slot) != self)
		lt_write(wait_set_address(set, slot), (unsigned long)self);
	/* This publishes the writes above to wait_set_try_claim(). */
	lt_fetch_add(wait_set_word(set, slot), wait_set_bit(slot));
	return true;
}

static inline bool wait_set_try_claim(struct wait_set *set, unsigned int slot)
{
	return lt_fetch_clear(wait_set_word(set, slot), wait_set_bit(slot)) & wait_set_bit(slot);
}

/**
 * wait_set_claim_after() - Claim the first waiter from a slot to the end of the set.
 * @set: The wait set.
 * @size: Its number of slots.
 * @slot: The slot at which the search starts, which may be @size. It is moved past the
 *	waiter, if there is one.
 *
 * Return: A waiter, to which the caller must give a verdict, or NULL if there is none.
 */
static inline struct lt_waiter *wait_set_claim_after(struct wait_set *set, unsigned int size,
						     unsigned int *slot)
{
	unsigned int found;
	unsigned long bits;

	do {
		found = *slot;
		bits = wait_set_scan(set, size, &found);
		if (!bits)
			return NULL;
		found += lt_lowest_bit(bits);
	} while (!wait_set_try_claim(set, found));

	*slot = found + 1;
	return wait_set_waiter(set, found);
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
	struct lt_waiter *waiter = wait_set_claim_after(set, size, slot);

	if (waiter || !*slot)
		return waiter;
	*slot = 0;
	return wait_set_claim_after(set, size, slot);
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

static inline enum verdict wait_set_await_claimer(struct lt_waiter *self)
{
	enum verdict verdict = VERDICT_NONE;

	while (!verdict && self->claims_are_brief)
		verdict = lt_yield_while(&self->state, VERDICT_NONE, WAIT_SET_OVERDUE_NS);
	while (!verdict) {
		verdict = waiter_spin(self, self->spin_ns) ?: waiter_park(self, WAIT_SET_OVERDUE_NS);
		if (!verdict)
			lt_overdue(self);
	}
	return verdict;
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
	if (!verdict && !wait_set_try_claim(set, self->slot))
		verdict = wait_set_await_claimer(self);
	/* Pairs with wait_set_join(). */
	lt_write_release(wait_set_taken(set, self->slot), 0);
	return verdict;
}

/**
 * wait_set_wait() - Join a set, wait for a verdict if the queue has a head, and leave.
 * @set: The wait set.
 * @size: Its number of slots.
 * @head: The queue's head word.
 * @self: The caller's waiter.
 * @park: Whether to park. Otherwise the waiter spins.
 *
 * The waiter joins and then reads @head; a head clears it and then searches the set.
 * Both writes are fully ordered, so one of the two sees the other.
 *
 * Return: The verdict that the waiter was given. Without one, it is VERDICT_RETRY if
 * there was no head for the waiter's lock, VERDICT_FALL_BACK if the set was full, and
 * VERDICT_NONE if time ran out.
 */
static inline enum verdict wait_set_wait(struct wait_set *set, unsigned int size, struct lt_word *head,
				     struct lt_waiter *self, bool park)
{
	enum verdict verdict;

	if (!wait_set_join(set, size, self))
		return VERDICT_FALL_BACK;
	if (lt_read(head) != (unsigned long)self->lock)
		return wait_set_leave(set, self, VERDICT_NONE) ?: VERDICT_RETRY;

	verdict = park ? waiter_park(self, self->park_ns) : waiter_spin(self, self->spin_ns);
	return wait_set_leave(set, self, verdict);
}

/**
 * wait_set_spin_then_park() - Wait for a verdict, first spinning and then parked.
 * @spinning: The set in which to spin.
 * @parked: The set in which to park. It may be the same one.
 * @size: The number of slots in each.
 * @head: The queue's head word.
 * @self: The caller's waiter.
 *
 * Return: As wait_set_wait(), but VERDICT_FALL_BACK if time ran out.
 */
static inline enum verdict wait_set_spin_then_park(struct wait_set *spinning, struct wait_set *parked,
						   unsigned int size, struct lt_word *head,
						   struct lt_waiter *self)
{
	enum verdict verdict = wait_set_wait(spinning, size, head, self, false);

	/* A head that leaves the lock free for this long is not running. */
	if (!verdict && self->park_ns && !lt_lock_is_free(self))
		verdict = wait_set_wait(parked, size, head, self, true);
	return verdict ?: VERDICT_FALL_BACK;
}

#endif /* LT_WAIT_SET_H */
