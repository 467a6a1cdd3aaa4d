/* SPDX-License-Identifier: MIT */
#include "measure.h"

#include <time.h>

#include "filter.h"

/* Timing every hold would make a brief section several times as long, and as contended. */
#define ALWAYS_TIMED 1024
#define MAX_STRIDE 31
/* After a longer gap the thread has slept or been preempted. */
#define MAX_GAP_NS 500000
/* The same goes for a longer hold. A few of those would outweigh all the others. */
#define MAX_BRIEF_HOLD_NS 100000
/* A gap counts for at most this many usual ones, which only rare ones exceed for long. */
#define MAX_GAP_FACTOR 16

static uint64_t clock_ns(void)
{
	/* The coarse clock counts in ticks. It still gives the right sums, on average. */
	bool must_be_coarse = segment->settings.clock_needs_call && is_filtered();
	struct timespec now;

	clock_gettime(must_be_coarse ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &now);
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
	struct queue_entry *entry = entry_bind(wait->lock, class, wait->site);

	note_recent_lock(class, wait->lock);
	if (entry) {
		entry_watch(entry, wait->lock);

		uint64_t depth = lt_fetch_add(&entry->waiters, 1) + 1;

		count(class, wait->place, COUNT_DEPTH_SAMPLES, 1);
		count(class, wait->place, COUNT_DEPTH_SUM, depth);
		raise_to(&class->max_depth, depth);
	}

	uint64_t under_way = clock_ns() / 1000 << 16 | 1;

	count(class, wait->place, COUNT_UNFINISHED, under_way);

	uint64_t started = clock_ns();
	int error = wait->type->wait(wait->lock);
	uint64_t waited = clock_ns() - started;

	count(class, wait->place, COUNT_UNFINISHED, -under_way);
	if (entry)
		lt_fetch_sub(&entry->waiters, 1);
	count_wait(class, wait->place, waited, 1);
	raise_to(&class->max_wait_ns, waited);

	/* The entry may have gone to another lock during a long wait. */
	if (exclusive && !error && (entry = entry_bind(wait->lock, class, wait->site))) {
		entry_watch(entry, wait->lock);
		measure_hold_begins(&wait->self->meter, entry);
	}
	return error;
}

void measure_arrival(struct meter *meter, void *lock)
{
	struct lock_class *class = meter->left;

	if (!class)
		return;

	/* The clock is read first, since fetching the entry's cache line is no part of the gap. */
	uint64_t gap = clock_ns() - meter->left_ns;
	struct queue_entry *entry = entry_of(lock);

	if (gap <= MAX_GAP_NS && (!entry || class != load(entry->class)))
		return;
	meter->left = NULL;
	if (gap > MAX_GAP_NS)
		return;

	struct place place = current_place();
	uint64_t usual = meter->usual_gap_ns ?: gap;

	gap = at_most(gap, MAX_GAP_FACTOR * usual);
	meter->usual_gap_ns = (15 * usual + gap) / 16;
	count(class, place, COUNT_GAPS, meter->left_weight);
	count(class, place, COUNT_GAP_NS, meter->left_weight * gap);
}

void measure_hold_begins(struct meter *meter, struct queue_entry *entry)
{
	unsigned int position = current_place().position;
	bool moved = load(entry->holder_position) != position;

	if (moved)
		store(entry->holder_position, position);
	if (++meter->passed < meter->stride)
		return;

	store(entry->held_weight, meter->passed);
	store(entry->held_after_move, moved);
	meter->passed = 0;
	/* Fetching the entry's cache line is no part of the section. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);

	uint64_t now = clock_ns();

	/* The clock's last digits keep the samples out of step with the program. */
	if (meter->timed < ALWAYS_TIMED)
		meter->timed++;
	else
		meter->stride = 1 + now % MAX_STRIDE;
	store(entry->held_since_ns, now);
}

void measure_hold_ends(struct meter *meter, struct queue_entry *entry, void *lock,
		       const struct lock_type *type)
{
	uint64_t since = load(entry->held_since_ns), ended = 0, weight = load(entry->held_weight);
	struct lock_class *class = load(entry->class);
	bool moved = load(entry->held_after_move);

	if (since) {
		/* A section's writes have not arrived until they have left the store buffer. */
		__atomic_thread_fence(__ATOMIC_SEQ_CST);
		ended = clock_ns();
		store(entry->held_since_ns, 0);
	}
	if (type)
		type->release(lock);
	if (!since)
		return;

	uint64_t releasing = clock_ns() - ended, held = ended - since;
	struct place place = current_place();

	count(class, place, COUNT_HOLDS, weight);
	count(class, place, COUNT_HOLD_NS, weight * held);
	count(class, place, COUNT_RELEASE_NS, weight * releasing);
	raise_to(&class->max_hold_ns, held);
	if (held <= MAX_BRIEF_HOLD_NS) {
		count(class, place, moved ? COUNT_MOVED_HOLDS : COUNT_WARM_HOLDS, weight);
		count(class, place, moved ? COUNT_MOVED_HOLD_NS : COUNT_WARM_HOLD_NS, weight * held);
	}
	/* Nested locks would otherwise keep ending the outer one's gap, or it theirs. */
	if (!meter->left || meter->left == class || ended - meter->left_ns > MAX_GAP_NS) {
		meter->left = class;
		meter->left_weight = weight;
		meter->left_ns = clock_ns();
	}
}
