// SPDX-License-Identifier: MIT
/*
 * Counts under each kind of lock, for tools that have to see the lock calls. With an argument it
 * also has a real race.
 */
#include <pthread.h>
#include <stdio.h>

#define THREADS 4
#define ROUNDS 5000

/* From libraries/interposer.c, if the program is linked with that. */
__attribute__((weak)) long interposed_locks(void);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_arrived = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spinlock;
static volatile long arrived, under_mutex, under_rwlock, under_spinlock, unguarded;

static void *work(void *races)
{
	pthread_mutex_lock(&mutex);
	if (++arrived == THREADS)
		pthread_cond_broadcast(&all_arrived);
	while (arrived < THREADS)
		pthread_cond_wait(&all_arrived, &mutex);
	pthread_mutex_unlock(&mutex);

	for (int i = 0; i < ROUNDS; i++) {
		pthread_mutex_lock(&mutex);
		under_mutex++;
		pthread_mutex_unlock(&mutex);
		pthread_rwlock_wrlock(&rwlock);
		under_rwlock++;
		pthread_rwlock_unlock(&rwlock);
		pthread_spin_lock(&spinlock);
		under_spinlock++;
		pthread_spin_unlock(&spinlock);
	}
	if (races)
		unguarded++;
	return NULL;
}

int main(int, char **argv)
{
	pthread_t threads[THREADS];

	pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, argv[1]);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	if (interposed_locks && interposed_locks() == THREADS * (ROUNDS + 1))
		puts("every lock was seen");
	return under_mutex + under_rwlock + under_spinlock != 3 * THREADS * ROUNDS;
}
