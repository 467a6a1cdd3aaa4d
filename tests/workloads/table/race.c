// SPDX-License-Identifier: MIT
/*
 * A race: threads each repeat a pattern, until all have had their share and the events of
 * --until have been seen.
 *
 * How soon that happens depends on when the host runs the emulated CPUs, so a race may go
 * on for up to PATIENCE_S. It fails at once if the module's counters show another cause for
 * a missing delegation.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

/* The others keep going until the slowest has made so many, so a starved thread fails the run. */
#define CALLS_EACH 3
#define LEAST_S 0.15
#define POLL_NS 10000000
/* After so many waits in a queue, and so long, a lack of contention cannot be why none was delegated. */
#define AMPLE_HANDOVERS 2000
#define AMPLE_S 2
/* The events that can happen without a delegation. */
#define UNDELEGATED (BIT(SAW_CONTENTION) | BIT(SAW_SIGNAL))

static struct race {
	atomic_uint seen;
	atomic_bool stop;
	struct racer {
		struct table_run run;
		pthread_t thread;
		atomic_long calls;
	} racers[MAX_TASKS];
} *shared;
static int table_fd, cpus;

static void *run_racer(void *argument)
{
	struct racer *self = argument;

	/* Pinning fails while the CPU is offline, which does no harm. */
	pin_to((self - shared->racers) % cpus);
	while (!shared->stop) {
		if (ioctl(table_fd, TABLE_RUN, &self->run))
			err(2, "%s:%s:%s", self->run.pattern, self->run.lock, self->run.inner);
		shared->seen |= self->run.seen;
		self->calls++;
		/* Unhooking waits for each task to yield, or to be seen in user mode. */
		sched_yield();
	}
	return NULL;
}

static int parse_roles(int count, char **roles)
{
	int total = 0;

	for (int i = 0; i < count; i++) {
		char *rest = roles[i];
		int copies = strchr(rest, '*') ? atoi(strsep(&rest, "*")) : 1;
		struct table_run run = {};

		copy_name(run.pattern, strsep(&rest, ":"));
		copy_name(run.lock, strsep(&rest, ":"));
		copy_name(run.inner, rest);
		if (copies < 1 || copies > MAX_TASKS - total)
			errx(2, "there can be 1 to %d threads", MAX_TASKS);
		while (copies--)
			shared->racers[total++].run = run;
	}
	return total;
}

static void start(int from, int to)
{
	for (struct racer *racer = shared->racers + from; racer < shared->racers + to; racer++) {
		if (pthread_create(&racer->thread, NULL, run_racer, racer))
			errx(2, "cannot start a thread");
	}
}

static void join(int from, int to)
{
	while (from < to)
		pthread_join(shared->racers[from++].thread, NULL);
}

/* Unlike fork(), this leaves the files shared. */
static void start_in_other_mm(int from, int to)
{
	pid_t child = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);

	if (child < 0)
		err(2, "clone");
	if (child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	start(from, to);
	join(from, to);
	_exit(0);
}

static struct racer *slowest(int count)
{
	struct racer *found = shared->racers;

	for (int i = 1; i < count; i++) {
		if (shared->racers[i].calls < found->calls)
			found = &shared->racers[i];
	}
	return found;
}

/* The race's goal has not been seen yet. Exits unless the threads may just not have met at the lock. */
static void check_cause_of_delay(const struct racer *last, struct counters before, double overtime_s)
{
	struct counters counted = counted_since(shared->racers[0].run.lock, before);

	fail_on_refusals(counted);
	if (counted.handovers > AMPLE_HANDOVERS && overtime_s > AMPLE_S && last->calls >= CALLS_EACH &&
	    !counted.combined)
		fail_with_counters("the lock is contended, but nothing is delegated", counted);
}

static void watch(const struct options *options, int count, int threads, const sigset_t *term,
		  struct counters before)
{
	double deadline = now_s() + PATIENCE_S, earliest = now_s() + LEAST_S;

	for (bool asked_to_end = !options->endless;;) {
		struct racer *last = slowest(count);
		unsigned int missing = options->until & ~shared->seen;

		fail_on(shared->seen & options->never, "saw");
		if (asked_to_end && !missing && last->calls >= CALLS_EACH && now_s() > earliest)
			return;
		if (missing & ~UNDELEGATED && now_s() > earliest)
			check_cause_of_delay(last, before, now_s() - earliest);
		if (!asked_to_end) {
			deadline = now_s() + PATIENCE_S;
		} else if (now_s() > deadline) {
			fail_on(missing, "never saw");
			errx(1, "%s:%s was starved", last->run.pattern, last->run.lock);
		}
		for (int i = 0; options->signal && i < threads; i++)
			pthread_kill(shared->racers[i].thread, options->signal);
		asked_to_end |= sigtimedwait(term, NULL, &(struct timespec){ .tv_nsec = POLL_NS }) > 0;
	}
}

int race(const struct options *options, int count, char **roles)
{
	int threads, natives, status = 0;
	struct counters before;
	sigset_t term;

	shared = shared_memory(sizeof(*shared));
	table_fd = open_table();
	cpus = sysconf(_SC_NPROCESSORS_CONF);
	threads = count = parse_roles(count, roles);
	natives = options->stranger ? count / 2 : count;
	before = read_counters(shared->racers[0].run.lock);
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_BLOCK, &term, NULL);

	if (options->stranger && !strcmp(options->stranger, "mm")) {
		start_in_other_mm(natives, count);
		threads = natives;
	}
	start(0, natives);
	if (options->stranger)
		become_stranger(options->stranger);
	start(natives, threads);

	watch(options, count, threads, &term, before);
	shared->stop = true;
	join(0, threads);
	wait(&status);
	fail_on(shared->seen & options->never, "saw");
	return status != 0;
}
