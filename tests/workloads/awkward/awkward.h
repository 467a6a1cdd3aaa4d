/* SPDX-License-Identifier: MIT */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../phases.h"

#define PAGE 4096
/* So many calls come before and after the awkward one, to put it in the middle of a run. */
#define RUN_UP 100
/* Keeps the compiler from making a second copy of a path for the awkward data. */
#define ONE_PATH __attribute__((noipa))

struct awkward_case {
	const char *name;
	void (*run)(void);
};

#define CASE(name)                                                                               \
	static void case_##name(void);                                                           \
	static const struct awkward_case entry_##name                                            \
		__attribute__((used, section("cases"), aligned(16))) = { #name, case_##name }; \
	static void case_##name(void)

/* An empty file, for seek(). */
extern int scratch;
/* The SECONDS argument from the command line, or null. */
extern const char *seconds_argument;

/* A cheap call whose result is its argument. */
static inline long seek(long offset)
{
	return lseek(scratch, offset, SEEK_SET);
}

/* Prints a line, unless it is the same as the last. */
void observe(const char *format, ...) __attribute__((format(printf, 1, 2)));
void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
/* Starts a timer that sends SIGALRM every few milliseconds. */
void set_ticking(bool on);
/* Starts a thread that takes no signals. */
pthread_t start_thread(void *(*run)(void *), void *argument);
/* Runs a phase in which this thread only sleeps. */
void sit_out_phase(const char *name);
/* Runs a phase of seek() calls. */
void seek_through_phase(const char *name);
