/* SPDX-License-Identifier: MIT */
#include "measure.h"

#include <time.h>

static uint64_t clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void raise_to(uint64_t *maximum, uint64_t value)
{
	for (uint64_t old = load(*maximum); old < value; old = load(*maximum))
		__sync_bool_compare_and_swap(maximum, old, value);
}

int measure_wait(struct wait *wait, bool exclusive)
{
	struct lock_class *class = wait->class;
	struct gate *gate = gate_bind(wait->lock, class, wait->site);

	if (gate) {
		gate_watch(gate, wait->lock);

		uint64_t depth = lt_fetch_add(&gate->waiters, 1) + 1;

		count(class, wait->place, COUNT_DEPTH_SAMPLES, 1);
		count(class, wait->place, COUNT_DEPTH_SUM, depth);
		raise_to(&class->max_depth, depth);
	}

	uint64_t started = clock_ns();
	int error = wait->type->wait(wait->lock);
	uint64_t waited = clock_ns() - started;
	unsigned int bucket = 63 - __builtin_clzl(waited | 1);

	if (gate)
		lt_fetch_sub(&gate->waiters, 1);
	count(class, wait->place, COUNT_WAIT_NS, waited);
	raise_to(&class->max_wait_ns, waited);
	__sync_fetch_and_add(&class->waits[at_most(bucket, WAIT_BUCKETS - 1)], 1);

	/* The gate may have gone to another lock during a long wait. */
	if (exclusive && !error && (gate = gate_bind(wait->lock, class, wait->site))) {
		gate_watch(gate, wait->lock);
		measure_hold_begins(gate, true);
	}
	return error;
}

void measure_hold_begins(struct gate *gate, bool after_wait)
{
	store(gate->held_after_wait, after_wait);
	store(gate->held_since_ns, clock_ns());
}

void measure_hold_ends(struct gate *gate)
{
	uint64_t since = load(gate->held_since_ns);

	if (!since)
		return;

	/* A section's writes have not arrived until they have left the store buffer. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);

	uint64_t held = clock_ns() - since;
	struct place place = current_place();

	store(gate->held_since_ns, 0);
	count(gate->class, place, COUNT_HOLDS, 1);
	count(gate->class, place, COUNT_HOLD_NS, held);
	raise_to(&gate->class->max_hold_ns, held);
	if (load(gate->held_after_wait)) {
		count(gate->class, place, COUNT_HOLDS_AFTER_WAIT, 1);
		count(gate->class, place, COUNT_HOLD_AFTER_WAIT_NS, held);
	}
}
