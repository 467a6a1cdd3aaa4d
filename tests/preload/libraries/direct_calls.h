/* SPDX-License-Identifier: MIT */
/* The functions of a plugin that calls glibc directly. It defines GLIBCS() to find them. */
#include <pthread.h>

int try_writing(pthread_rwlock_t *rwlock)
{
	return GLIBCS(pthread_rwlock_trywrlock)(rwlock) ?: GLIBCS(pthread_rwlock_unlock)(rwlock);
}

int wait_to_write(pthread_rwlock_t *rwlock)
{
	return GLIBCS(pthread_rwlock_wrlock)(rwlock) ?: GLIBCS(pthread_rwlock_unlock)(rwlock);
}

/* A free lock is taken even after its deadline. */
int write_by_deadline(pthread_rwlock_t *rwlock)
{
	return GLIBCS(pthread_rwlock_timedwrlock)(rwlock, &(struct timespec){ 1, 0 }) ?:
	       GLIBCS(pthread_rwlock_unlock)(rwlock);
}

int write_by_clock(pthread_rwlock_t *rwlock)
{
	return GLIBCS(pthread_rwlock_clockwrlock)(rwlock, CLOCK_MONOTONIC, &(struct timespec){ 1, 0 }) ?:
	       GLIBCS(pthread_rwlock_unlock)(rwlock);
}

int send_signal(pthread_cond_t *condition)
{
	return GLIBCS(pthread_cond_signal)(condition);
}
