/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * RON for threads, which share CPUs, migrate and get preempted.
 *
 * ron.h wants one contender per ring position. Here that is whichever thread
 * holds the position's seat, which it keeps if it migrates. The forms differ in
 * what a thread does when the seat is taken:
 *
 *   RON_PLAIN   leaves for the stock wait, since CPUs are evidently short
 *   RON_TICKET  yields until its turn, first come first served on that CPU
 *   RON_PLOCK   yields until the seat is empty, so the scheduler picks
 *
 *   EMPTY --> WAITING ------ ron_ring_leave() ------> GRANTED --> EMPTY
 *              |   ^                                     ^
 *    time is up|   |the CPU's next thread                |the granter leaves
 *              v   |takes over the place                 |in its stead
 *            ABANDONED ----------------------------------'
 */
#ifndef LT_RON_THREADS_H
#define LT_RON_THREADS_H

#include "ron.h"
#include "waiter.h"

enum ron_form { RON_PLAIN, RON_TICKET, RON_PLOCK };
enum ron_slot_state { RON_EMPTY, RON_WAITING, RON_GRANTED, RON_ABANDONED };

/* A ring is one all-zero block of ron_ring_bytes(): a seat per position, then the lock. */
struct ron_slot {
	struct lt_word state;
	struct lt_word next_ticket;
	struct lt_word serving;
} LT_OWN_LINE;

/* One thread's passage. The caller sets all but the ticket. */
struct ron_turn {
	struct ron_slot *ring;
	unsigned int size;
	unsigned int position;
	enum ron_form form;
	unsigned long ticket;
};

static inline unsigned long ron_ring_bytes(unsigned int size)
{
	return size * sizeof(struct ron_slot) + sizeof(struct ron_lock) +
	       RON_WORDS(size) * sizeof(struct lt_word);
}

static inline struct ron_lock *ron_ring_lock(struct ron_slot *ring, unsigned int size)
{
	return (struct ron_lock *)(ring + size);
}

static inline bool ron_ring_is_busy(struct ron_slot *ring, unsigned int size)
{
	return lt_read(&ron_ring_lock(ring, size)->count);
}

static inline bool ron_await_ticket(struct ron_turn *turn, struct lt_waiter *self)
{
	struct ron_slot *slot = &turn->ring[turn->position];
	unsigned long serving, seen;

	turn->ticket = lt_fetch_add(&slot->next_ticket, 1);
	for (serving = lt_read(&slot->serving); (long)(serving - turn->ticket) < 0; serving = seen) {
		seen = lt_yield_while(&slot->serving, serving, self->park_ns);
		if (seen == serving)
			return false;
	}
	return true;
}

/* A thread that gave up also calls this, and so skips whichever ticket was stuck before it. */
static inline void ron_retire_ticket(struct ron_turn *turn)
{
	struct lt_word *word = &turn->ring[turn->position].serving;
	unsigned long serving;

	if (turn->form != RON_TICKET)
		return;
	do {
		serving = lt_read(word);
	} while ((long)(serving - turn->ticket) <= 0 &&
		 lt_cmpxchg(word, serving, turn->ticket + 1) != serving);
}

static inline enum verdict ron_await_slot(struct ron_turn *turn, struct lt_waiter *self)
{
	struct lt_word *state = &turn->ring[turn->position].state;
	bool yields = turn->form != RON_PLAIN;
	unsigned long found;

	for (;;) {
		found = lt_read(state);
		if (found == RON_EMPTY || found == RON_ABANDONED) {
			if (lt_cmpxchg(state, found, RON_WAITING) == found)
				break;
		} else if (!yields || lt_yield_while(state, found, self->park_ns) == found) {
			return VERDICT_FALL_BACK;
		}
	}
	if (found == RON_EMPTY &&
	    !ron_enqueue(ron_ring_lock(turn->ring, turn->size), turn->position))
		return VERDICT_HEAD;

	found = yields ? lt_yield_while(state, RON_WAITING, self->park_ns) :
			 lt_spin_while(state, RON_WAITING, self->spin_ns);
	if (found == RON_WAITING && lt_cmpxchg(state, RON_WAITING, RON_ABANDONED) == RON_WAITING)
		return VERDICT_FALL_BACK;
	return VERDICT_CHOSEN;
}

/* Returns VERDICT_HEAD or VERDICT_CHOSEN, which need a ron_ring_leave(), or VERDICT_FALL_BACK. */
static inline enum verdict ron_ring_enter(struct ron_turn *turn, struct lt_waiter *self)
{
	enum verdict verdict = VERDICT_FALL_BACK;

	if (turn->form != RON_TICKET || ron_await_ticket(turn, self))
		verdict = ron_await_slot(turn, self);
	if (verdict == VERDICT_FALL_BACK)
		ron_retire_ticket(turn);
	return verdict;
}

static inline void ron_ring_leave(struct ron_turn *turn)
{
	unsigned int position = turn->position, next;
	bool abandoned;

	do {
		next = ron_leave(ron_ring_lock(turn->ring, turn->size), turn->size, position);
		/* Either this exchange sees ABANDONED, or the waiter's attempt to abandon fails. */
		abandoned = next != RON_NOBODY &&
			    lt_xchg(&turn->ring[next].state, RON_GRANTED) == RON_ABANDONED;
		lt_write_release(&turn->ring[position].state, RON_EMPTY);
		position = next;
	} while (abandoned);
	ron_retire_ticket(turn);
}

#endif /* LT_RON_THREADS_H */
