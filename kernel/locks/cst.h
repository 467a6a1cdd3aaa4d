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
 *   parked set ---- woken in its turn -----------------> retry
 *
 * So the turn is never given to a sleeper, and a wake-up is off the lock's critical path. The
 * head finds the next node by reading each node's wait set, where the paper links nodes into a
 * second queue.
 *
 * A node keeps the lock for one lap of its waiters, in ring order. So every waiter gets one turn
 * in each round of the nodes, however many CPUs each node has.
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

/**
 * struct cst_node - The waiters on one NUMA node.
 * @next_spinner: The slot at which the next visit to the node starts. It stays 0 unless
 *	visits are cut short by &cst_shape.node_turns.
 * @next_sleeper: The slot at which the search for a sleeper to wake starts.
 * @spinning: Those that are still spinning.
 * @parked: Those that have parked.
 * @readers: The readers, if the lock is a readers-writer lock.
 */
struct cst_node {
	struct lt_word next_spinner;
	struct lt_word next_sleeper;
	struct wait_set spinning;
	struct wait_set parked;
	struct readers readers;
};

/**
 * struct cst_lock - The CST queue of one lock.
 * @head: The head word.
 * @nodes: The address of each node's &struct cst_node, which is made on demand.
 *
 * A zeroed queue is unlocked.
 */
struct cst_lock {
	struct lt_word head;
	struct lt_word LT_OWN_LINE nodes[CST_MAX_NODES];
};

/**
 * struct cst_shape - The sizes that every call on one CST queue passes.
 * @nodes: The number of NUMA nodes.
 * @slots: The number of slots in each wait set.
 * @node_turns: If not 0, a node keeps the lock for this many turns, and not for one lap.
 * @wake_period: While waiters spin, one sleeper is woken in this many turns.
 */
struct cst_shape {
	unsigned int nodes;
	unsigned int slots;
	unsigned int node_turns;
	unsigned int wake_period;
};

/**
 * struct cst_successor - The waiter that a head has claimed, to be the next head.
 * @waiter: The waiter, or NULL if there was none.
 * @is_local: Whether it is on the head's node.
 */
