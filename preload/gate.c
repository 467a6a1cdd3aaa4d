/* SPDX-License-Identifier: MIT */
#include "gate.h"

/* Longer than any loan, so that a guest's unlock finds its gate. */
#define QUIET_NS (4 * REST_NS)
#define STIR_INTERVAL_NS 1000000
#define BEING_BOUND ((void *)1)

void *gate_keys[1 << GATE_BITS];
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
		if (__atomic_load_n(&gate->site, __ATOMIC_ACQUIRE) == site && has_gate(lock))
			return class;
	}
	return class_of(lock, kind, site);
}

struct gate *gate_bind(void *lock, struct lock_class *class, unsigned long site)
{
	void **key = &gate_keys[gate_index(lock)], *serves = load(*key);
	struct gate *gate = &gates[gate_index(lock)];
	unsigned long now = rough_ns();
	long quiet_ns = now - load(gate->stirred_ns);

	if (likely(serves == lock && load(gate->class) == class && load(gate->site) == site)) {
		if (quiet_ns > STIR_INTERVAL_NS)
			store(gate->stirred_ns, now);
		return gate;
	}
	if (serves && serves != lock && quiet_ns < QUIET_NS)
		return NULL;
	store(gate->stirred_ns, now);
	if (!__sync_bool_compare_and_swap(key, serves, BEING_BOUND))
		return NULL;

	store(gate->class, class);
	store(gate->site, site);
	store(gate->held_since_ns, 0);
	__atomic_store_n(key, lock, __ATOMIC_RELEASE);
	return gate;
}

void gate_age(void *lock)
{
	unsigned int index = gate_index(lock);

	if (ns_since(load(gates[index].stirred_ns)) > QUIET_NS)
		__sync_bool_compare_and_swap(&gate_keys[index], lock, NULL);
}
