/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A waiting room: seats in ring order, which a waiter can leave at any time.
 * TCLocks and CST use it where their papers have an MCS list, which can neither
 * be searched by position nor left early.
 *
 * A seat, as (its bit in taken[], its bit in waiting[]):
 *
 *   empty (0, 0) -- wait_set_join() --> waiting (1, 1) -- wait_set_claim() --> claimed (1, 0)
 *      ^                               |                                  |
 *      |<------ wait_set_leave(), which ---'                                  |
 *      |        claims the seat itself                                    |
 *      `------- wait_set_leave(), once the claimer has given its verdict -----'
 *
 * Whoever clears a waiting bit decides that waiter's fate. Only the waiter
 * frees its seat, so a claimer never mistakes one occupant for the next.
 */
#ifndef LT_WAIT_SET_H
#define LT_WAIT_SET_H

#include "waiter.h"

#ifndef WAIT_SET_MAX_SLOTS
#define WAIT_SET_MAX_SLOTS 512
#endif
#define WAIT_SET_OVERDUE_NS 5000000UL

/* All-zero is empty. Every call passes the same size, a multiple of LT_WORD_BITS. */
struct wait_set {
	struct lt_word waiting[WAIT_SET_MAX_SLOTS / LT_WORD_BITS] LT_OWN_LINE;
	struct lt_word taken[WAIT_SET_MAX_SLOTS / LT_WORD_BITS] LT_OWN_LINE;
	struct lt_word waiters[WAIT_SET_MAX_SLOTS] LT_OWN_LINE;
};

static inline unsigned long wait_set_bit(unsigned int slot)
{
	return 1UL << (slot % LT_WORD_BITS);
}

/* The first seat from @start round the ring whose bit, xor @flip, is set; or @size. */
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

static inline bool wait_set_is_empty(struct wait_set *set, unsigned int size)
{
	unsigned int word;

	for (word = 0; word < size / LT_WORD_BITS; word++)
		if (lt_read(&set->waiting[word]))
			return false;
	return true;
}

/* Takes the free seat nearest after the waiter's position. Fails if the room is full. */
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
	/* A regular finds its name still there, and leaves the line in the claimer's cache. */
	if (lt_read(&set->waiters[slot]) != (unsigned long)self)
		lt_write(&set->waiters[slot], (unsigned long)self);
	/* Publishes the writes above to wait_set_try_claim(). */
	lt_fetch_add(&set->waiting[slot / LT_WORD_BITS], wait_set_bit(slot));
	return true;
}

static inline bool wait_set_try_claim(struct wait_set *set, unsigned int slot)
{
	return lt_fetch_clear(&set->waiting[slot / LT_WORD_BITS], wait_set_bit(slot)) & wait_set_bit(slot);
}

/* Who wait_set_claim() would probably find. For prefetching only. */
static inline struct lt_waiter *wait_set_peek(struct wait_set *set, unsigned int size, unsigned int start)
{
	unsigned int slot = wait_set_search(set->waiting, 0, size, start);

	return slot == size ? NULL : (struct lt_waiter *)lt_read(&set->waiters[slot]);
}

/* Claims the nearest waiter from *@seat on, and moves *@seat past it. It is owed a verdict. */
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

/* Claims one waiter, if there is any, and gives it @verdict. */
static inline bool wait_set_notify(struct wait_set *set, unsigned int size, unsigned int slot,
			     enum verdict verdict)
{
	struct lt_waiter *waiter = wait_set_claim(set, size, &slot);

	if (waiter)
		waiter_tell(waiter, verdict);
	return waiter;
}

/* @verdict is what the waiter has seen so far. Returns VERDICT_NONE if it left unclaimed. */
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

/*
 * Waits in @room for as long as there is a @head: spinning, or else resting.
 *
 * The waiter joins and then reads @head; a head clears it and then searches the
 * room. Both writes are fully ordered, so one of the two sees the other.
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
