// SPDX-License-Identifier: MIT
/* Checks, clocks, pages and child processes. */
#include "support.h"

#include <stdarg.h>
#include <stdio.h>

/* Takes no lock and runs no exit handler, because either might be what broke. */
void fail(const char *file, int line, const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "%s:%d: %s\n", file, line, message);
	_exit(1);
}

/* The runner knows this status, and fails on it in CI. */
void skip(const char *reason)
{
	dprintf(STDERR_FILENO, "%s\n", reason);
	_exit(77);
}

void check_equal(const char *file, int line, const char *text, long found, long wanted)
{
	if (found != wanted)
		fail(file, line, "%s is %ld, not %ld", text, found, wanted);
}

/* Cycles stand in for time, because on some clock sources clock_gettime() is a system call. */
static double ns_per_cycle;

static long monotonic(void)
{
	struct timespec time = time_in(CLOCK_MONOTONIC, 0);

	return time.tv_sec * SECOND + time.tv_nsec;
}

__attribute__((constructor)) static void calibrate(void)
{
	long start, cycles, ns, error;

	do {
		start = monotonic();
		cycles = __builtin_ia32_rdtsc();
		error = monotonic() - start;
		do
			ns = monotonic() - start;
		while (ns < 200 * US);
		cycles = __builtin_ia32_rdtsc() - cycles;
		error += monotonic() - start - ns;
	} while (error > ns / 10);
	ns_per_cycle = (double)ns / cycles;
}

long now(void)
{
	return __builtin_ia32_rdtsc() * ns_per_cycle;
}

void sleep_for(long ns)
{
	struct timespec end = time_in(CLOCK_MONOTONIC, ns);

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
		;
}

void spin_for(long ns)
{
	for (long end = now() + ns; now() < end;)
		;
}

struct timespec time_in(clockid_t clock, long ns)
{
	struct timespec time;

	OK(clock_gettime(clock, &time));
	ns += time.tv_nsec;
	return (struct timespec){ time.tv_sec + ns / SECOND, ns % SECOND };
}

void *map_page(int protection, int sharing)
{
	void *page = mmap(NULL, PAGE, protection, sharing | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

pid_t spawn_process(void (*body)(void))
{
	pid_t child = fork();

	CHECK(child >= 0);
	if (!child) {
		body();
		_exit(0);
	}
	return child;
}

int join_process(pid_t child)
{
	int status;

	EQUAL(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
