/* SPDX-License-Identifier: MIT */
#include "handover.h"

#define IDLE 0
#define WANTED 1
/* A thread asks at most once in this time for each CPU, so a lock's samples do not grow with the machine. */
#define PAUSE_NS_PER_CPU 500000L

/* A lock has the stamp at its index in the queue table. A lock without a policy has no entry there. */
static struct stamp {
	const void *lock;
	unsigned long state;
} stamps[1 << QUEUE_TABLE_BITS];

/* Returns the lock's stamp, unless that is idle. */
static struct stamp *stamp_in_use(const void *lock)
{
	struct stamp *stamp = &stamps[entry_index(lock)];

	return unlikely(load(stamp->state) != IDLE) && load(stamp->lock) == lock ? stamp : NULL;
}

void handover_consider_timing(const struct wait *wait)
{
	unsigned int index = entry_index(wait->lock);

	if (likely(wait->began_ns - wait->self->asked_for_timing_ns < PAUSE_NS_PER_CPU * ring_size))
		return;
	wait->self->asked_for_timing_ns = wait->began_ns;
	/* Another lock's place among the watched ones is never taken, since its policy may rely on that. */
	if (!is_watched(wait->lock) && !__sync_bool_compare_and_swap(&watched_locks[index], NULL, wait->lock))
		return;
	store(stamps[index].state, WANTED);
	store(stamps[index].lock, wait->lock);
}

bool handover_begins(const void *lock)
{
	struct stamp *stamp = stamp_in_use(lock);
	bool is_wanted = stamp && load(stamp->state) == WANTED;

	if (stamp)
		store(stamp->state, is_wanted ? rough_ns() : IDLE);
	return is_wanted;
}

void handover_ends(const struct wait *wait)
{
	struct stamp *stamp = stamp_in_use(wait->lock);
	unsigned long released_ns = stamp ? load(stamp->state) : IDLE;

	/* Several readers can get here at once. */
	if (released_ns <= WANTED || !__sync_bool_compare_and_swap(&stamp->state, released_ns, IDLE))
		return;

	long rough = ns_since(released_ns);

	if (rough < 0 || released_ns < wait->began_ns)
		return;
	__sync_fetch_and_add(&wait->class->timed_handover_ns, true_ns(rough, segment->settings.tick_ps));
	__sync_fetch_and_add(&wait->class->timed_handovers, 1);
}

void handover_abandon(const void *lock)
{
	struct stamp *stamp = stamp_in_use(lock);

	if (stamp)
		store(stamp->state, IDLE);
}
