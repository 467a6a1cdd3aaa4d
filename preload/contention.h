/* SPDX-License-Identifier: MIT */
/* The slow paths, which run when a lock is already held or is watched. */
#ifndef CONTENTION_H
#define CONTENTION_H

#include <pthread.h>

#include "queue_table.h"

/* Returns what glibc's lock function would. */
int contended_lock(void *lock, const struct lock_type *type, unsigned long site);
/* Does the same for a reader. @reading needs no adopt(), disown() or release(). */
int contended_read_lock(void *lock, const struct lock_type *reading, unsigned long site);
void contended_unlock(void *lock, const struct lock_type *type);
/* Call it when glibc is about to release the mutex and sleep. */
void before_condition_wait(pthread_mutex_t *mutex);

#endif
