// SPDX-License-Identifier: GPL-2.0-only
/*
 * Moves the state that the kernel keeps per thread from the combiner to the waiter, when a
 * delegated task returns to it.
 *
 * A section begins with one preempt count and nothing else. It may end with more, as in
 * hand-over-hand locking. The extra preempt count, the RCU depth, the interrupt flag and
 * the lock debuggers' records then move with the task. This file also keeps the lock's
 * recorded owner right.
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

static void detach_held_locks(struct carried_state *state, const struct tclock_waiter *waiter)
{
	int i;

	state->nr_locks = clamp(current->lockdep_depth - waiter->lockdep_depth, 0, MAX_CARRIED_LOCKS);
	for (i = state->nr_locks - 1; i >= 0; i--) {
		struct held_lock *held = &state->locks[i];

		*held = current->held_locks[waiter->lockdep_depth + i];
		lock_release(held->instance, _THIS_IP_);
		if (is_spinlock(held))
			set_debug_owner(container_of(held->instance, raw_spinlock_t, dep_map),
					waiter->wait.thread);
	}
}

/* The locks are recorded as trylocks, because their order was checked on the combiner. */
static void attach_held_locks(const struct carried_state *state)
{
	const struct held_lock *held;

	for (held = state->locks; held < state->locks + state->nr_locks; held++)
		lock_acquire(held->instance, 0, 1, held->read, held->check, NULL, held->acquire_ip);
}
#else
static void detach_held_locks(struct carried_state *state, const struct tclock_waiter *waiter) { }
static void attach_held_locks(const struct carried_state *state) { }
#endif

/**
 * tclock_begin_section() - Prepare for a delegated section that is about to start.
 * @waiter: The waiter whose section it is.
 * @request: A diverted call for the lock.
 *
 * Context: On the combiner.
 */
noinline void tclock_begin_section(struct tclock_waiter *waiter, const struct lt_request *request)
{
	if (IS_ENABLED(CONFIG_LOCKDEP))
		waiter->lockdep_depth = lockdep_depth(current);
	/* mutex_unlock() then sees another owner, and takes its slow path, which is hooked. */
	if (request->kind == LT_MUTEX)
		lt_stock_set_owner(request, waiter->wait.thread);
}

/**
 * tclock_detach_state() - Take from the combiner what a section has acquired and still
 * holds.
 * @state: Receives it, for tclock_attach_state().
 * @waiter: The waiter that the task is about to return to.
 * @kind: The kind of its lock.
 *
 * Context: On the combiner.
 * Return: False if the state cannot move without a gap in the protection that it gives. A
 * spinlock's waiter has had preemption off all along, so it is already an RCU reader and
 * will run at once. A sleeping waiter is neither, and no waiter has interrupts or softirqs
 * off.
 */
noinline bool tclock_detach_state(struct carried_state *state, const struct tclock_waiter *waiter,
				  enum lt_kind kind)
{
	int i;

	state->preempt_count = preempt_count() - 1;
	state->rcu_depth = rcu_preempt_depth();
	state->irqs_off = irqs_disabled();
	detach_held_locks(state, waiter);

	for (i = 0; i < state->rcu_depth; i++)
		__rcu_read_unlock();
	__preempt_count_sub(state->preempt_count);
	if (state->irqs_off)
		local_irq_enable();

	if (state->irqs_off || (state->preempt_count & ~PREEMPT_MASK))
		return false;
	return kind == LT_SPINLOCK || (!state->preempt_count && !state->rcu_depth);
}

/**
 * tclock_attach_state() - Give the current thread what tclock_detach_state() took.
 * @state: The state.
 *
 * Context: On the waiter.
 */
noinline void tclock_attach_state(const struct carried_state *state)
{
	int i;

	if (state->irqs_off)
		local_irq_disable();
	__preempt_count_add(state->preempt_count);
	for (i = 0; i < state->rcu_depth; i++)
		__rcu_read_lock();
	attach_held_locks(state);
}

/**
 * tclock_hand_over() - Record another thread as the owner of a lock that the combiner
 * holds.
 * @request: A diverted call for the lock.
 * @thread: The waiter, whose section is being sent home.
 *
 * Context: On the combiner.
 */
noinline void tclock_hand_over(const struct lt_request *request, struct task_struct *thread)
{
	lt_stock_set_owner(request, thread);
	if (request->kind == LT_SPINLOCK)
		set_debug_owner(request->lock, thread);
	/* The combiner will wait for the mutex again, in a slow path that tells lockdep so. */
	if (request->kind == LT_MUTEX)
		mutex_release(&((struct mutex *)request->lock)->dep_map, _THIS_IP_);
}

/**
 * tclock_update_lockdep() - Tell lockdep about a lock that was not taken or released in the
 * stock way.
 * @request: The waiter's call for the lock.
 * @holding: Whether the waiter now holds the lock.
 *
 * Lockdep records a mutex in the slow path, which the waiter never ran. It records a
 * spinlock or an rwsem before the slow path, so it already believes that the waiter holds
 * those.
 *
 * Context: On the waiter.
 */
noinline void tclock_update_lockdep(const struct lt_request *request, bool holding)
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
