// SPDX-License-Identifier: GPL-2.0-only
/* Has each CPU think, take the lock and write to shared data, again and again, and keeps the score. */
#include <err.h>
#include <math.h>
#include <stdio.h>

#include "simulator.h"

/* A run is stuck if no section ends for this long, beyond the time that the workload itself takes. */
#define STUCK_NS 1e9

static struct workload load;
static void (*turn)(void);
static char *data;

static struct score {
	/* When the CPU asked for the section that it still waits for, or else a negative number. */
	double asked_ns;
	unsigned long sections;
} scores[MAX_CPUS];

/* These sections come first, and are not counted. */
static unsigned long warm_up;
static unsigned long finished;
static double started_ns, last_finished_ns, max_wait_ns, total_wait_ns;
static bool occupied;

static void start_counting(void)
{
	started_ns = now_ns();
	max_wait_ns = total_wait_ns = 0;
	for (unsigned int cpu = 0; cpu < load.cpus; cpu++)
		scores[cpu].sections = 0;
	profile_reset();
}

static void write_together(unsigned int first, unsigned int end)
{
	for (unsigned int line = first + 1; line < end; line++)
		memory_prefetch(data + LINE_BYTES * line, true);
	for (unsigned int line = first; line < end; line++)
		memory_fetch(data + LINE_BYTES * line, true);
}

void critical_section(unsigned int asker)
{
	struct score *score = &scores[asker];

	catch_up();
	if (occupied)
		errx(1, "two CPUs are in their critical sections");
	if (score->asked_ns < 0)
		errx(1, "a section ran twice");
	occupied = true;
	profile_holding(true);
	total_wait_ns += now_ns() - score->asked_ns;
	max_wait_ns = fmax(max_wait_ns, now_ns() - score->asked_ns);
	score->asked_ns = -1;

	for (unsigned int first = 0; first < load.lines; first += load.overlap)
		write_together(first, fmin(first + load.overlap, load.lines));
	spend_ns(load.work_ns);
	catch_up();

	occupied = false;
	score->sections++;
	last_finished_ns = now_ns();
	if (++finished == warm_up)
		start_counting();
	if (finished == warm_up + load.sections)
		cpus_stop();
}

static void contend(void)
{
	for (unsigned int self = this_cpu;;) {
		spend_ns(-load.think_ns * log(1 - uniform()));
		catch_up();
		scores[self].asked_ns = now_ns();
		turn();
		if (this_cpu != self || scores[self].asked_ns >= 0)
			errx(1, "a turn ended on another CPU, or without its section");
	}
}

/* This runs on a CPU of its own, since waiters that spin with a time limit never look stuck. */
static void watch_progress(void)
{
	double patience_ns = STUCK_NS + 100 * (load.think_ns + load.work_ns);

	do
		cpu_sleep(patience_ns);
	while (now_ns() - last_finished_ns < patience_ns);
	errx(1, "every CPU is stuck, after %lu sections", finished);
}

static void print_results(void)
{
	double span_ns = last_finished_ns - started_ns, squares = 0;

	for (const struct score *score = scores; score < scores + load.cpus; score++) {
		squares += (double)score->sections * score->sections;
		if (score->asked_ns >= 0)
			max_wait_ns = fmax(max_wait_ns, last_finished_ns - score->asked_ns);
	}
	printf("\"ops_per_s\": %.0f, \"fairness\": %.3f, ", load.sections / span_ns * 1e9,
	       (double)load.sections * load.sections / load.cpus / squares);
	printf("\"mean_wait_ns\": %.0f, \"max_wait_ns\": %.0f, ", total_wait_ns / load.sections, max_wait_ns);
	profile_print(load.sections, span_ns);
}

void workload_run(const struct workload *workload, void (*take_turn)(void))
{
	load = *workload;
	turn = take_turn;
	warm_up = load.sections / 8 + 8 * load.cpus;
	data = arena_alloc("the guarded data", LINE_BYTES * load.lines);
	for (unsigned int cpu = 0; cpu < load.cpus; cpu++) {
		scores[cpu].asked_ns = -1;
		cpu_start(cpu, task_stack_of(cpu), contend, load.seed);
	}
	cpu_start(MAX_CPUS - 1, arena_alloc("a stack", STACK_BYTES), watch_progress, 0);
	cpus_run();
	print_results();
}
