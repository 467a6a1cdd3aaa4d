/* SPDX-License-Identifier: MIT */
/* Times waits, holds and the gaps between them for `locktune probe`, while glibc does the locking. */
#ifndef MEASURE_H
#define MEASURE_H

#include "queues.h"

int measure_wait(struct wait *wait, bool exclusive);
/* Holds are timed only while the lock is watched, that is, while it is contended. */
void measure_arrival(struct meter *meter, void *lock);
void measure_hold_begins(struct meter *meter, struct queue_entry *entry);
/* Releases @lock too, unless @type is NULL. */
void measure_hold_ends(struct meter *meter, struct queue_entry *entry, void *lock,
		       const struct lock_type *type);

#endif
