/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shares out a lock's waiting among its holders, and decides which of them to sample.
 *
 * A release is blamed for all the waiting since the release before it. Blaming it for
 * the whole wait of the thread that it wakes would be wrong: the last of a line of quick
 * holders would get the blame for the slow one at the front.
 */
#ifndef WAIT_QUEUES_H
#define WAIT_QUEUES_H

#include "hashing.h"

#define QUEUE_BITS	17
#define COUNT_BITS	16

/* A sampler aims to keep the time between its samples within these bounds. */
#define SHORTEST_GAP_MS	8
#define LONGEST_GAP_MS	32
#define MIN_SHIFT	12
#define MAX_SHIFT	40

struct sampler {
	__u32 adjusted_ms;
	/* One sample stands for 2^(MIN_SHIFT + shift) ns. */
	__u32 shift;
};

/* Locks share a queue if their hashes collide, which makes their holders' shares less exact. */
struct queue {
	/*
	 * The low COUNT_BITS count the waiters. The rest is the sum of the times at which waits
	 * began, less those at which they ended, so one atomic addition keeps both in step.
	 * The total waiting up to time T is then count * T - sum.
	 */
	__u64 tally;
	/* The total waiting, shifted up by COUNT_BITS, that has been blamed on some holder. */
	__u64 blamed;
	/* When the waiting began that nobody has been blamed for: at a release, or a lone arrival. */
	__u64 unblamed_since_ns;
	/* When the first waiter arrived after that. It proves that the lock was held by then. */
	__u64 first_arrival_ns;
	/* The thread that the last release woke. */
	__u64 last_woken;
	struct sampler holders;
	struct sampler waiters;
	/* The stack of a spinlock's holder if that was sampled, and how many holds it stands for. */
	__u32 holder_stack;
	__u32 holder_scale;
};

MAP(queues, BPF_MAP_TYPE_ARRAY, 1 << QUEUE_BITS, __u32, struct queue);

static __always_inline struct queue *queue_of(__u64 lock)
{
	return slot(&queues, mix(lock), 0, QUEUE_BITS);
}

/* Returns the number of waiters, with the new one. */
static __always_inline __u16 join_queue(struct queue *queue, __u64 now)
{
	__u16 ahead = __sync_fetch_and_add(&queue->tally, now << COUNT_BITS | 1);

	if (!ahead)
		queue->unblamed_since_ns = now;
	if (queue->first_arrival_ns < queue->unblamed_since_ns)
		queue->first_arrival_ns = now;
	return ahead + 1;
}

static __always_inline void leave_queue(struct queue *queue, __u64 now)
{
	__sync_fetch_and_add(&queue->tally, -(now << COUNT_BITS | 1));
}

/* Returns the waiting that no holder has been blamed for yet, and starts the next hold. */
static __always_inline __u64 take_blame(struct queue *queue, __u64 now)
{
	__u64 tally = queue->tally;
	__u64 total = ((__u16)tally * now - (tally >> COUNT_BITS)) << COUNT_BITS;
	__s64 owed = total - __sync_lock_test_and_set(&queue->blamed, total);

	queue->unblamed_since_ns = now;
	/* Another CPU may have read the clock later than we did, and got here first. */
	return owed > 0 ? owed >> COUNT_BITS : 0;
}

/*
 * Picks an event of @ns with the chance ns / 2^shift. Returns the time that the event then
 * stands for, or zero. On average that is @ns, so sums of samples have no bias.
 */
static __always_inline __u64 pick(__u64 ns, __u32 shift)
{
	__u64 unit = 1ULL << shift;

	if (ns >= unit)
		return ns;
	return (mix(bpf_get_prandom_u32()) >> (64 - shift)) < ns ? unit : 0;
}

/* Works as pick() does, at a rate that adapts to the lock. */
static __always_inline __u64 sample(struct sampler *sampler, __u64 ns, __u64 now)
{
	__u32 now_ms = now >> 20, gap_ms = now_ms - sampler->adjusted_ms;
	__u32 shift = sampler->shift;
	__u64 weight;

	if (gap_ms > LONGEST_GAP_MS && shift) {
		/* After a long quiet time, the queue may well belong to another lock. */
		shift = gap_ms > 64 * LONGEST_GAP_MS ? 0 : shift - 1;
		sampler->shift = shift;
		sampler->adjusted_ms = now_ms - SHORTEST_GAP_MS;
	}
	weight = pick(ns, MIN_SHIFT + shift);
	if (weight) {
		sampler->shift = shift + (gap_ms < SHORTEST_GAP_MS && MIN_SHIFT + shift < MAX_SHIFT);
		sampler->adjusted_ms = now_ms;
	}
	return weight;
}

#endif /* WAIT_QUEUES_H */
