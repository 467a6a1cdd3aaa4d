/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A waiting room: seats in ring order, which a waiter can leave at any time.
 * TCLocks and CST use it where their papers have an MCS list, which can neither
 * be searched by position nor left early.
 *
 * A seat, as (its bit in taken[], its bit in waiting[]):
 *
 *   empty (0, 0) -- room_join() --> waiting (1, 1) -- room_claim() --> claimed (1, 0)
 *      ^                               |                                  |
 *      |<------ room_leave(), which ---'                                  |
 *      |        claims the seat itself                                    |
 *      `------- room_leave(), once the claimer has given its verdict -----'
 *
 * Whoever clears a waiting bit decides that waiter's fate. Only the waiter
 * frees its seat, so a claimer never mistakes one occupant for the next.
 */
#ifndef LT_ROOM_H
#define LT_ROOM_H

#include "waiter.h"

#ifndef ROOM_MAX_SEATS
#define ROOM_MAX_SEATS 512
#endif
#define ROOM_OVERDUE_NS 5000000UL

/* All-zero is empty. Every call passes the same size, a multiple of LT_WORD_BITS. */
struct room {
	struct lt_word waiting[ROOM_MAX_SEATS / LT_WORD_BITS] LT_OWN_LINE;
	struct lt_word taken[ROOM_MAX_SEATS / LT_WORD_BITS] LT_OWN_LINE;
	struct lt_word occupants[ROOM_MAX_SEATS] LT_OWN_LINE;
};

static inline unsigned long room_bit(unsigned int seat)
{
	return 1UL << (seat % LT_WORD_BITS);
}

/* The first seat from @start round the ring whose bit, xor @flip, is set; or @size. */
static inline unsigned int room_search(struct lt_word *map, unsigned long flip,
				       unsigned int size, unsigned int start)
{
	const unsigned long whole_word = ~0UL >> (8 * sizeof(long) - LT_WORD_BITS);
	unsigned int words = size / LT_WORD_BITS, word = start / LT_WORD_BITS, step;
	unsigned long bits = (lt_read(&map[word]) ^ flip) & whole_word;
	unsigned long before = bits & (room_bit(start) - 1);

	bits ^= before;
	for (step = 1; !bits && step <= words; step++) {
		word = word + 1 < words ? word + 1 : 0;
		bits = step < words ? (lt_read(&map[word]) ^ flip) & whole_word : before;
	}
	return bits ? word * LT_WORD_BITS + lt_lowest_bit(bits) : size;
}

static inline bool room_is_empty(struct room *room, unsigned int size)
{
	unsigned int word;

	for (word = 0; word < size / LT_WORD_BITS; word++)
		if (lt_read(&room->waiting[word]))
			return false;
	return true;
}

/* Takes the free seat nearest after the waiter's position. Fails if the room is full. */
static inline bool room_join(struct room *room, unsigned int size, struct lt_waiter *self)
{
	struct lt_word *word;
	unsigned long bits;
	unsigned int seat;

	do {
		seat = room_search(room->taken, ~0UL, size, self->position);
		if (seat == size)
			return false;
		word = &room->taken[seat / LT_WORD_BITS];
		bits = lt_read(word) & ~room_bit(seat);
	} while (lt_cmpxchg(word, bits, bits | room_bit(seat)) != bits);

	self->seat = seat;
	lt_write(&self->state, VERDICT_NONE);
	/* A regular finds its name still there, and leaves the line in the claimer's cache. */
	if (lt_read(&room->occupants[seat]) != (unsigned long)self)
		lt_write(&room->occupants[seat], (unsigned long)self);
	/* Publishes the writes above to room_take(). */
	lt_fetch_add(&room->waiting[seat / LT_WORD_BITS], room_bit(seat));
	return true;
}

static inline bool room_take(struct room *room, unsigned int seat)
{
	return lt_fetch_clear(&room->waiting[seat / LT_WORD_BITS], room_bit(seat)) & room_bit(seat);
}

/* Who room_claim() would probably find. For prefetching only. */
static inline struct lt_waiter *room_peek(struct room *room, unsigned int size, unsigned int start)
{
	unsigned int seat = room_search(room->waiting, 0, size, start);

	return seat == size ? NULL : (struct lt_waiter *)lt_read(&room->occupants[seat]);
}

/* Claims the nearest waiter from *@seat on, and moves *@seat past it. It is owed a verdict. */
static inline struct lt_waiter *room_claim(struct room *room, unsigned int size, unsigned int *seat)
{
	unsigned int found;

	do {
		found = room_search(room->waiting, 0, size, *seat);
		if (found == size)
			return NULL;
	} while (!room_take(room, found));

	*seat = found + 1 < size ? found + 1 : 0;
	return (struct lt_waiter *)lt_read(&room->occupants[found]);
}

/* Claims one waiter, if there is any, and gives it @verdict. */
static inline bool room_call(struct room *room, unsigned int size, unsigned int seat,
			     enum verdict verdict)
{
	struct lt_waiter *waiter = room_claim(room, size, &seat);

	if (waiter)
		waiter_tell(waiter, verdict);
	return waiter;
}

/* @verdict is what the waiter has seen so far. Returns VERDICT_NONE if it left unclaimed. */
static inline enum verdict room_leave(struct room *room, struct lt_waiter *self,
				      enum verdict verdict)
{
	if (!verdict && !room_take(room, self->seat)) {
		for (;;) {
			verdict = waiter_spin(self, self->spin_ns);
			if (!verdict)
				verdict = waiter_rest(self, ROOM_OVERDUE_NS);
			if (verdict)
				break;
			lt_overdue(self);
		}
	}
	lt_fetch_sub(&room->taken[self->seat / LT_WORD_BITS], room_bit(self->seat));
	return verdict;
}

/*
 * Waits in @room for as long as there is a @head: spinning, or else resting.
 *
 * The waiter joins and then reads @head; a head clears it and then searches the
 * room. Both writes are fully ordered, so one of the two sees the other.
 */
static inline enum verdict room_wait(struct room *room, unsigned int size, struct lt_word *head,
				     struct lt_waiter *self, bool resting)
{
	enum verdict verdict;

	if (!room_join(room, size, self))
		return VERDICT_BYPASS;
	if (!lt_read(head))
		return room_leave(room, self, VERDICT_NONE) ?: VERDICT_RETRY;

	verdict = resting ? waiter_rest(self, self->rest_ns) : waiter_spin(self, self->spin_ns);
	return room_leave(room, self, verdict);
}

#endif /* LT_ROOM_H */
