/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * CST is a blocking lock that stays on one NUMA node and passes to a waiter that is still
 * spinning.
 * (Kashyap et al., "Scalable NUMA-aware Blocking Synchronization Primitives", USENIX ATC 2017)
 *
 * A node gets its wait sets when one of its threads first waits. A waiter's states are:
 *
 *   spinning set -- chosen -------------------------------> head
 *        | time is up                                        ^
 *        v                                                   | there is none
 *   parked set ---- woken, because nobody was spinning --> retry
 *
 * So the turn is never given to a sleeper, and a wake-up is off the lock's critical path. The
 * head finds the next node by reading each node's wait set, where the paper links nodes into a
 * second queue.
 *
 * For a readers-writer lock, writers queue here, and each node has its own queue of readers:
 * they wake each other without leaving the node.
 */
#ifndef LT_CST_H
#define LT_CST_H

#include "readers.h"
#include "wait_set.h"

#ifndef CST_MAX_NODES
#define CST_MAX_NODES 64
#endif
#ifndef CST_NODE_TURNS
#define CST_NODE_TURNS 64 /* After this many turns, other nodes and parked waiters get theirs. */
#endif

/**
 * struct cst_node - The waiters on one NUMA node.
 * @spinning: Those that are still spinning.
 * @parked: Those that have parked.
 * @readers: The readers, if the lock is a readers-writer lock.
 */
struct cst_node {
	struct wait_set spinning;
	struct wait_set parked;
	struct readers readers;
};

/**
 * struct cst_lock - The CST queue of one lock.
 * @head: Non-zero while the queue has a head.
 * @turns: The number of heads so far. Only the head writes it.
 * @nodes: The address of each node's &struct cst_node, which is made on demand.
 *
 * A zeroed queue is unlocked.
 */
struct cst_lock {
	struct lt_word head;
	struct lt_word turns;
	struct lt_word LT_OWN_LINE nodes[CST_MAX_NODES];
};

/**
 * struct cst_shape - The sizes that every call on one CST queue passes.
 * @nodes: The number of NUMA nodes.
 * @slots: The number of slots in each wait set.
 * @node_turns: The number of turns for which a node keeps the lock, or 0 for
 *	CST_NODE_TURNS.
 */
struct cst_shape {
	unsigned int nodes;
	unsigned int slots;
	unsigned int node_turns;
};

/**
 * cst_node() - Get a node's waiters, allocating them on first use.
 * @lock: The queue.
 * @node: The node's index.
 *
 * Return: NULL if the memory cannot be had now.
 */
static inline struct cst_node *cst_node(struct cst_lock *lock, unsigned int node)
{
	return made_on_demand(&lock->nodes[node], sizeof(struct cst_node));
}

/**
 * cst_is_busy() - Tell whether the queue has a head.
 * @lock: The queue.
 *
 * Return: A hint, which may be out of date.
 */
static inline bool cst_is_busy(struct cst_lock *lock)
{
	return lt_read(&lock->head);
}

/**
 * cst_enter() - Wait for the turn to go for the stock lock.
 * @lock: The queue.
 * @shape: Its sizes.
 * @node: The caller's node.
 * @self: The caller's waiter.
 *
 * Return: VERDICT_HEAD or VERDICT_CHOSEN, which need a cst_leave(), or
 * VERDICT_FALL_BACK.
 */
static inline enum verdict cst_enter(struct cst_lock *lock, struct cst_shape shape,
				     unsigned int node, struct lt_waiter *self)
{
	enum verdict verdict;
	struct cst_node *own;

	do {
		if (try_become_head(&lock->head))
			return VERDICT_HEAD;
		own = cst_node(lock, node);
		if (!own)
			return VERDICT_FALL_BACK;

		verdict = wait_set_wait(&own->spinning, shape.slots, &lock->head, self, false);
		/* A head that leaves the lock free for this long is not running. */
		if (!verdict && self->park_ns && !lt_lock_is_free(self))
			verdict = wait_set_wait(&own->parked, shape.slots, &lock->head, self, true);
	} while (verdict == VERDICT_RETRY);

	return verdict ?: VERDICT_FALL_BACK;
}

/*
 * Gives @verdict to a waiter on the first node from @start that has one. Returns that node, or
 * shape.nodes if there is none.
 */
static inline unsigned int cst_notify(struct cst_lock *lock, struct cst_shape shape,
				    unsigned int start, unsigned int slot, bool parked,
				    enum verdict verdict)
{
	unsigned int step;

	for (step = 0; step < shape.nodes; step++) {
		unsigned int node = (start + step) % shape.nodes;
		struct cst_node *its = made_already(&lock->nodes[node]);

		if (its && wait_set_notify(parked ? &its->parked : &its->spinning, shape.slots, slot,
				     verdict))
			return node;
	}
	return shape.nodes;
}

/**
 * cst_leave() - Pass the turn on.
 * @lock: The queue.
 * @shape: Its sizes.
 * @node: The node that the caller passed to cst_enter().
 * @self: The caller's waiter.
 *
 * Return: True if the turn stayed on @node.
 */
static inline bool cst_leave(struct cst_lock *lock, struct cst_shape shape, unsigned int node,
			     struct lt_waiter *self)
{
	unsigned int slot = (self->slot + 1) % shape.slots, start = node, next;
	unsigned long turns = lt_read(&lock->turns) + 1;
	unsigned int node_turns = shape.node_turns ?: CST_NODE_TURNS;

	lt_write(&lock->turns, turns);
	if (turns % node_turns == 0) {
		start = node + 1;
		cst_notify(lock, shape, turns / node_turns, slot, true, VERDICT_RETRY);
	}

	next = cst_notify(lock, shape, start, slot, false, VERDICT_CHOSEN);
	if (next != shape.nodes)
		return next == node;

	/* Pairs with wait_set_wait(): someone may have joined since the search. */
	lt_xchg(&lock->head, 0);
	if (cst_notify(lock, shape, start, slot, false, VERDICT_RETRY) == shape.nodes)
		cst_notify(lock, shape, start, slot, true, VERDICT_RETRY);
	return false;
}

#endif /* LT_CST_H */
