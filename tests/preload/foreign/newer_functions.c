/* SPDX-License-Identifier: MIT */
/* Stands in for the functions that the tests call, and that neither glibc 2.28 nor the library has. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

pid_t gettid(void)
{
	return syscall(SYS_gettid);
}

static struct timespec in_real_time(clockid_t clock, const struct timespec *deadline)
{
	struct timespec given, real;

	if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)
		return (struct timespec){ 0, -1 };
	clock_gettime(clock, &given);
	clock_gettime(CLOCK_REALTIME, &real);

	long ns = (real.tv_sec + deadline->tv_sec - given.tv_sec) * 1000000000 + real.tv_nsec + deadline->tv_nsec - given.tv_nsec;

	return (struct timespec){ ns / 1000000000, ns % 1000000000 };
}

int pthread_mutex_clocklock(pthread_mutex_t *mutex, clockid_t clock, const struct timespec *deadline)
{
	struct timespec real = in_real_time(clock, deadline);

	return pthread_mutex_timedlock(mutex, &real);
}

int pthread_rwlock_clockrdlock(pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline)
{
	struct timespec real = in_real_time(clock, deadline);

	return pthread_rwlock_timedrdlock(lock, &real);
}
