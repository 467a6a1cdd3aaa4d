// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps both threads' books when a task goes home.
 *
 * A section began with one preempt count and nothing else. If it ends with
 * more, as in hand-over-hand locking, that moves to the lender: preempt count,
 * RCU depth, and what the lock debuggers know.
 */
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/sched.h>
#include <linux/spinlock.h>

#include "internal.h"

static void set_debug_owner(raw_spinlock_t *spinlock, struct task_struct *thread)
{
#ifdef CONFIG_DEBUG_SPINLOCK
	WRITE_ONCE(spinlock->owner, thread);
	WRITE_ONCE(spinlock->owner_cpu, task_cpu(thread));
#endif
}

#ifdef CONFIG_LOCKDEP
static bool is_spinlock(const struct held_lock *held)
{
	const struct lockdep_map *map = held->instance;

	return !held->read && map->lock_type == LD_LOCK_NORMAL &&
	       (map->wait_type_inner == LD_WAIT_SPIN || map->wait_type_inner == LD_WAIT_CONFIG);
}

static void shed_held_locks(struct debt *debt, const struct lender *lender)
{
	int i;

	debt->nr_locks = clamp(current->lockdep_depth - lender->lockdep_depth, 0, DEBT_LOCKS);
	for (i = debt->nr_locks - 1; i >= 0; i--) {
		struct held_lock *held = &debt->locks[i];

		*held = current->held_locks[lender->lockdep_depth + i];
		lock_release(held->instance, _THIS_IP_);
		if (is_spinlock(held))
			set_debug_owner(container_of(held->instance, raw_spinlock_t, dep_map),
					lender->wait.thread);
	}
}

/* As trylocks: their order was checked when the host took them. */
static void assume_held_locks(const struct debt *debt)
{
	const struct held_lock *held;

	for (held = debt->locks; held < debt->locks + debt->nr_locks; held++)
		lock_acquire(held->instance, 0, 1, held->read, held->check, NULL, held->acquire_ip);
}
#else
static void shed_held_locks(struct debt *debt, const struct lender *lender) { }
static void assume_held_locks(const struct debt *debt) { }
#endif

/* On the host, as the section begins. */
noinline void tclock_open_account(struct lender *lender)
{
	lender->lockdep_depth = lockdep_depth(current);
	/* mutex_unlock() finds an owner other than current, and takes its slow path. */
	if (lender->wait.request.kind == LT_MUTEX)
		lt_stock_set_owner(&lender->wait.request, lender->wait.thread);
}

/*
 * On the host. Returns false if the debt cannot move without a gap. A
 * spinlock's lender has had preemption off all along, so it is an RCU reader
 * already and will run at once; a sleeping one is neither.
 */
noinline bool tclock_shed_debt(struct debt *debt, const struct lender *lender)
{
	int i;

	debt->preempt_count = preempt_count() - 1;
	debt->rcu_depth = rcu_preempt_depth();
	debt->irqs_off = irqs_disabled();
	shed_held_locks(debt, lender);

	for (i = 0; i < debt->rcu_depth; i++)
		__rcu_read_unlock();
	__preempt_count_sub(debt->preempt_count);
	if (debt->irqs_off)
		local_irq_enable();

	if (debt->irqs_off || (debt->preempt_count & ~PREEMPT_MASK))
		return false;
	return lender->wait.request.kind == LT_SPINLOCK ||
	       (!debt->preempt_count && !debt->rcu_depth);
}

/* On the lender. */
noinline void tclock_assume_debt(const struct debt *debt)
{
	int i;

	if (debt->irqs_off)
		local_irq_disable();
	__preempt_count_add(debt->preempt_count);
	for (i = 0; i < debt->rcu_depth; i++)
		__rcu_read_lock();
	assume_held_locks(debt);
}

/* On the host: the lock is @thread's from now on. */
noinline void tclock_hand_over(const struct lt_request *request, struct task_struct *thread)
{
	lt_stock_set_owner(request, thread);
	if (request->kind == LT_SPINLOCK)
		set_debug_owner(request->lock, thread);
	/* The host will wait for it again, in a slow path that tells lockdep so. */
	if (request->kind == LT_MUTEX)
		mutex_release(&((struct mutex *)request->lock)->dep_map, _THIS_IP_);
}

/*
 * Tells lockdep whether this thread is @holding a lock that it did not take or
 * release in the stock way. A mutex is recorded by the slow path that we
 * replace, the other two by their callers before it.
 */
noinline void tclock_settle(const struct lt_request *request, bool holding)
{
#ifdef CONFIG_LOCKDEP
	struct rw_semaphore *rwsem = request->lock;
	raw_spinlock_t *spinlock = request->lock;
	struct mutex *mutex = request->lock;

	if (request->kind == LT_MUTEX && holding)
		mutex_acquire(&mutex->dep_map, request->arguments[1], 1, request->arguments[3]);
	else if (request->kind == LT_RWSEM && !holding)
		rwsem_release(&rwsem->dep_map, _THIS_IP_);
	else if (request->kind == LT_SPINLOCK && !holding)
		spin_release(&spinlock->dep_map, _THIS_IP_);
#endif
}
