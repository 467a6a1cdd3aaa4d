/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * This is RON for threads, which share CPUs, migrate and get preempted.
 *
 * ron.h needs one contender per ring position. Here that is whichever thread holds the
 * position's slot, which it keeps if it migrates. A slot's states are:
 *
 *   EMPTY --> WAITING ------ ron_ring_leave() ------> GRANTED --> EMPTY
 *              |   ^                                     ^
 *    time is up|   |the CPU's next thread                |the granter leaves
 *              v   |takes over the slot                  |on its behalf
 *            ABANDONED ----------------------------------'
 */
#ifndef LT_RON_THREADS_H
#define LT_RON_THREADS_H

#include "ron.h"
#include "waiter.h"

/**
 * enum ron_form - What a thread does when its CPU's slot is taken.
 * @RON_PLAIN: It falls back to the stock wait, since there are evidently too few CPUs.
 * @RON_TICKET: It yields until its turn, first come first served on that CPU.
 * @RON_PLOCK: It yields until the slot is empty, so the scheduler picks the next
 *	thread.
 */
enum ron_form { RON_PLAIN, RON_TICKET, RON_PLOCK };
enum ron_slot_state { RON_EMPTY, RON_WAITING, RON_GRANTED, RON_ABANDONED };

/**
 * struct ron_slot - One position of a ring.
 * @state: An &enum ron_slot_state.
 * @next_ticket: Under RON_TICKET, the ticket that the next thread draws.
 * @serving: Under RON_TICKET, the ticket whose thread may take the slot.
 *
 * A ring is one zeroed block of ron_ring_bytes(), which holds a slot for each position
 * and then the &struct ron_lock.
 */
struct ron_slot {
	struct lt_word state;
	struct lt_word next_ticket;
	struct lt_word serving;
} LT_OWN_LINE;

/**
 * struct ron_turn - One thread's way through a ring.
 * @ring: The ring.
 * @size: Its number of positions.
 * @position: The position of the CPU on which the thread arrived.
 * @form: The form of RON.
 * @ticket: The ticket that ron_ring_enter() drew. The caller sets the other fields.
 */
struct ron_turn {
	struct ron_slot *ring;
	unsigned int size;
	unsigned int position;
	enum ron_form form;
	unsigned long ticket;
};

/**
 * ron_ring_bytes() - Compute the size of a ring.
 * @size: Its number of positions.
 *
 * Return: The number of bytes to allocate.
 */
static inline unsigned long ron_ring_bytes(unsigned int size)
{
	return size * sizeof(struct ron_slot) + sizeof(struct ron_lock) +
	       RON_WORDS(size) * sizeof(struct lt_word);
}

static inline struct ron_lock *ron_ring_lock(struct ron_slot *ring, unsigned int size)
{
	return (struct ron_lock *)(ring + size);
}

/**
 * ron_ring_is_busy() - Tell whether a thread has the turn.
 * @ring: The ring.
 * @size: Its number of positions.
 *
 * Return: A hint, which may be out of date.
 */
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

/**
 * ron_ring_enter() - Wait for the turn to go for the stock lock.
 * @turn: The ring, and the caller's place in it.
 * @self: The caller's waiter, which gives the time limits.
 *
 * Return: VERDICT_HEAD or VERDICT_CHOSEN, which need a ron_ring_leave(), or
 * VERDICT_FALL_BACK.
 */
static inline enum verdict ron_ring_enter(struct ron_turn *turn, struct lt_waiter *self)
{
	enum verdict verdict = VERDICT_FALL_BACK;

	if (turn->form != RON_TICKET || ron_await_ticket(turn, self))
		verdict = ron_await_slot(turn, self);
	if (verdict == VERDICT_FALL_BACK)
		ron_retire_ticket(turn);
	return verdict;
}

/**
 * ron_ring_leave() - Pass the turn to the next slot whose thread still waits.
 * @turn: What the caller passed to ron_ring_enter().
 */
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
