// SPDX-License-Identifier: GPL-2.0-only
/* Judges from timed waits whether a lock's queue is deep. This runs on the lock paths. */
#include "aside.h"

/* A timed wait reads the clock inside the critical section, so most waits are not timed. */
#define SAMPLE_PERIOD 32
/* An interrupt can make any one wait long, so a verdict takes this many in a row. */
#define STREAK 4

/**
 * lt_judge_wait() - Finish timing a wait, and change the verdict on its lock if that is due.
 * @named: The plan's entry for the lock.
 * @lock: The lock. It may have been freed, since only its address is used.
 * @started_ns: What lt_time_wait() returned, which was not 0.
 *
 * Context: Preemption is off. Races with interrupts and other CPUs can only delay a verdict.
 */
void lt_judge_wait(const struct lt_named_lock *named, const void *lock, u64 started_ns)
{
	struct lt_depth_sampler *sampler = this_cpu_ptr(named->sampler);
	struct lt_depth *depth = lt_depth_of(named, lock);
	u64 now = local_clock();
	/* Another CPU's clock may be ahead of this one's. */
	s64 deep_for = abs((s64)(now - READ_ONCE(depth->deep_ns)));
	bool shallow = READ_ONCE(depth->shallow);
	/* A policy that loses must not keep itself in use by the waits that it causes. */
	bool is_long = (s64)(now - started_ns) >= (shallow ? LT_LONG_WAIT_NS : 2 * LT_LONG_WAIT_NS);
	int streak = sampler->streak;

	streak = is_long ? clamp(streak + 1, 1, STREAK) : clamp(streak - 1, -STREAK, -1);
	sampler->streak = streak;
	/* After a wait that speaks against the verdict, the very next one is timed. */
	sampler->untimed = (is_long ? shallow : !shallow && deep_for > LT_DEEP_NS) ? 0 : SAMPLE_PERIOD;

	if (streak == STREAK && (shallow || deep_for > LT_DEEP_NS / 2)) {
		WRITE_ONCE(depth->deep_ns, now);
		WRITE_ONCE(depth->shallow, false);
	} else if (streak == -STREAK && !shallow && deep_for > LT_DEEP_NS) {
		WRITE_ONCE(depth->shallow, true);
	}
}
