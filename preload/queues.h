/* SPDX-License-Identifier: MIT */
/* How a waiter gets a lock under each policy, by way of the lock headers. */
#ifndef QUEUES_H
#define QUEUES_H

#include "gate.h"

/* One wait for a lock. */
struct wait {
	struct thread *self;
	void *lock;
	const struct lock_type *type;
	unsigned long site;
	struct lock_class *class;
	struct gate *gate;
	struct place place;
};

extern HIDDEN unsigned int ring_size;
extern HIDDEN unsigned int room_seats;

/* Spreads the CPUs over a room, so that threads which share one sit side by side. */
static inline unsigned int seat_at(struct place place)
{
	return place.position * room_seats / ring_size;
}

static inline void tally(const struct wait *wait, enum counter counter)
{
	count(wait->class, wait->place, counter, 1);
}

bool queues_init(void);

/* Whether this waiter can join the policy's queue. If nobody can, the lock falls back to stock. */
bool may_queue(const struct wait *wait, enum policy policy);

/* Whether a newcomer may try the lock without queueing. */
bool may_pass_queue(struct thread *self, struct gate *gate, enum policy policy);

/* These return whether the lock was taken. If not, glibc must do the rest of the waiting. */
bool queue_for_lock(const struct wait *wait, enum policy policy);
bool queue_for_reading(const struct wait *wait, enum policy policy);
bool spin_as_guest(const struct wait *wait);

#endif
