// SPDX-License-Identifier: GPL-2.0-only
/*
 * An ideal combiner, shaped like the one in the TCLocks paper: a test-and-set word with an MCS
 * list behind it. It pays for a stack switch and for moving each waiter's stack, which it prefetches
 * one waiter ahead. It has no hooks, checks, counters or time limits to pay for.
 */
#include "mcs.h"

#define BATCH 1024
#define STACK_LINES 5

enum { NOW_HEAD = 1, SERVED };

struct combining_lock {
	atomic_long_t locked;
	atomic_long_t tail;
};

static DEFINE_PER_CPU_SHARED_ALIGNED(char[STACK_LINES][LINE_BYTES], frames);

static void move_stack(unsigned int cpu, void (*move)(const void *, bool))
{
	for (int line = 0; line < STACK_LINES; line++)
		move(per_cpu_ptr(&frames[line], cpu), true);
}

static void use_stack(unsigned int cpu)
{
	move_stack(cpu, memory_prefetch);
	move_stack(cpu, memory_fetch);
}

static __attribute__((no_sanitize_thread, no_sanitize_coverage)) unsigned int
cpu_of(const struct mcs_node *node)
{
	long stride = per_cpu_offsets[1] - per_cpu_offsets[0];

	return ((long)node - (long)&mcs_nodes - per_cpu_offsets[0]) / stride;
}

static void prefetch_waiter(struct mcs_node *waiter)
{
	prefetchw(waiter);
	move_stack(cpu_of(waiter), memory_prefetch);
}

/* The last waiter that the batch reaches is not served. It becomes the next combiner. */
static void combine(struct mcs_node *waiter)
{
	struct mcs_node *next;

	prefetch_waiter(waiter);
	for (int served = 0; served < BATCH && (next = simulated_load(&waiter->next)); served++) {
		prefetch_waiter(next);
		spend_ns(costs.stack_switch_ns);
		use_stack(cpu_of(waiter));
		critical_section(cpu_of(waiter));
		simulated_store(&waiter->told, SERVED);
		waiter = next;
	}
	simulated_store(&waiter->told, NOW_HEAD);
}

void combiner_turn(void)
{
	struct combining_lock *lock = the_lock;
	struct mcs_node *first;

	if (atomic_long_cmpxchg(&lock->locked, 0, 1)) {
		use_stack(this_cpu);
		if (mcs_lock(&lock->tail) == SERVED)
			return use_stack(this_cpu);
		do
			atomic_long_cond_read_acquire(&lock->locked, !VAL);
		while (atomic_long_cmpxchg(&lock->locked, 0, 1));
		profile_holding(true);
		first = mcs_leave(&lock->tail);
		if (first)
			combine(first);
	}
	critical_section(this_cpu);
	atomic_long_set(&lock->locked, 0);
	profile_holding(false);
}
