// SPDX-License-Identifier: GPL-2.0-only
/* All that CST and TCLocks do to the insides of the three stock locks. */
#include <linux/err.h>
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/sched.h>
#include <linux/spinlock.h>

#include "queue.h"

static long call_slow_path(const struct lt_request *request, unsigned long second)
{
	const unsigned long *arguments = request->arguments;

	return lt_resume(request->lock, second, arguments[1], arguments[2], arguments[3],
			 lt_stock.bodies[request->kind]);
}

/**
 * lt_stock_take() - Take a lock through its stock slow path.
 * @request: The diverted call.
 *
 * Context: Preemption is off, and is off again on return. It may sleep, unless the lock is
 * a spinlock.
 * Return: 0, or -EINTR if a signal ended the wait.
 */
int lt_stock_take(const struct lt_request *request)
{
	bool preemptibly = lt_waits_preemptibly(request->kind);
	struct qspinlock *spinlock = request->lock;
	long result;

	if (request->kind == LT_SPINLOCK) {
		if (!queued_spin_trylock(spinlock))
			call_slow_path(request, atomic_read(&spinlock->val));
		return 0;
	}

	if (preemptibly)
		preempt_enable();
	result = call_slow_path(request, request->arguments[0]);
	if (preemptibly)
		preempt_disable();
	return request->kind == LT_MUTEX ? result : PTR_ERR_OR_ZERO((void *)result);
}

static long mutex_word(const struct lt_request *request)
{
	return atomic_long_read(&((struct mutex *)request->lock)->owner);
}

static long rwsem_word(const struct lt_request *request)
{
	return atomic_long_read(&((struct rw_semaphore *)request->lock)->count);
}

/* Does what the fast path of a mutex or of an rwsem's writer does. */
static bool try_fast_path(const struct lt_request *request)
{
	struct rw_semaphore *rwsem = request->lock;
	struct mutex *mutex = request->lock;

	if (request->kind == LT_RWSEM) {
		if (atomic_long_cmpxchg_acquire(&rwsem->count, 0, RWSEM_WRITER_LOCKED))
			return false;
		atomic_long_set(&rwsem->owner, (long)current);
		return true;
	}

	if (atomic_long_cmpxchg_acquire(&mutex->owner, 0, (long)current))
		return false;
	/* Lockdep records an rwsem before the slow path, but a mutex inside it. */
	mutex_acquire_nest(&mutex->dep_map, request->arguments[1], 0,
			   (struct lockdep_map *)request->arguments[2], request->arguments[3]);
	return true;
}

/**
 * lt_stock_spin() - Spin for a mutex or an rwsem, outside its slow path.
 * @request: The diverted call.
 * @ns: Roughly the longest time to spin.
 *
 * Unlike the slow path, this never sleeps, and it keeps no queue in the lock's cache line. It
 * gives up as soon as the lock has sleepers or readers, whom only the slow path treats fairly.
 *
 * Return: True if the caller now holds the lock.
 */
bool lt_stock_spin(const struct lt_request *request, unsigned long ns)
{
	bool is_mutex = request->kind == LT_MUTEX;
	unsigned long started = lt_now_ns();
	long word;

	for (;;) {
		word = is_mutex ? mutex_word(request) : rwsem_word(request);
		if (!word && try_fast_path(request))
			return true;
		if (word & (is_mutex ? MUTEX_FLAGS : ~RWSEM_WRITER_LOCKED) || need_resched() ||
		    lt_now_ns() - started > ns)
			return false;
		cpu_relax();
	}
}

/**
 * lt_stock_is_free() - Test whether a lock could be taken now.
 * @request: A diverted call for the lock.
 *
 * Return: True if it is free, and not about to be handed to a stock waiter.
 */
bool lt_stock_is_free(const struct lt_request *request)
{
	switch (request->kind) {
	case LT_SPINLOCK:
		return !queued_spin_is_locked(request->lock);
	case LT_MUTEX:
		return !mutex_word(request);
	default:
		return !rwsem_word(request);
	}
}

/**
 * lt_stock_wants_handoff() - Test whether a stock waiter has starved.
 * @request: A diverted call for the lock.
 *
 * Return: True if the next unlock is meant for such a waiter.
 */
bool lt_stock_wants_handoff(const struct lt_request *request)
{
	switch (request->kind) {
	case LT_SPINLOCK:
		return false;
	case LT_MUTEX:
		return mutex_word(request) & MUTEX_FLAG_HANDOFF;
	default:
		return rwsem_word(request) & RWSEM_FLAG_HANDOFF;
	}
}

/**
 * lt_stock_set_owner() - Change the owner that a mutex or an rwsem records.
 * @request: A diverted call for the lock, which the caller holds. A spinlock is left alone.
 * @owner: The new owner. Optimistic spinners follow this pointer, so the thread must not
 *   exit while it is recorded.
 */
void lt_stock_set_owner(const struct lt_request *request, struct task_struct *owner)
{
	struct rw_semaphore *rwsem = request->lock;
	struct mutex *mutex = request->lock;
	long old;

	if (request->kind == LT_MUTEX) {
		/* Stock waiters set the flags at any time. */
		prefetchw(mutex);
		old = mutex_word(request);
		while (!atomic_long_try_cmpxchg(&mutex->owner, &old,
						(long)owner | (old & MUTEX_FLAGS)))
			;
	} else if (request->kind == LT_RWSEM) {
		atomic_long_set(&rwsem->owner, (long)owner);
	}
}
