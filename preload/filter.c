/* SPDX-License-Identifier: MIT */
#include "filter.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "classes.h"
#include "signals.h"
#include "slice.h"

#define STATUS_BYTES 16384
#define CALLER_COUNTS 64
/* A signal handler may have jumped out of an optional call, which then never ends. */
#define DRAIN_LIMIT_NS 2000000000L

static bool filtered;

/* These count the optional calls under way. Threads spread over the counts by their ids. */
static struct caller_count {
	struct lt_word count LT_OWN_LINE;
} *caller_counts;

static unsigned long number_after(const char *text, const char *label)
{
	const char *found = strstr(text, label);

	return found ? strtoul(found + strlen(label), NULL, 10) : 0;
}

static void settle_filter_count(unsigned int count)
{
	__sync_bool_compare_and_swap(&segment->settings.filters, FILTERS_UNCOUNTED, count);
}

const char *filter_read_status(struct process_status *status)
{
	char text[STATUS_BYTES];
	long file = sys(openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC), size = -1;

	if (file >= 0) {
		size = sys(read, file, text, sizeof(text) - 1);
		sys(close, file);
	}
	if (size <= 0 || size == sizeof(text) - 1)
		return "it cannot read /proc/self/status, so it cannot rule out a seccomp filter";
	text[size] = '\0';
	/* Linux before 5.9 gives only the mode. */
	status->filters = number_after(text, "\nSeccomp_filters:") ?: !!number_after(text, "\nSeccomp:");
	status->is_traced = number_after(text, "\nTracerPid:");
	if (status->filters)
		settle_filter_count(status->filters);
	if (status->filters > load(segment->settings.filters))
		return "it started under a seccomp filter that was installed after locktune ran";
	return NULL;
}

static void do_nothing(int number, siginfo_t *info, void *context)
{
	(void)number, (void)info, (void)context;
}

/* Makes every optional call that the library has, and returns whether they all worked. */
static bool try_optional_calls(void)
{
	/* With this limit the kernel neither writes a core file nor starts a crash reporter. */
	const struct rlimit no_core = { 1, 1 };
	const struct kernel_action action = { do_nothing, SA_SIGINFO | HAS_RESTORER, signal_restorer, 0 };
	const uint64_t wanted = signal_bit(SIGURG);
	siginfo_t info = { .si_signo = SIGURG, .si_code = SI_QUEUE };
	char selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	struct timespec time;
	struct stat status;
	stack_t stack;

	sys(prlimit64, 0, RLIMIT_CORE, &no_core, NULL);

	long pid = sys(getpid), tid = sys(gettid);
	void *page = map_memory(PAGE_BYTES);
	long dispatch = sys(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, library_start,
			    library_end - library_start, &selector);

	/* The library can do without the results of these, so they need only not be fatal. */
	sys(fstat, 2, &status);
	sys(poll, NULL, 0, 0);
	sys(writev, 2, NULL, 0);
	if (slice_is_available())
		slice_enable();
	return pid > 0 && tid > 0 && page && !sys(mprotect, page, PAGE_BYTES, PROT_NONE) &&
	       (!dispatch || dispatch == -EINVAL) && !sys(sched_yield) &&
	       sys(sched_getscheduler, 0) >= 0 && !sys(sigaltstack, NULL, &stack) &&
	       !sys(clock_gettime, CLOCK_THREAD_CPUTIME_ID, &time) &&
	       sys(restart_syscall) == -EINTR &&
	       !sys(rt_sigaction, SIGURG, &action, NULL, sizeof(wanted)) &&
	       !sys(rt_sigprocmask, SIG_UNBLOCK, &wanted, NULL, sizeof(wanted)) &&
	       !sys(rt_tgsigqueueinfo, pid, tid, SIGURG, &info) &&
	       !sys(rt_sigqueueinfo, tid, SIGURG, &info);
}

/*
 * A container's filter usually allows them all. A child process finds out, since the wrong answer
 * is fatal. It has no exit signal, so the program never hears of it.
 */
static bool survives_optional_calls(void)
{
	long child = sys(clone, 0, NULL, NULL, NULL, 0), result;
	int status = -1;

	if (!child) {
		change_mask(SIG_SETMASK, ~0ULL);
		sys(exit_group, !try_optional_calls());
	}
	do
		result = child < 0 ? child : sys(wait4, child, &status, __WCLONE, NULL);
	while (result == -EINTR);
	return !status;
}

bool filter_init(const struct process_status *status)
{
	uint32_t *verdict = &segment->settings.filter_verdict;

	if (status->filters && load(*verdict) == FILTER_UNTRIED)
		store(*verdict, survives_optional_calls() ? FILTER_ALLOWS : FILTER_REFUSES);
	if (status->filters && load(*verdict) != FILTER_ALLOWS)
		store(filtered, true);
	caller_counts = zalloc_per_process(CALLER_COUNTS * sizeof(*caller_counts));
	return caller_counts;
}

bool is_filtered(void)
{
	return load(filtered);
}

const char *optional_calls_obstacle(void)
{
	if (unlikely(is_filtered()))
		return "the program's seccomp filter may forbid the system calls that the policy needs";
	if (unlikely(!load(segment->settings.filters_are_visible)))
		return "the program could install a seccomp filter unseen";
	return NULL;
}

struct lt_word *optional_calls_begin(void)
{
	struct lt_word *callers = &caller_counts[(unsigned int)current_tid() % CALLER_COUNTS].count;

	/* Either optional_calls_forbid() sees this count, or this sees its flag. */
	lt_fetch_add(callers, 1);
	if (likely(!is_filtered()))
		return callers;
	optional_calls_end(callers);
	return NULL;
}

void optional_calls_end(struct lt_word *callers)
{
	/* A child that was forked in a signal handler finds the count at zero. */
	if (lt_read(callers))
		lt_fetch_sub(callers, 1);
}

void optional_calls_forbid(void)
{
	long waited_ns = 0;

	/* A program that this one starts must not take the new filter for systemd's. */
	settle_filter_count(0);
	__atomic_store_n(&filtered, true, __ATOMIC_SEQ_CST);
	for (int i = 0; i < CALLER_COUNTS; i++)
		while (lt_read_acquire(&caller_counts[i].count) && waited_ns < DRAIN_LIMIT_NS)
			waited_ns += sleep_briefly();
}
