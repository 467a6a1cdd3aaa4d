// SPDX-License-Identifier: MIT
/*
 * Three threads contend for a lock with a known name.
 *
 * contend        hot_lock, until stdin closes
 * contend sleep  slow_lock, 20 times each, sleeping for 1 ms while they hold it
 * contend hog    slow_lock, which the first thread holds until it is killed
 * contend stuck  no lock: it sleeps uninterruptibly in vfork until stdin closes
 *
 * Three macros each add something that makes delegation doubtful, though it is never run.
 * RAW_CALL adds a system call instruction outside libc, GENERATED maps executable memory that no
 * file backs, and LOOKS_UP gets the function of that name from dlsym().
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS 3
#define LINES 32

pthread_mutex_t hot_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t slow_lock = PTHREAD_MUTEX_INITIALIZER;

static volatile long lines[LINES][8];
static atomic_long sections;
static atomic_bool stop;

/* On a busy machine the scheduler may put all threads on one CPU, where they seldom contend. */
static void move_to_own_cpu(void)
{
	static atomic_int arrivals;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(arrivals++ % sysconf(_SC_NPROCESSORS_ONLN), &set);
	sched_setaffinity(0, sizeof(set), &set);
}

static void *hammer(void *unused)
{
	long count = 0;

	move_to_own_cpu();
	for (; !stop; count++) {
		pthread_mutex_lock(&hot_lock);
		for (int i = 0; i < LINES; i++)
			lines[i][0]++;
		pthread_mutex_unlock(&hot_lock);
	}
	sections += count;
	return unused;
}

static void *sleep_while_holding(void *unused)
{
	for (int i = 0; i < 20; i++) {
		pthread_mutex_lock(&slow_lock);
		usleep(1000);
		pthread_mutex_unlock(&slow_lock);
		usleep(100);
	}
	return unused;
}

#ifdef RAW_CALL
__asm__(".text; raw_sigaction: mov $13, %eax; syscall; ret");
#endif

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];

#ifdef GENERATED
	mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#endif
#ifdef LOOKS_UP
	if (!dlsym(dlopen("libc.so.6", RTLD_NOW), LOOKS_UP))
		return 1;
#endif
	if (argc > 1 && !strcmp(argv[1], "stuck")) {
		char byte;

		if (!vfork())
			_exit(read(STDIN_FILENO, &byte, 1) != 0);
		return 0;
	}
	if (argc > 1 && !strcmp(argv[1], "hog"))
		pthread_mutex_lock(&slow_lock);
	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, argc > 1 ? sleep_while_holding : hammer, argv))
			return 2;
	while (argc == 1 && getchar() != EOF)
		;
	stop = 1;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return lines[LINES - 1][0] != sections;
}
