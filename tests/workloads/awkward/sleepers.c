// SPDX-License-Identifier: MIT
/* A thread falls asleep in the middle of a hot loop, for a whole phase. It takes no signals. */
#include "awkward.h"

#include <sys/epoll.h>

/* This is more than a pipe holds. */
#define FLOOD (1 << 18)

static int ends[2], poller;
static char buffer[FLOOD];
static atomic_int drowsy, dozing;
static long (*step)(bool sleep);

static void *run_steps(void *unused)
{
	long left = RUN_UP, result;

	do {
		left -= drowsy;
		dozing = !left;
		errno = 0;
		result = step(!left);
	} while (left);
	printf("the call returned %ld, errno %d\n", result, errno);
	return unused;
}

static void sleep_in(long (*chosen)(bool), void (*wake)(void))
{
	pthread_t thread;

	must(pipe(ends), "pipe");
	poller = must(epoll_create1(0), "epoll_create1");
	must(epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ .events = EPOLLIN }), "epoll_ctl");
	step = chosen;
	thread = start_thread(run_steps, NULL);
	sit_out_phase("awake");
	for (drowsy = 1; !dozing;)
		usleep(1000);
	sit_out_phase("asleep");
	wake();
	pthread_join(thread, NULL);
}

static void feed(void)
{
	must(write(ends[1], "wake", 4), "write");
}

static void drain(void)
{
	static char drained[FLOOD];

	for (long left = FLOOD - 1; left;)
		left -= must(read(ends[0], drained, left), "read");
}

ONE_PATH static long step_read(bool sleep)
{
	must(write(ends[1], buffer, !sleep), "write");
	return read(ends[0], buffer, FLOOD);
}

ONE_PATH static long step_epoll(bool sleep)
{
	struct epoll_event event;

	return epoll_wait(poller, &event, 1, -sleep);
}

ONE_PATH static long step_write(bool sleep)
{
	long written = write(ends[1], buffer, 1 + sleep * (FLOOD - 1));

	must(read(ends[0], buffer, !sleep), "read");
	return written;
}

CASE(asleep_in_read)
{
	sleep_in(step_read, feed);
}

CASE(asleep_in_epoll)
{
	sleep_in(step_epoll, feed);
}

CASE(asleep_in_write)
{
	sleep_in(step_write, drain);
}
