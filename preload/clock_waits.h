/* SPDX-License-Identifier: MIT */
/*
 * The waits whose deadline is on a clock of the caller's choice. glibc has them since 2.30. With an
 * older one they convert the deadline, and so do not follow a clock that is set while they wait.
 */
#ifndef CLOCK_WAITS_H
#define CLOCK_WAITS_H

#include <pthread.h>

int mutex_lock_until(pthread_mutex_t *mutex, clockid_t clock, const struct timespec *deadline);
int rwlock_read_until(pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline);
int rwlock_write_until(pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline);
int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
			 const struct timespec *deadline);

#endif
