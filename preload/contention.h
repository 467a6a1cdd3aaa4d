/* SPDX-License-Identifier: MIT */
/* The slow paths: what happens to a lock that is taken, or watched. */
#ifndef CONTENTION_H
#define CONTENTION_H

#include <pthread.h>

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

void contention_init(void);

/* Returns what glibc's lock function would. */
int contended_lock(void *lock, const struct lock_type *type, unsigned long site);
/* @reading has is_free(), try_lock() and wait() for a reader. */
int contended_read_lock(void *lock, const struct lock_type *reading, unsigned long site);
void contended_unlock(void *lock, const struct lock_type *type);
/* glibc is about to release the mutex and sleep. */
void before_condition_wait(pthread_mutex_t *mutex);

#endif
