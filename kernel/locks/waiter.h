/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * One thread's wait in a queue that stands in front of a stock lock.
 *
 * The stock lock alone gives exclusion. A queue decides which waiter, its head,
 * goes for that lock next. Every wait in a queue is bounded and may end in the
 * stock lock's own wait, so a head that is stopped delays others but never
 * deadlocks them, and a lock can change queues at any moment.
 *
 *   SPINNING <-- the waiter, by compare-and-swap --> PARKED
 *       |                                              |
 *       `-------- waiter_tell(), by exchange ----------'--> a verdict
 */
#ifndef LT_WAITER_H
#define LT_WAITER_H

#include "platform.h"

enum verdict {
	VERDICT_NONE,	/* still spinning */
	VERDICT_SLEEPING,	/* none yet either; never returned */
	VERDICT_RETRY,	/* the head has gone: succeed it, or make sure that someone has */
	VERDICT_HEAD,	/* there was no head, and now the waiter is it */
	VERDICT_CHOSEN,	/* the last head made it the head */
	VERDICT_SERVED,	/* its critical section has been run */
	VERDICT_HOLDER,	/* its section was begun, and it holds the lock */
	VERDICT_FALL_BACK,	/* it must use the stock wait */
};

/* Others may read a waiter after it has left, so its memory must stay mapped. */
struct lt_waiter {
	struct lt_word state;
	void *lock;
	unsigned int position;	/* its CPU's place in the ring, scaled to the room's size */
	unsigned int slot;
	unsigned long spin_ns;
	unsigned long park_ns;	/* how long it may then wait off the CPU; 0 for not at all */
	bool may_sleep;		/* otherwise it rests by yielding */
	bool parked;
} LT_OWN_LINE;

/*
 * Whoever includes the queues supplies these. The three waits last while @word
 * holds @value, for about @ns at most, and return what they read last, with
 * acquire ordering. They may end early.
 */
unsigned long lt_spin_while(struct lt_word *word, unsigned long value, unsigned long ns);
unsigned long lt_yield_while(struct lt_word *word, unsigned long value, unsigned long ns);
unsigned long lt_sleep_while(struct lt_waiter *waiter, unsigned long value, unsigned long ns);
void lt_wake(struct lt_waiter *waiter);
/* A hint, which must not write to the lock. */
bool lt_lock_is_free(struct lt_waiter *waiter);
/* The waiter was claimed long ago, and still has no verdict. */
void lt_overdue(struct lt_waiter *waiter);
/* Zeroed and aligned to a cache line, or NULL. */
void *lt_zalloc(unsigned long bytes);

static inline enum verdict waiter_spin(struct lt_waiter *self, unsigned long ns)
{
	return lt_spin_while(&self->state, VERDICT_NONE, ns);
}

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

/* The exchange either comes before the waiter's move to PARKED and stops it, or sees it. */
static inline void waiter_tell(struct lt_waiter *waiter, enum verdict verdict)
{
	if (lt_xchg(&waiter->state, verdict) == VERDICT_SLEEPING)
		lt_wake(waiter);
}

/* @head is non-zero while a queue has a head. */
static inline bool try_become_head(struct lt_word *head)
{
	return !lt_read(head) && !lt_cmpxchg(head, 0, 1);
}

/* Returns the memory that @pointer owns, making it on first use; NULL if it cannot be had now. */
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

static inline void *made_already(struct lt_word *pointer)
{
	return made_on_demand(pointer, 0);
}

#endif /* LT_WAITER_H */