struct cst_successor {
	struct lt_waiter *waiter;
	bool is_local;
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
 * If the queue passes to another lock just as the caller joins it, the caller may be
 * chosen as that lock's head. That delays the other lock's waiters by one turn.
 *
 * Return: VERDICT_HEAD or VERDICT_CHOSEN, after which the caller must pass the turn on,
 * or VERDICT_FALL_BACK.
 */
static inline enum verdict cst_enter(struct cst_lock *lock, const struct cst_shape *shape,
				     unsigned int node, struct lt_waiter *self)
{
	enum verdict verdict;
	struct cst_node *own;

	do {
		if (try_become_head(&lock->head, self->lock)) {
			self->turns = 0;
			self->node_turns = 0;
			return VERDICT_HEAD;
		}
		own = cst_node(lock, node);
		if (!own || serves_other_lock(&lock->head, self->lock))
			return VERDICT_FALL_BACK;
		verdict = wait_set_spin_then_park(&own->spinning, &own->parked, shape->slots,
						  &lock->head, self);
	} while (verdict == VERDICT_RETRY);

	return verdict;
}

/* Claims the waiter, spinning or @parked, that comes after the head @self in a round of the nodes. */
static inline struct cst_successor cst_claim(struct cst_lock *lock, const struct cst_shape *shape,
					     unsigned int node, struct lt_waiter *self, bool parked)
{
	struct cst_node *its = made_already(&lock->nodes[node]);
	unsigned int slot = self->slot + 1, step;
	struct lt_waiter *waiter = NULL;

	if (its) {
		struct wait_set *set = parked ? &its->parked : &its->spinning;

		/* Reading the word and then claiming in it would otherwise take two transfers. */
		lt_prefetch_write(wait_set_word(set, self->slot));
		if (parked || !shape->node_turns)
			waiter = wait_set_claim_after(set, shape->slots, &slot);
		else if (self->node_turns + 1 < shape->node_turns)
			waiter = wait_set_claim(set, shape->slots, &slot);
		else
			lt_write(&its->next_spinner, slot);
	}

	for (step = 0; !waiter && step < shape->nodes; step++) {
		node = node + 1 < shape->nodes ? node + 1 : 0;
		its = made_already(&lock->nodes[node]);
		if (!its)
			continue;
		slot = parked || !shape->node_turns ? 0 : lt_read(&its->next_spinner);
		waiter = wait_set_claim(parked ? &its->parked : &its->spinning, shape->slots, &slot);
	}
	return (struct cst_successor){ waiter, waiter && step % shape->nodes == 0 };
}

/* Wakes the next sleeper on the first node from @start that has one, so that it spins again. */
static inline void cst_wake_one(struct cst_lock *lock, const struct cst_shape *shape, unsigned int start)
{
	struct lt_waiter *sleeper = NULL;
	unsigned int step, slot;
	struct cst_node *its;

	for (step = 0; !sleeper && step < shape->nodes; step++) {
		its = made_already(&lock->nodes[(start + step) % shape->nodes]);
		if (!its)
			continue;
		slot = lt_read(&its->next_sleeper);
		sleeper = wait_set_claim(&its->parked, shape->slots, &slot);
	}
	if (sleeper) {
		lt_write(&its->next_sleeper, slot);
		waiter_tell(sleeper, VERDICT_RETRY);
	}
}

/**
 * cst_reserve() - Claim the next head, if anyone is spinning.
 * @lock: The queue.
 * @shape: Its sizes.
 * @node: The node that the caller passed to cst_enter().
 * @self: The caller's waiter, which is the head.
 *
 * The head can do this while the stock lock is still someone else's.
 *
 * Return: The successor. Its waiter needs a verdict: VERDICT_CHOSEN after cst_prepare(),
 * or VERDICT_RETRY, with which the caller stays the head.
 */
static inline struct cst_successor cst_reserve(struct cst_lock *lock, const struct cst_shape *shape,
					       unsigned int node, struct lt_waiter *self)
{
	struct cst_successor next = cst_claim(lock, shape, node, self, false);

	if (next.waiter && (self->turns + 1) % shape->wake_period == 0)
		cst_wake_one(lock, shape, self->turns / shape->wake_period);
	return next;
}

/**
 * cst_prepare() - Pass the counts of turns on to a successor, just before its verdict.
 * @self: The caller's waiter.
 * @next: What cst_reserve() returned.
 */
static inline void cst_prepare(const struct lt_waiter *self, struct cst_successor next)
{
	next.waiter->turns = self->turns + 1;
	next.waiter->node_turns = next.is_local ? self->node_turns + 1 : 0;
}

/**
 * cst_step_down() - Leave the queue without a head, and ask a waiter to take over.
 * @lock: The queue.
 * @shape: Its sizes.
 * @node: The node that the caller passed to cst_enter().
 * @self: The caller's waiter, which is the head and has found nobody spinning.
 */
static inline void cst_step_down(struct cst_lock *lock, const struct cst_shape *shape,
				 unsigned int node, struct lt_waiter *self)
{
	struct lt_waiter *waiter;

	/* Pairs with wait_set_wait(): someone may have joined since the search. */
	lt_xchg(&lock->head, 0);
	waiter = cst_claim(lock, shape, node, self, false).waiter ?:
		 cst_claim(lock, shape, node, self, true).waiter;
	if (waiter)
		waiter_tell(waiter, VERDICT_RETRY);
}

/**
 * cst_leave() - Pass the turn on, without having reserved a successor.
 * @lock: The queue.
 * @shape: Its sizes.
 * @node: The node that the caller passed to cst_enter().
 * @self: The caller's waiter, which is the head.
 *
 * Return: True if the turn stayed on @node.
 */
static inline bool cst_leave(struct cst_lock *lock, const struct cst_shape *shape, unsigned int node,
			     struct lt_waiter *self)
{
	struct cst_successor next = cst_reserve(lock, shape, node, self);

	if (next.waiter) {
		cst_prepare(self, next);
		waiter_tell(next.waiter, VERDICT_CHOSEN);
	} else {
		cst_step_down(lock, shape, node, self);
	}
	return next.is_local;
}

#endif /* LT_CST_H */
