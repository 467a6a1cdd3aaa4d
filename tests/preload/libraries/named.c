// SPDX-License-Identifier: MIT
/* A lock whose name must include its library's. */
#include <pthread.h>

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

pthread_mutex_t *lock_in_library(void)
{
	return &library_lock;
}
