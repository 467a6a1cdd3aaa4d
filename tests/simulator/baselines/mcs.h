/* SPDX-License-Identifier: GPL-2.0-only */
/* The MCS list, of which most of the baselines are made. */
#ifndef MCS_H
#define MCS_H

#include "simulator.h"

struct mcs_node {
	struct mcs_node *next;
	/* What the predecessor has told the waiter, or 0 while it must go on spinning. */
	unsigned long told;
	/* The rest is for CNA. */
	unsigned int numa_node;
	unsigned int tail;
	unsigned long since_ns;
};

extern struct mcs_node mcs_nodes;

static __always_inline struct mcs_node *mcs_fresh_node(void)
{
	struct mcs_node *node = this_cpu_ptr(&mcs_nodes);

	simulated_store(&node->next, NULL);
	simulated_store(&node->told, 0);
	return node;
}

/* Waits behind @previous, and returns what the waiter is told. */
static __always_inline unsigned long mcs_follow(struct mcs_node *previous, struct mcs_node *node)
{
	simulated_store(&previous->next, node);
	return smp_cond_load_acquire(&node->told, VAL);
}

/* Returns what the waiter was told, or 0 if the list was empty. */
static __always_inline unsigned long mcs_lock(atomic_long_t *tail)
{
	struct mcs_node *node = mcs_fresh_node();
	struct mcs_node *previous = (void *)atomic_long_xchg(tail, node);

	return previous ? mcs_follow(previous, node) : 0;
}

/* Returns the next waiter, or NULL if the list is now empty. */
static __always_inline struct mcs_node *mcs_leave(atomic_long_t *tail)
{
	struct mcs_node *node = this_cpu_ptr(&mcs_nodes);

	if (!simulated_load(&node->next) && atomic_long_cmpxchg(tail, node, 0) == (long)node)
		return NULL;
	return smp_cond_load_acquire(&node->next, VAL);
}

#endif
