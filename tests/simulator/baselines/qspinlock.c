// SPDX-License-Identifier: GPL-2.0-only
/*
 * A lock that makes the same accesses as the kernel's queued spinlock on x86. The first waiter
 * sets the pending bit and spins on the lock word, and later ones form an MCS list.
 *
 * With spinlock_is_cna, the head of that list sets waiters of other nodes aside while it waits.
 * (Dice and Kogan, "Compact NUMA-aware Locks", EuroSys 2019) They form a circular list, whose last
 * node is what the next head is told.
 */
#include "kernel/hooked.h"
#include "mcs.h"

/* x86 waits for 512 pauses while the pending waiter takes the lock. */
#define PENDING_PAUSES 512
/* After this long, the waiters that CNA has set aside go first. */
#define CNA_THRESHOLD_NS 1000000
#define NONE_ASIDE 1UL
#define BUSY_MASK (_Q_LOCKED_MASK | _Q_PENDING_VAL)

bool spinlock_is_cna __read_mostly;

static bool take_as_pending(struct qspinlock *lock, u32 val)
{
	unsigned long end = memory_read_clock() + PENDING_PAUSES * costs.pause_ns;

	if (val == _Q_PENDING_VAL)
		val = atomic_cond_read_acquire(&lock->val, VAL != _Q_PENDING_VAL || memory_read_clock() > end);
	if (val & ~_Q_LOCKED_MASK)
		return false;

	val = atomic_fetch_or(_Q_PENDING_VAL, &lock->val);
	if (val & ~_Q_LOCKED_MASK) {
		if (!(val & _Q_PENDING_VAL))
			simulated_store(&lock->pending, 0);
		return false;
	}
	if (val)
		smp_cond_load_acquire(&lock->locked, !VAL);
	simulated_store(&lock->locked_pending, _Q_LOCKED_VAL);
	return true;
}

/* Sets aside the waiters of other nodes that follow @node. Returns the new last one aside. */
static unsigned long cna_order(struct qspinlock *lock, struct mcs_node *node, unsigned long aside)
{
	struct mcs_node *next, *after, *last;

	while ((atomic_read(&lock->val) & BUSY_MASK) && (next = simulated_load(&node->next)) &&
	       next->numa_node != node->numa_node && (after = simulated_load(&next->next))) {
		last = (struct mcs_node *)aside;
		simulated_store(&node->next, after);
		if (aside == NONE_ASIDE) {
			simulated_store(&next->next, next);
			node->since_ns = now_ns();
		} else {
			simulated_store(&next->next, simulated_load(&last->next));
			simulated_store(&last->next, next);
		}
		aside = (unsigned long)next;
	}
	return aside;
}

/* Takes the lock, and empties the list or leaves only those aside in it, if nobody has joined. */
static bool take_as_last(struct qspinlock *lock, u32 val, unsigned long aside)
{
	struct mcs_node *last = (struct mcs_node *)aside, *first;

	if (aside == NONE_ASIDE)
		return atomic_cmpxchg(&lock->val, val, _Q_LOCKED_VAL) == (int)val;

	first = xchg(&last->next, NULL);
	if (atomic_cmpxchg(&lock->val, val, last->tail << 16 | _Q_LOCKED_VAL) != (int)val) {
		simulated_store(&last->next, first);
		return false;
	}
	simulated_store(&first->told, NONE_ASIDE);
	return true;
}

static void take_as_head(struct qspinlock *lock, struct mcs_node *node, unsigned long aside)
{
	bool overdue = aside != NONE_ASIDE && now_ns() - node->since_ns > CNA_THRESHOLD_NS;
	struct mcs_node *next, *last;
	u32 val;

	if (spinlock_is_cna && !overdue)
		aside = cna_order(lock, node, aside);
	next = simulated_load(&node->next);
	if (next)
		prefetchw(next);

	val = atomic_cond_read_acquire(&lock->val, !(VAL & BUSY_MASK));
	if (val >> 16 == node->tail && take_as_last(lock, val, aside))
		return;
	simulated_store(&lock->locked, _Q_LOCKED_VAL);
	next = next ?: smp_cond_load_acquire(&node->next, VAL);

	if (overdue) {
		last = (struct mcs_node *)aside;
		next = xchg(&last->next, next);
		aside = NONE_ASIDE;
	} else if (aside != NONE_ASIDE) {
		next->since_ns = node->since_ns;
	}
	simulated_store(&next->told, aside);
}

static void slow_path(struct qspinlock *lock, u32 val)
{
	unsigned long aside = NONE_ASIDE;
	struct mcs_node *node;
	u16 previous;

	if (!take_as_pending(lock, val)) {
		node = mcs_fresh_node();
		node->numa_node = numa_node_id();
		node->tail = this_cpu + 1;
		if (queued_spin_trylock(lock))
			return;
		previous = xchg(&lock->tail, node->tail);
		if (previous)
			aside = mcs_follow(per_cpu_ptr(&mcs_nodes, previous - 1), node);
		take_as_head(lock, node, aside);
	}
	profile_holding(true);
}

void queued_spin_lock_slowpath(struct qspinlock *lock, u32 val)
{
	call_hooked(LT_HOOK_SPIN_WAIT, slow_path, lock, val);
}

static noinline void spin_lock(struct qspinlock *lock)
{
	u32 val;

	preempt_disable();
	val = atomic_cmpxchg(&lock->val, 0, _Q_LOCKED_VAL);
	profile_holding(!val);
	if (val)
		call_hooked(LT_HOOK_SPIN_WAIT, slow_path, lock, val);
}

static noinline void spin_unlock(struct qspinlock *lock)
{
	simulated_store(&lock->locked, 0);
	profile_holding(false);
	preempt_enable();
}

void spinlock_turn(void)
{
	unsigned int self = this_cpu;

	spin_lock(the_lock);
	critical_section(self);
	call_hooked(LT_HOOK_SPIN_UNLOCK, spin_unlock, the_lock, 0);
}
