// SPDX-License-Identifier: MIT
/* Signals that interrupt a call in a hot loop, or that the call itself raises. */
#include "awkward.h"

#include <fcntl.h>
#include <poll.h>

static int ends[2];
static volatile sig_atomic_t starving, handled;

static void count(int signal __attribute__((unused)), siginfo_t *info __attribute__((unused)),
		  void *context __attribute__((unused)))
{
	handled++;
}

/* Lets one tick pass, by when the reader is most likely asleep. */
static void feed(int signal __attribute__((unused)), siginfo_t *info __attribute__((unused)),
		 void *context __attribute__((unused)))
{
	if (starving && ++starving > 2) {
		starving = 0;
		must(write(ends[1], "h", 1), "write");
	}
}

/* Repeats runs of steps, of which the last is awkward. An ordinary step returns 1. */
ONE_PATH static void repeat(long (*step)(bool awkward))
{
	begin_phase("calling");
	do {
		long sum = 0, last = 0;

		errno = 0;
		for (int left = RUN_UP; left--; sum += last)
			last = step(!left);
		observe("sum %ld, last %ld, errno %d", sum, last, errno);
	} while (!told);
}

static void repeat_with_ticks(long (*step)(bool), void (*handler)(int, siginfo_t *, void *), int flags)
{
	must(pipe(ends), "pipe");
	handle(SIGALRM, handler, flags);
	set_ticking(true);
	repeat(step);
}

ONE_PATH static long step_read(bool starve)
{
	char byte;

	must(write(ends[1], "w", !starve), "write");
	starving = starve;
	return read(ends[0], &byte, 1) == 1 ? 1 + (byte == 'h') : -1;
}

CASE(signal_interrupts)
{
	repeat_with_ticks(step_read, count, 0);
}

CASE(signal_restarts)
{
	repeat_with_ticks(step_read, feed, SA_RESTART);
}

ONE_PATH static long step_ppoll(bool starve)
{
	static const sigset_t none;
	struct pollfd end = { .fd = ends[!starve], .events = POLLIN | POLLOUT };

	return ppoll(&end, 1, NULL, &none);
}

/* Only ppoll() lets the signal in. It is never restarted, and has to put the mask back. */
CASE(signal_mask)
{
	sigset_t mask;

	sigemptyset(&mask);
	sigaddset(&mask, SIGALRM);
	sigprocmask(SIG_BLOCK, &mask, NULL);
	repeat_with_ticks(step_ppoll, count, SA_RESTART);
	sigprocmask(SIG_BLOCK, NULL, &mask);
	printf("blocked %d\n", sigismember(&mask, SIGALRM));
}

ONE_PATH static long step_write(bool broken)
{
	int before = handled;
	long result = write(ends[!broken], "w", 1);

	return result + 10 * (handled - before);
}

/* The handler has to run before the instruction after the call. */
CASE(signal_from_call)
{
	int broken[2];

	must(pipe(broken), "pipe");
	close(broken[0]);
	ends[0] = broken[1];
	ends[1] = must(open("/dev/null", O_WRONLY), "/dev/null");
	handle(SIGPIPE, count, 0);
	repeat(step_write);
}
