/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A waiter is one thread's wait in a queue that stands in front of a stock lock.
 *
 * The stock lock alone gives exclusion. A queue decides which waiter, its head, goes for that
 * lock next. Every wait in a queue is bounded and may fall back to the stock lock's own wait.
 * So a head that is stopped delays others but never deadlocks them, and a lock can change
 * queues at any moment.
 *
 * A waiter first spins, and may then park: it gives up the CPU, by sleeping or by yielding. Its
 * wait ends with a verdict. Its state word changes as follows:
 *
 *   VERDICT_NONE <-- the waiter, by compare-and-swap --> VERDICT_SLEEPING
 *       |                                                    |
 *       |----------- waiter_tell(), by exchange -------------'--> a verdict
 *       `----------- waiter_tell_awake(), by a store -----------> a verdict
 */
#ifndef LT_WAITER_H
#define LT_WAITER_H

#include "platform.h"

/**
 * enum verdict - How a wait in a queue has ended.
 * @VERDICT_NONE: It has not ended, and the waiter is awake.
 * @VERDICT_SLEEPING: It has not ended, and the waiter is asleep. No function returns
 *	this.
 * @VERDICT_RETRY: The head has gone. The waiter must succeed it, or make sure that
 *	another has.
 * @VERDICT_HEAD: There was no head, and the waiter has become the head. Under TCLocks,
 *	the last head may also have made it so.
 * @VERDICT_CHOSEN: The last head has made the waiter the head.
 * @VERDICT_SERVED: A combiner has run the waiter's critical section.
 * @VERDICT_HOLDER: A combiner has begun the section, and the waiter now holds the lock
 *	and must finish it.
 * @VERDICT_FALL_BACK: The waiter must use the stock lock's own wait.
 */
enum verdict {
	VERDICT_NONE,
	VERDICT_SLEEPING,
	VERDICT_RETRY,
	VERDICT_HEAD,
	VERDICT_CHOSEN,
	VERDICT_SERVED,
	VERDICT_HOLDER,
	VERDICT_FALL_BACK,
};

/**
 * struct lt_waiter - One thread's wait in a queue.
 * @state: An &enum verdict.
 * @lock: The stock lock that the thread waits for.
 * @position: Its CPU's place in the ring, scaled to the size of a wait set.
 * @slot: The slot that it took in a wait set.
 * @spin_ns: How long it spins.
 * @park_ns: How long it may then park, or 0 if it may not.
 * @may_sleep: Whether it parks by sleeping. Otherwise it yields.
 * @parked: Set once it has parked.
 * @claims_are_brief: Whether whoever claims it cannot be held up before giving the
 *	verdict. Once claimed, the waiter then stays awake.
 * @turns: Under CST, the turns that came before this waiter's without a break.
 * @node_turns: The last so many of those, which were on its node.
 * @sent_ns: When its predecessor passed it the turn, if that was timed, or else 0.
 *
 * A predecessor writes the last three with the verdict, so that they all arrive in one
 * cache line. Other threads may read a waiter after it has left, so its memory must stay
 * mapped.
 */
struct lt_waiter {
	struct lt_word state;
	void *lock;
	unsigned int position;
	unsigned int slot;
	unsigned long spin_ns;
	unsigned long park_ns;
	bool may_sleep;
	bool parked;
	bool claims_are_brief;
	unsigned int turns;
	unsigned int node_turns;
	unsigned long sent_ns;
} LT_OWN_LINE;

/*
 * Whoever includes the queues supplies the functions below.
 *
 * The first three wait by spinning, yielding and sleeping. Each waits while the word, or the
 * waiter's state, holds @value, and for about @ns at most. Each returns what it read last, with
 * acquire ordering, and may end early. lt_wake() ends a sleep.
 */
unsigned long lt_spin_while(struct lt_word *word, unsigned long value, unsigned long ns);
unsigned long lt_yield_while(struct lt_word *word, unsigned long value, unsigned long ns);
unsigned long lt_sleep_while(struct lt_waiter *waiter, unsigned long value, unsigned long ns);
void lt_wake(struct lt_waiter *waiter);
/* Returns whether the waiter's lock seems free. It must not write to the lock. */
bool lt_lock_is_free(struct lt_waiter *waiter);
/* Is called when the waiter was claimed long ago, and still has no verdict. */
void lt_overdue(struct lt_waiter *waiter);
/* Returns zeroed memory that is aligned to a cache line, or NULL. */
void *lt_zalloc(unsigned long bytes);

/**
 * waiter_spin() - Spin until there is a verdict.
 * @self: The caller's waiter.
 * @ns: The time limit.
 *
 * Return: The verdict, or VERDICT_NONE if none came.
 */
static inline enum verdict waiter_spin(struct lt_waiter *self, unsigned long ns)
{
	return lt_spin_while(&self->state, VERDICT_NONE, ns);
}

/**
 * waiter_park() - Wait for a verdict off the CPU.
 * @self: The caller's waiter.
 * @ns: The time limit.
 *
 * Return: The verdict, or VERDICT_NONE if none came.
 */
static inline enum verdict waiter_park(struct lt_waiter *self, unsigned long ns)
{
	unsigned long state;

	self->parked = true;
	if (!self->may_sleep)
		return lt_yield_while(&self->state, VERDICT_NONE, ns);

	state = lt_cmpxchg(&self->state, VERDICT_NONE, VERDICT_SLEEPING);
	if (state == VERDICT_NONE)
		state = lt_sleep_while(self, VERDICT_SLEEPING, ns);
	if (state == VERDICT_SLEEPING)
		state = lt_cmpxchg(&self->state, VERDICT_SLEEPING, VERDICT_NONE);
	return state == VERDICT_SLEEPING ? VERDICT_NONE : state;
}

/**
 * waiter_tell() - Give a waiter its verdict, and wake it if it sleeps.
 * @waiter: A waiter that the caller has claimed.
 * @verdict: The verdict.
 *
 * The exchange either comes before the waiter's move to VERDICT_SLEEPING and makes that
 * fail, or comes after it and sees it.
 */
static inline void waiter_tell(struct lt_waiter *waiter, enum verdict verdict)
{
	if (lt_xchg(&waiter->state, verdict) == VERDICT_SLEEPING)
		lt_wake(waiter);
}

/**
 * waiter_tell_awake() - Give its verdict to a waiter that cannot be asleep.
 * @waiter: A waiter that the caller has claimed.
 * @verdict: The verdict.
 *
 * Unlike waiter_tell(), this does not wait for the waiter's cache line.
 */
static inline void waiter_tell_awake(struct lt_waiter *waiter, enum verdict verdict)
{
	/* Pairs with the acquire in the functions that wait. */
	lt_write_release(&waiter->state, verdict);
}

/**
 * try_become_head() - Become a queue's head if it has none.
 * @head: The queue's head word. It holds the address of the lock that the head is going
 *	for, or 0 while there is no head.
 * @lock: The caller's lock.
 *
 * The word stays as it is while one head hands over to the next. So waiters only read
 * it, and it also tells them whether the queue is serving their lock.
 *
 * Return: True if the caller is now the head.
 */
static inline bool try_become_head(struct lt_word *head, const void *lock)
{
	return !lt_read(head) && !lt_cmpxchg(head, 0, (unsigned long)lock);
}

/**
 * serves_other_lock() - Tell whether a queue's head is going for another lock.
 * @head: The queue's head word.
 * @lock: The caller's lock.
 *
 * Return: A hint, which may be out of date.
 */
static inline bool serves_other_lock(struct lt_word *head, const void *lock)
{
	unsigned long served = lt_read(head);

	return served && served != (unsigned long)lock;
}

/**
 * made_on_demand() - Get memory that is allocated on first use, without waiting.
 * @pointer: The word that holds the memory's address, and that starts as 0.
 * @bytes: The size to allocate, or 0 to allocate nothing.
 *
 * Return: The memory, or NULL if there is none or another thread is allocating it.
 */
static inline void *made_on_demand(struct lt_word *pointer, unsigned long bytes)
{
	const unsigned long being_made = 1;
	unsigned long found = lt_read_acquire(pointer);

	if (!found && bytes && !lt_cmpxchg(pointer, 0, being_made)) {
		found = (unsigned long)lt_zalloc(bytes);
		lt_xchg(pointer, found);
	}
	return found == being_made ? NULL : (void *)found;
}

/**
 * made_already() - Get the memory that made_on_demand() has allocated.
 * @pointer: The word that holds the memory's address.
 *
 * Return: The memory, or NULL if there is none yet.
 */
static inline void *made_already(struct lt_word *pointer)
{
	return made_on_demand(pointer, 0);
}

#endif /* LT_WAITER_H */
