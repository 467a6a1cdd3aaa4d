// SPDX-License-Identifier: MIT
/*
 * Many idle workers have translations of one page of code, and the page moves to another NUMA node.
 * Every process that needs the page waits until the move is over, so it must not sleep for each worker.
 */
#include "awkward.h"

#include <linux/mempolicy.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define WORKERS 48
#define CALLS_IN_A_ROW 20
#define PAUSE_US 50000

asm(".pushsection .text\n"
    ".balign 4096\n"
    "shared_getppid: mov $110, %eax\n"
    "syscall\n"
    "ret\n"
    ".balign 4096\n"
    ".popsection");
extern long shared_getppid(void) __attribute__((visibility("hidden")));

static struct {
	atomic_bool idle;
	atomic_int idlers;
	atomic_long visits, longest_ns;
} *shared;

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void work(void)
{
	while (!shared->idle) {
		for (int i = 0; i < CALLS_IN_A_ROW; i++)
			shared_getppid();
		usleep(PAUSE_US);
	}
	shared->idlers++;
	for (;;)
		pause();
}

/* Calls the page too seldom to be translated, and keeps the time of its slowest call. */
static void stand_by(void)
{
	for (;; shared->visits++) {
		long started = now_ns(), took;

		shared_getppid();
		took = now_ns() - started;
		if (took > shared->longest_ns)
			shared->longest_ns = took;
		usleep(PAUSE_US / 4);
	}
}

static void start_process(void (*run)(void))
{
	if (must(fork(), "fork"))
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	run();
}

static void await_visits(void)
{
	for (long enough = shared->visits + 2; shared->visits < enough;)
		usleep(1000);
}

static long sleeps_so_far(void)
{
	struct rusage usage;

	must(getrusage(RUSAGE_THREAD, &usage), "getrusage");
	return usage.ru_nvcsw;
}

/* Moves the page to `*node`, or only looks if that is null. Returns the node that it is on. */
static int move_code(const int *node)
{
	void *page = shared_getppid;
	int found = -1;

	must(syscall(SYS_move_pages, 0, 1, &page, node, &found, MPOL_MF_MOVE_ALL), "move_pages");
	return found;
}

/* It needs root and two nodes. The times differ from run to run, so they go to standard error. */
CASE(migrate_shared_code)
{
	long sleeps, started, took;
	int other;

	shared = (void *)must((long)mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), "mmap");
	for (int i = 0; i < WORKERS; i++)
		start_process(work);
	sit_out_phase("working");
	shared->idle = true;
	while (shared->idlers < WORKERS)
		usleep(1000);
	start_process(stand_by);
	await_visits();

	shared_getppid();
	other = !move_code(NULL);
	shared->longest_ns = 0;
	sleeps = sleeps_so_far();
	started = now_ns();
	if (move_code(&other) != other)
		errx(1, "the page did not move");
	took = now_ns() - started;
	sleeps = sleeps_so_far() - sleeps;
	await_visits();
	fprintf(stderr, "the move took %.1f ms and %ld sleeps; a bystander's slowest call took %.1f ms\n", took / 1e6,
		sleeps, shared->longest_ns / 1e6);
	puts(sleeps < WORKERS / 2 ? "the move did not wait for idle workers" : "the move slept for each worker");
	sit_out_phase("moved");
}
