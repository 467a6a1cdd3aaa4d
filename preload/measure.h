/* SPDX-License-Identifier: MIT */
/* Times waits and holds for `locktune probe`, while glibc does the locking. */
#ifndef MEASURE_H
#define MEASURE_H

#include "queues.h"

int measure_wait(struct wait *wait, bool exclusive);
/* Holds are timed only while the lock is watched, that is, while it is contended. */
void measure_hold_begins(struct gate *gate, bool after_wait);
void measure_hold_ends(struct gate *gate);

#endif
