/* SPDX-License-Identifier: MIT */
/* Starts the library. Locks taken before that, or after it has failed, are left to glibc. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "direct_writers.h"
#include "filter.h"
#include "hazards.h"
#include "objects.h"
#include "plan_check.h"
#include "queues.h"
#include "sanitizers.h"
#include "scheduling.h"
#include "selectors.h"
#include "signals.h"
#include "slice.h"
#include "stacks.h"

/* Returns why the process keeps stock locks, or NULL. */
static const char *start(const struct process_status *status, bool is_sanitized)
{
	if (is_sanitized)
		return "it is built with a sanitizer";
	if (locks_are_foreign)
		return "another library replaces its pthread locks";

	long offset = glibc_tid_offset();

	if (!offset)
		return "its C library is not a glibc that locktune knows";
	slice_init();
	if (!queues_init() || !queue_table_init() || !threads_init() || !signals_init() ||
	    !filter_init(status))
		return "there is no memory for the queues";
	stacks_init();
	scheduling_init();
	direct_writers_init();
	objects_init();
	hazards_init(status);
	check_plan_names();
	sites_have_callers = segment->settings.measuring || rules_name_callers();
	__sync_fetch_and_add(&segment->settings.attached, 1);
	__atomic_store_n(&tid_offset, offset, __ATOMIC_RELEASE);
	return NULL;
}

static void say_why_stock(const char *problem)
{
	dprintf(2, "locktune: %s keeps stock locks: %s\n", program_name(), problem);
}

/* Until the filter is known, this makes only the calls that the loader has just made. */
static void attach_and_start(void)
{
	const char *path = secure_getenv(SEGMENT_VARIABLE), *problem;
	bool is_sanitized = has_sanitizer();
	struct process_status status;
	int file;

	glibc_init();
	problem = path ? segment_map(path, &file) : SEGMENT_VARIABLE " is not set";
	if (problem == not_for_root)
		return;
	if (problem)
		return say_why_stock(problem);

	problem = filter_read_status(&status);
	if (!problem) {
		segment_hold(file);
		problem = start(&status, is_sanitized);
		if (problem)
			say_why_stock(problem);
	}
	sys(close, file);
	if (problem)
		note_unseen(problem);
}

__attribute__((constructor)) static void init(void)
{
	int saved_errno = errno;

	attach_and_start();
	errno = saved_errno;
}
