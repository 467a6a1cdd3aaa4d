/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * CST: a blocking lock that stays on one NUMA node and passes to a waiter that
 * is still spinning.
 * (Kashyap et al., "Scalable NUMA-aware Blocking Synchronization Primitives",
 * USENIX ATC 2017)
 *
 * A node gets its queues when one of its threads first waits. A waiter goes
 *
 *   spinning room -- chosen ------------------------------> head
 *        | time is up                                        ^
 *        v                                                   | there is none
 *   parked room ---- woken, because nobody was spinning --> retry
 *
 * so the turn is never given to a sleeper, and a wake-up is off the lock's
 * critical path. The head finds the next node by reading each node's room,
 * where the paper links nodes into a second queue.
 *
 * For a readers-writer lock, writers queue here, and each node has its own
 * queue of readers: they wake each other without leaving the node.
 */
#ifndef LT_CST_H
#define LT_CST_H

#include "readers.h"
#include "wait_set.h"

#ifndef CST_MAX_NODES
#define CST_MAX_NODES 64
#endif
#ifndef CST_NODE_TURNS
#define CST_NODE_TURNS 64 /* after so many, other nodes and sleepers get theirs */
#endif

struct cst_node {
	struct wait_set spinning;
	struct wait_set parked;
	struct readers readers;
};

/* All-zero is unlocked. */
struct cst_lock {
	struct lt_word head;
	struct lt_word turns; /* written by the head */
	struct lt_word nodes[CST_MAX_NODES] LT_OWN_LINE;
};

struct cst_shape {
	unsigned int nodes;
	unsigned int slots; /* in each room */
	unsigned int node_turns; /* 0 for CST_NODE_TURNS */
};

static inline struct cst_node *cst_node(struct cst_lock *lock, unsigned int node)
{
	return made_on_demand(&lock->nodes[node], sizeof(struct cst_node));
}

static inline bool cst_is_busy(struct cst_lock *lock)
{
	return lt_read(&lock->head);
}

/* Returns VERDICT_HEAD or VERDICT_CHOSEN, which need a cst_leave(), or VERDICT_FALL_BACK. */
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

/* Calls a waiter on the first node from @start that has one. Returns that node, or shape.nodes. */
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

/* Passes the turn on. Returns true if it stayed on @node. */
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
