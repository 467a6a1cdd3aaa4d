/* SPDX-License-Identifier: MIT */
/* The slow paths: what happens to a lock that is taken, or watched. */
#ifndef CONTENTION_H
#define CONTENTION_H

#include <pthread.h>

#include "gate.h"

/* Returns what glibc's lock function would. */
int contended_lock(void *lock, const struct lock_type *type, unsigned long site);
/* @reading needs nothing from adopt() on. */
int contended_read_lock(void *lock, const struct lock_type *reading, unsigned long site);
void contended_unlock(void *lock, const struct lock_type *type);
/* glibc is about to release the mutex and sleep. */
void before_condition_wait(pthread_mutex_t *mutex);

#endif
