// SPDX-License-Identifier: MIT
/*
 * Hot system call loops in which something awkward happens. Data switches it on, so that it lies on
 * the path that has been running all along. A case prints what it saw, which is the same in every
 * run on one machine, and leaves the judging to whoever compares two runs.
 *
 *   awkward                 lists the cases
 *   awkward CASE [SECONDS]  see phases.h. Some cases write files in the working folder
 */
#include "awkward.h"

#include <stdarg.h>
#include <sys/time.h>

#define TICK_US 4000

extern const struct awkward_case __start_cases[], __stop_cases[];
int scratch;
const char *seconds_argument;

void observe(const char *format, ...)
{
	static char last[2048];
	char line[sizeof(last)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (strcmp(line, last))
		puts(strcpy(last, line));
}

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags };

	sigfillset(&action.sa_mask);
	must(sigaction(signal, &action, NULL), "sigaction");
}

void set_ticking(bool on)
{
	struct timeval period = { .tv_usec = on ? TICK_US : 0 };

	must(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL), "setitimer");
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	errno = pthread_create(&thread, NULL, run, argument);
	if (errno)
		err(1, "pthread_create");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return thread;
}

void sit_out_phase(const char *name)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	begin_phase(name);
	while (!told)
		sigsuspend(&before);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

ONE_PATH void seek_through_phase(const char *name)
{
	long wrong = 0;

	begin_phase(name);
	for (long offset = 0; !told; offset++)
		wrong += seek(offset) != offset;
	printf("%ld wrong results\n", wrong);
}

int main(int argc, char **argv)
{
	if (argc > 3)
		errx(2, "usage: awkward [CASE [SECONDS]]");
	for (const struct awkward_case *entry = __start_cases; entry < __stop_cases; entry++) {
		if (argc == 1) {
			puts(entry->name);
		} else if (!strcmp(argv[1], entry->name)) {
			seconds_argument = argv[2];
			set_up_phases(seconds_argument);
			scratch = must(memfd_create("scratch", 0), "memfd_create");
			entry->run();
			return 0;
		}
	}
	if (argc > 1)
		errx(2, "there is no case called %s", argv[1]);
}
