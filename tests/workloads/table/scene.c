// SPDX-License-Identifier: MIT
/*
 * Stages a queue, and prints the CPUs in the order in which their waits ended,
 * with the holder where it let go. "2@1" ran on the thread of CPU 1, and "2!"
 * was ended by a signal.
 *
 * The module's waits are bounded, and an emulated CPU can stall for longer. An
 * attempt that such a stall spoiled is repeated, up to MAX_ATTEMPTS in all. An
 * attempt that fell short for any other cause is a failure.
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
/* After so long a combiner ends its batch. */
#define BATCH_US 100
#define GAPS_PER_WAIT 20
#define MAX_ATTEMPTS 5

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
	pthread_barrier_init(&stage->ready, &attributes, part.nr_tasks);
	for (; part.turn < part.nr_tasks; part.turn++) {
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

/* Whether enough sections were delegated or, if none had to be, every wait kept to its bound. */
static bool went_as_staged(const struct options *options, int nr_tasks, unsigned long wait_us)
{
	int delegations = 0;
	bool late = false;

	for (struct table_part *part = stage->parts; part < stage->parts + nr_tasks; part++) {
		fail_on(part->seen & options->never, "saw");
		delegations += !!(part->seen & BIT(SAW_DELEGATION));
		late |= part->turn && part->ended_ns - part->began_ns > wait_us * 1000;
	}
	if (options->delegations)
		return delegations >= options->delegations;
	return !late || options->linger;
}

/* Names the stall of an emulated CPU that explains a spoiled attempt, or returns NULL. */
static const char *find_stall(int nr_tasks, unsigned long wait_us, struct counters counted)
{
	const struct table_part *holder = &stage->parts[0], *first = &stage->parts[1];

	/* The tasks cue each other before they call the lock function, so the lock has no part in this. */
	if (holder->ended_ns - first->began_ns > wait_us * 1000 / 2)
		return "the waiters took over half of a wait's bound to arrive";

	/*
	 * A stalled queue would show as a time-out, or as no batch at all. The first waiter is the
	 * combiner, so its batch lies between the start of a delegated section and that of its own.
	 */
	for (int turn = 2; counted.batches > 0 && !counted.timeouts && turn < nr_tasks; turn++) {
		if (first->ended_ns > stage->parts[turn].ended_ns + BATCH_US * 1000)
			return "a batch reached its time limit";
	}
	return NULL;
}

static void print_order(int nr_tasks, char **cpus)
{
	for (int place = 0; place < nr_tasks; place++) {
		int turn = 0;

		while ((int)stage->parts[turn].place != place)
			turn++;
		printf("%s%s", place ? " " : "", cpus[turn]);
		for (int combiner = 0; combiner < nr_tasks; combiner++) {
			if (combiner != turn && stage->parts[turn].thread == actors[combiner])
				printf("@%s", cpus[combiner]);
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
		.nr_tasks = count - 1,
		.gap_us = (unsigned long)options->gap_us ?: wait_us / GAPS_PER_WAIT,
		.signal = options->signal,
		.linger = options->linger,
	};

	if (part.nr_tasks > MAX_TASKS)
		errx(2, "a scene has at most %d tasks", MAX_TASKS);
	copy_name(part.lock, words[0]);
	stage = shared_memory(sizeof(*stage));
	for (int attempt = 1;; attempt++) {
		struct counters before = read_counters(part.lock), counted;
		const char *stall;

		play(options, words + 1, part);
		if (went_as_staged(options, part.nr_tasks, wait_us))
			break;

		counted = counted_since(part.lock, before);
		fail_on_refusals(counted);
		stall = find_stall(part.nr_tasks, wait_us, counted);
		if (!stall)
			fail_with_counters("the scene fell short, though the emulator kept time", counted);
		if (attempt == MAX_ATTEMPTS)
			fail_with_counters("the emulator stalled in every attempt", counted);
		warnx("repeating a scene on %s: %s", part.lock, stall);
	}
	print_order(part.nr_tasks, words + 1);
	return 0;
}
