// SPDX-License-Identifier: MIT
/*
 * Threads that fight over one process-wide kernel lock, and check their work.
 *
 *   churn fd|mmap THREADS SECONDS
 *
 * fd contends files_struct.file_lock. mmap contends mm_struct.mmap_lock and
 * causes TLB shootdowns. Prints the number of operations.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_THREADS 256
#define MAX_FDS 1024

static void (*operation)(void);
static atomic_bool stop, fd_taken[MAX_FDS];
static atomic_long operations;

static void duplicate_and_close(void)
{
	int fd = dup(STDERR_FILENO);

	if (fd < 0 || fd >= MAX_FDS)
		err(1, "dup");
	if (atomic_exchange(&fd_taken[fd], true))
		errx(1, "two threads were given descriptor %d", fd);
	atomic_store(&fd_taken[fd], false);
	if (close(fd))
		err(1, "close");
}

static void map_and_unmap(void)
{
	volatile char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		err(1, "mmap");
	if ((*page)++)
		errx(1, "a new page was not empty");
	if (munmap((void *)page, 4096))
		err(1, "munmap");
}

/* A scheduler that packs threads onto one CPU would leave nothing to contend. */
static void pin_to_nth_cpu(long n)
{
	cpu_set_t allowed, chosen;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return;
	n %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &chosen);
	}
	sched_setaffinity(0, sizeof(chosen), &chosen);
}

static void *work(void *index)
{
	long done = 0;

	pin_to_nth_cpu((long)index);
	for (; !stop; done++)
		operation();
	operations += done;
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[MAX_THREADS];
	long count = argc == 4 ? atol(argv[2]) : 0;

	if (count < 1 || count > MAX_THREADS || (strcmp(argv[1], "fd") && strcmp(argv[1], "mmap")))
		errx(2, "usage: churn fd|mmap THREADS SECONDS");
	operation = strcmp(argv[1], "fd") ? map_and_unmap : duplicate_and_close;

	for (long i = 0; i < count; i++) {
		if (pthread_create(&threads[i], NULL, work, (void *)i))
			errx(1, "cannot start a thread");
	}
	sleep(atoi(argv[3]));
	stop = true;
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%ld operations\n", operations);
	return 0;
}
