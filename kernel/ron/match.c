// SPDX-License-Identifier: GPL-2.0-only
/*
 * Decides whether the plan names a contended lock. Runs inside the hook, under
 * the rules at the top of gate.c. Addresses are compared, never followed.
 */
#include <linux/fdtable.h>
#include <linux/mm_types.h>
#include <linux/sched/signal.h>
#include <linux/stacktrace.h>

#include "internal.h"

/* Ours, ftrace's, the slow path, up to two lock wrappers, and their caller. */
#define CALLER_DEPTH 10

#define is_lock_of(owner, field, lock) \
	((unsigned long)(owner) + offsetof(typeof(*(owner)), field) == (unsigned long)(lock))

static int match_task(const struct ron_config *config, struct qspinlock *lock)
{
	if (is_lock_of(current->files, file_lock, lock))
		return config->task_locks[RON_TASK_FILES];
	if (is_lock_of(rcu_access_pointer(current->sighand), siglock, lock))
		return config->task_locks[RON_TASK_SIGHAND];
	if (is_lock_of(current->mm, page_table_lock, lock))
		return config->task_locks[RON_TASK_PAGE_TABLE];
	return RON_NO_LOCK;
}

static int match_range(const struct ron_ranges *ranges, unsigned long address)
{
	unsigned int i;

	for (i = 0; i < ranges->count; i++) {
		const struct ron_range *range = &ranges->entries[i];

		if (address >= range->start && address < READ_ONCE(range->end))
			return range->lock;
	}
	return RON_NO_LOCK;
}

/* The function that asked for the lock. probes/locks.bpf.c must find the same. */
static unsigned long lock_caller(unsigned long return_address)
{
	unsigned long frames[CALLER_DEPTH];
	unsigned int depth = stack_trace_save(frames, CALLER_DEPTH, 0);
	unsigned int i = 0;

	while (i < depth && frames[i] != return_address)
		i++;
	/* do_raw_spin_lock() is then a function, and not among the lock functions. */
	if (IS_ENABLED(CONFIG_DEBUG_SPINLOCK))
		i++;
	while (i < depth && in_lock_functions(frames[i]))
		i++;
	return i < depth ? frames[i] : 0;
}

int ron_match(const struct ron_config *config, struct qspinlock *lock,
	      unsigned long return_address, bool must_queue)
{
	int found = match_task(config, lock);

	if (found == RON_NO_LOCK)
		found = match_range(&config->addresses, (unsigned long)lock);

	/*
	 * Unwinding is slow, and locks outside the plan would pay for it too.
	 * Spare the first waiter; the others have time to kill anyway.
	 */
	if (found == RON_NO_LOCK && must_queue && config->callers.count)
		found = match_range(&config->callers, lock_caller(return_address));
	return found;
}
