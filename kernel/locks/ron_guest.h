/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * RON among vCPUs, any of which the host may stop running. A waiter can give up, and the holder can
 * pass over a waiter that is not running.
 *
 * Neither takes the waiter out of the queue, since that would race with the choice of a successor.
 * The waiter's position is still chosen in its turn. The holder then finds that nobody will use
 * the turn, and leaves the queue once more, in the waiter's name.
 *
 *                         time-out                     chosen
 *   ARRIVING --> WAITING ---------> ABSENT ------------------------> GRANTED, and unused
 *       |         |   `-- chosen while not running --> DISMISSED
 *       `---------`------ chosen --------------------> GRANTED
 *
 * Only a waiter that has been counted can be left for, so one that is ARRIVING is always granted.
 */
#ifndef LT_RON_GUEST_H
#define LT_RON_GUEST_H

#include "ron.h"

enum ron_guest_state {
	RON_ARRIVING,
	RON_WAITING,
	RON_GRANTED,
	RON_ABSENT,
	RON_DISMISSED,
};

/**
 * ron_guest_is_absent() - Test whether a waiter's position is still in a queue that it gave up on.
 * @state: The waiter's state. It must not join any queue while this is true.
 *
 * Return: True if it is.
 */
static inline bool ron_guest_is_absent(struct lt_word *state)
{
	return lt_read(state) == RON_ABSENT;
}

/**
 * ron_guest_join() - Join the queue.
 * @lock: The queue.
 * @position: The caller's ring position.
 * @state: The state that belongs to that position.
 *
 * Return: True if the caller must wait while its state is RON_WAITING, false if it holds the lock.
 */
static inline bool ron_guest_join(struct ron_lock *lock, unsigned int position, struct lt_word *state)
{
	/* The announcement that follows orders this before any offer. */
	lt_write(state, RON_ARRIVING);
	return ron_enqueue(lock, position) && lt_cmpxchg(state, RON_ARRIVING, RON_WAITING) == RON_ARRIVING;
}

/**
 * ron_guest_stop_waiting() - End a wait, whether or not its turn has come.
 * @state: The waiter's state.
 *
 * Return: RON_GRANTED if the caller holds the lock. Otherwise it is RON_ABSENT or RON_DISMISSED,
 * and another leaves the queue in the caller's name.
 */
static inline enum ron_guest_state ron_guest_stop_waiting(struct lt_word *state)
{
	/* Pairs with the exchange in ron_guest_offer(). */
	unsigned long found = lt_read_acquire(state);

	if (found == RON_WAITING)
		found = lt_cmpxchg(state, RON_WAITING, RON_ABSENT);
	return found == RON_WAITING ? RON_ABSENT : found;
}

/**
 * ron_guest_offer() - Pass the lock to the chosen successor, if it can use it.
 * @state: The state of the position that ron_leave() or ron_reserve() returned.
 * @is_running: Whether that position's vCPU seems to be running.
 *
 * Return: False if the caller must ron_leave() from that position, and offer again.
 */
static inline bool ron_guest_offer(struct lt_word *state, bool is_running)
{
	if (!is_running && lt_cmpxchg(state, RON_WAITING, RON_DISMISSED) == RON_WAITING)
		return false;
	return lt_xchg(state, RON_GRANTED) != RON_ABSENT;
}

#endif /* LT_RON_GUEST_H */
