// SPDX-License-Identifier: MIT
/*
 * Stages a queue, and prints the CPUs in the order in which their waits ended,
 * with the holder where it let go. "2@1" ran on the thread of CPU 1, and "2!"
 * was ended by a signal.
 *
 * An emulated CPU can stall past the module's bounded waits. Such a take is
 * discarded, whatever its order; the first one that was in time is the result.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

/* After so long a waiter leaves for the stock queue. */
#define SPINLOCK_WAIT_US 2000
#define SLEEPING_WAIT_US 10000
#define GAPS_PER_WAIT 20

static struct stage {
	pthread_barrier_t ready;
	struct table_part parts[MAX_TASKS];
} *stage;
static pid_t actors[MAX_TASKS];

static void act(const struct options *options, int fd, const char *cpu, struct table_part part)
{
	if (!pin_to(atoi(cpu)))
		err(2, "CPU %s", cpu);
	if (strchr(cpu, '+'))
		become_stranger(options->stranger ?: "uid");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* This also maps the page, which a killed task could no longer do. */
	stage->parts[part.turn] = part;
	pthread_barrier_wait(&stage->ready);
	if (ioctl(fd, TABLE_PLAY, &stage->parts[part.turn]))
		err(2, "a scene on %s", part.lock);
	_exit(0);
}

static void play(const struct options *options, char **cpus, struct table_part part)
{
	int fd = open_table(), status;
	pthread_barrierattr_t attributes;

	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&stage->ready, &attributes, part.cast);
	for (; part.turn < part.cast; part.turn++) {
		actors[part.turn] = fork();
		if (actors[part.turn] < 0)
			err(2, "fork");
		if (!actors[part.turn])
			act(options, fd, cpus[part.turn], part);
	}
	while (wait(&status) > 0) {
		if (status && status != options->signal)
			errx(2, "an actor ended with status %#x", status);
	}
	close(fd);
}

static bool was_in_time(const struct options *options, int cast, unsigned long wait_us)
{
	bool late = false;
	int guests = 0;

	for (struct table_part *part = stage->parts; part < stage->parts + cast; part++) {
		fail_on(part->seen & options->never, "saw");
		guests += !!(part->seen & BIT(SAW_DELEGATION));
		late |= part->waited_ns > wait_us * 1000;
	}
	if (options->guests)
		return guests >= options->guests;
	return !late || options->linger;
}

static void print_order(int cast, char **cpus)
{
	for (int place = 0; place < cast; place++) {
		int turn = 0;

		while ((int)stage->parts[turn].place != place)
			turn++;
		printf("%s%s", place ? " " : "", cpus[turn]);
		for (int host = 0; host < cast; host++) {
			if (host != turn && stage->parts[turn].thread == actors[host])
				printf("@%s", cpus[host]);
		}
		if (stage->parts[turn].seen & BIT(SAW_SIGNAL))
			putchar('!');
	}
	putchar('\n');
}

int scene(const struct options *options, int count, char **words)
{
	unsigned long wait_us = strstr(words[0], "spinlock") ? SPINLOCK_WAIT_US : SLEEPING_WAIT_US;
	struct table_part part = {
		.cast = count - 1,
		.gap_us = wait_us / GAPS_PER_WAIT,
		.signal = options->signal,
		.linger = options->linger,
	};
	double deadline = now_s() + PATIENCE_S;
	bool in_time;

	if (part.cast > MAX_TASKS)
		errx(2, "a scene has at most %d tasks", MAX_TASKS);
	copy_name(part.lock, words[0]);
	stage = shared_memory(sizeof(*stage));
	do {
		play(options, words + 1, part);
		in_time = was_in_time(options, part.cast, wait_us);
	} while (!in_time && now_s() < deadline);

	print_order(part.cast, words + 1);
	if (!in_time)
		errx(1, "no take was in time, or had enough guests");
	return 0;
}
