/* SPDX-License-Identifier: MIT */
#include "gate.h"

#define STIR_INTERVAL_NS (ABANDONED_NS / 40)
#define DEAD_AFTER_STALLS 32
#define DEAD_AFTER_NS 1000000000
#define BREAK_EVEN 256
#define BEING_BOUND ((void *)1)

void *watched_locks[1 << GATE_BITS];
struct gate *gates;

bool gates_init(void)
{
	gates = zalloc_per_process(sizeof(*gates) << GATE_BITS);
	return gates;
}

struct lock_class *gate_class(void *lock, enum kind kind, unsigned long site)
{
	struct gate *gate = gate_of(lock);

	if (gate) {
		struct lock_class *class = __atomic_load_n(&gate->class, __ATOMIC_ACQUIRE);

		/* Another site means a new lock at an old address. */
		if (__atomic_load_n(&gate->site, __ATOMIC_ACQUIRE) == site && gate_of(lock))
			return class;
	}
	return class_of(lock, kind, site);
}

struct gate *gate_bind(void *lock, struct lock_class *class, unsigned long site)
{
	struct gate *gate = &gates[gate_index(lock)];
	void *serves = load(gate->lock);
	unsigned long now = rough_ns();
	long quiet_ns = now - load(gate->stirred_ns);

	if (likely(serves == lock && load(gate->class) == class && load(gate->site) == site)) {
		if (quiet_ns > STIR_INTERVAL_NS)
			store(gate->stirred_ns, now);
		return gate;
	}
	if (serves && serves != lock && quiet_ns < ABANDONED_NS)
		return NULL;
	store(gate->stirred_ns, now);
	if (!__sync_bool_compare_and_swap(&gate->lock, serves, BEING_BOUND))
		return NULL;

	store(gate->class, class);
	store(gate->site, site);
	store(gate->heavy, false);
	store(gate->stalls, 0);
	store(gate->held_since_ns, 0);
	__atomic_store_n(&gate->lock, lock, __ATOMIC_RELEASE);
	return gate;
}

void gate_watch(struct gate *gate, void *lock)
{
	unsigned long now = rough_ns();

	if ((long)(now - load(gate->watched_ns)) > LULL_NS / 4)
		store(gate->watched_ns, now);
	/* A waiter that was stopped for long may find its gate given away. */
	if (!is_watched(lock) && gate_of(lock))
		store(watched_locks[gate_index(lock)], lock);
}

bool gate_note_stall(struct gate *gate)
{
	unsigned int stalls = __sync_fetch_and_add(&gate->stalls, 1);

	if (!stalls)
		store(gate->stalled_ns, rough_ns());
	return stalls > DEAD_AFTER_STALLS && ns_since(load(gate->stalled_ns)) > DEAD_AFTER_NS;
}

void gate_weigh_section(struct gate *gate, unsigned long section_ns, unsigned long gap_ns)
{
	/* The longer threads stay away, the longer a guest waits for its host to come back. */
	unsigned long cost_ns = gap_ns > LENDING_NS ? gap_ns : LENDING_NS;
	/* The cap keeps an interrupt from counting for much. */
	unsigned long weight = at_most(BREAK_EVEN * section_ns / cost_ns, 2 * BREAK_EVEN);
	unsigned int mean = (3 * load(gate->weight) + weight) / 4;

	store(gate->weight, mean);
	if (load(gate->heavy) != (mean > BREAK_EVEN))
		store(gate->heavy, mean > BREAK_EVEN);
}
