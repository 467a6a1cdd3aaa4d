/* SPDX-License-Identifier: MIT */
/*
 * For programs that repeat some work until they are told to go on. They announce each phase on
 * standard output, and SIGUSR1 ends it. What they print never depends on how long it lasted.
 */
#pragma once
#include <err.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "must.h"

/* These symbols are weak, so that all the files of a program share them. */
__attribute__((weak)) atomic_int told;
__attribute__((weak)) long phase_ns;

static inline void on_told(int signal __attribute__((unused)))
{
	told = 1;
}

/* Unless `seconds` is null, each phase ends by itself after that long. */
static inline void set_up_phases(const char *seconds)
{
	if (seconds && (phase_ns = atof(seconds) * 1e9) <= 0)
		errx(2, "'%s' is not a positive number of seconds", seconds);
	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGUSR1, on_told);
}

static inline void begin_phase(const char *name)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct itimerspec when = { .it_value = { phase_ns / 1000000000, phase_ns % 1000000000 } };
	timer_t timer;

	told = 0;
	printf("phase %s\n", name);
	if (!phase_ns)
		return;
	must(timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
	must(timer_settime(timer, 0, &when, NULL), "timer_settime");
}

#define CHECKSUM_START 0xcbf29ce484222325

/* FNV-1a, a word at a time. */
static inline uint64_t checksum(uint64_t sum, const uint64_t *words, size_t count)
{
	while (count--)
		sum = (sum ^ *words++) * 0x100000001b3;
	return sum;
}

/* A phase of passes that should all give one checksum. Prints the first, and each change. */
static inline void repeat_passes(const char *name, uint64_t (*pass)(void))
{
	uint64_t last = 0;

	begin_phase(name);
	do {
		uint64_t sum = pass();

		if (sum != last)
			printf("checksum %016lx\n", sum);
		last = sum;
	} while (!told);
}
