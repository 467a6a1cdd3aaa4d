// SPDX-License-Identifier: GPL-2.0-only
/* Times the waits for kernel locks by the contention tracepoints. */

/* A stack begins with the tracer's own frames. */
#define SKIPPED_FRAMES		2
#define STARTS_IN_LOCK_CODE	false

#define claim_word(word, value)		__sync_val_compare_and_swap(word, 0, value)
#define release_word(word, value)	((void)(value), __sync_lock_test_and_set(word, 0))
#define count_up(word)			(__sync_fetch_and_add(word, 1) + 1)

#include "lock_waits.h"

TRACEPOINT(contention_end)
{
	if (in_workload(running_task()))
		end_wait(wait_owner(args[0]), true);
	return 0;
}

TRACEPOINT(contention_begin)
{
	__u64 lock = args[0], flags = (__u32)args[1], owner;

	if (!in_workload(running_task()))
		return 0;

	/*
	 * contention_begin fires again when a mutex waiter goes from spinning to sleeping,
	 * or back. It also does when any waiter goes from a queue of the module to the
	 * stock one.
	 */
	owner = wait_owner(lock);
	if (!((flags & LCB_F_MUTEX) || module_text.end) || !find_wait(owner))
		begin_wait(args, owner, lock, flags);
	return 0;
}
