// SPDX-License-Identifier: GPL-2.0-only
/* Fires the contention tracepoints of a kernel that does not export them. */
#include <linux/cpumask.h>
#include <linux/string.h>
#include <linux/tracepoint.h>

#include "tracing.h"

#if defined(CONFIG_TRACEPOINTS) && defined(HAVE_CONTENTION_EVENTS) && !defined(HAVE_CONTENTION_EXPORTS)

static struct tracepoint *begin __ro_after_init, *end __ro_after_init;

static void __init remember(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "contention_begin"))
		begin = point;
	else if (!strcmp(point->name, "contention_end"))
		end = point;
}

/**
 * lt_find_tracepoints() - Look up the two contention tracepoints, as the module loads.
 */
void __init lt_find_tracepoints(void)
{
	for_each_kernel_tracepoint(remember, NULL);
}

static bool is_traced(struct tracepoint *point)
{
	return point && rcu_access_pointer(point->funcs) && cpu_online(raw_smp_processor_id());
}

/**
 * lt_trace_begin() - Fire lock:contention_begin.
 * @lock: The contended lock.
 * @flags: The LCB_F_* flags for its kind.
 */
void lt_trace_begin(void *lock, unsigned int flags)
{
	if (!is_traced(begin))
		return;
	/* The iterator calls each probe. With preemption off, none of them can be freed. */
	preempt_disable_notrace();
	((typeof(&__traceiter_contention_begin))begin->iterator)(NULL, lock, flags);
	preempt_enable_notrace();
}

/**
 * lt_trace_end() - Fire lock:contention_end.
 * @lock: The lock.
 * @err: 0 if the lock was taken, or the error that ended the wait.
 */
void lt_trace_end(void *lock, int err)
{
	if (!is_traced(end))
		return;
	preempt_disable_notrace();
	((typeof(&__traceiter_contention_end))end->iterator)(NULL, lock, err);
	preempt_enable_notrace();
}

#endif
