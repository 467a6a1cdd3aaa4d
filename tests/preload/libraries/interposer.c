// SPDX-License-Identifier: MIT
/* Stands in front of glibc's mutexes, as a lock profiler does, and so behind the preload library. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_long locks;

long interposed_locks(void)
{
	return locks;
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	int (*lock)(pthread_mutex_t *) = dlsym(RTLD_NEXT, "pthread_mutex_lock");

	locks++;
	return lock(mutex);
}
