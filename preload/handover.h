/* SPDX-License-Identifier: MIT */
/*
 * Times a sample of a lock's handovers, under every policy and under none. A handover lasts from
 * the holder's unlock call until a thread that was already waiting has the lock.
 *
 *	idle --a waiter asks--> wanted --an unlock--> the time of that unlock --+--> idle
 *
 * The last step is taken by the waiter that gets the lock, which counts the time. If a newcomer gets
 * it first, that is no handover, and the newcomer's own unlock takes the step without counting.
 * Asking makes the lock watched, so that both unlocks are seen.
 */
#ifndef HANDOVER_H
#define HANDOVER_H

#include "queues.h"

/* Call it as a wait for an exclusive lock begins. Now and then it asks for a handover to be timed. */
void handover_consider_timing(const struct wait *wait);
/* Call it before the lock is released. If it returns true, the lock must stay watched. */
bool handover_begins(const void *lock);
/* Call it once a wait has ended with the lock. */
void handover_ends(const struct wait *wait);
/* Call it before glibc releases the lock unseen. */
void handover_abandon(const void *lock);

#endif
