/* SPDX-License-Identifier: MIT */
/* What the load generators share: values that can be checked, and timed threads. */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 1024
#define VALUE_BYTES 100

static atomic_bool stop;
static atomic_long operations;

/* Letters that all depend on the seed, so that a torn or misplaced value shows. */
static void make_value(char value[VALUE_BYTES], unsigned long seed)
{
	for (int i = 0; i < VALUE_BYTES; i++) {
		seed = seed * 6364136223846793005UL + 1442695040888963407UL;
		value[i] = 'a' + (seed >> 60);
	}
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Gives each thread its index, and prints the operations per second. */
static void run_load(void *(*work)(void *), int count, double seconds)
{
	pthread_t threads[MAX_THREADS];
	double started = now();

	if (count < 1 || count > MAX_THREADS || seconds <= 0)
		errx(2, "it takes 1 to %d threads, and some time", MAX_THREADS);
	for (long i = 0; i < count; i++) {
		if (pthread_create(&threads[i], NULL, work, (void *)i))
			errx(1, "cannot start a thread");
	}
	usleep(seconds * 1e6);
	stop = true;
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%.0f\n", operations / (now() - started));
}
