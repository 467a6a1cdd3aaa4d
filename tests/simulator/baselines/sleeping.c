// SPDX-License-Identifier: GPL-2.0-only
/*
 * Locks that make the same accesses as the kernel's mutex, and as the writers of its rwsem, while
 * every holder is running. Waiters then never sleep. They form an MCS list, the optimistic spin
 * queue, whose head spins on the lock.
 */
#include "kernel/hooked.h"
#include "mcs.h"

#define RWSEM_WRITER 1

static __always_inline bool try_take(atomic_long_t *word, long value)
{
	return !atomic_long_read(word) && !atomic_long_cmpxchg(word, 0, value);
}

static __always_inline void spin_optimistically(atomic_long_t *word, long value, atomic_long_t *osq)
{
	struct mcs_node *node = this_cpu_ptr(&mcs_nodes);

	mcs_lock(osq);
	while (!try_take(word, value))
		atomic_long_cond_read_acquire(word, !VAL);
	profile_holding(true);

	/* Unlike plain MCS, it tries to empty the list before it looks for a successor. */
	if (atomic_long_cmpxchg(osq, node, 0) != (long)node) {
		smp_cond_load_acquire(&node->next, VAL);
		simulated_store(&xchg(&node->next, NULL)->told, 1);
	}
}

static long mutex_slow_path(struct mutex *mutex, unsigned long state)
{
	if (!try_take(&mutex->owner, (long)current))
		spin_optimistically(&mutex->owner, (long)current, &mutex->osq);
	profile_holding(true);
	return 0;
}

static void mutex_unlock_slow_path(struct mutex *mutex)
{
	atomic_long_xchg(&mutex->owner, 0);
	profile_holding(false);
}

static noinline void mutex_unlock(struct mutex *mutex)
{
	if (atomic_long_cmpxchg(&mutex->owner, current, 0) == (long)current)
		profile_holding(false);
	else
		call_hooked(LT_HOOK_MUTEX_UNLOCK, mutex_unlock_slow_path, mutex, 0);
}

void mutex_turn(void)
{
	struct mutex *mutex = the_lock;
	unsigned int self = this_cpu;

	if (atomic_long_cmpxchg(&mutex->owner, 0, current))
		call_hooked(LT_HOOK_MUTEX_WAIT, mutex_slow_path, mutex, TASK_UNINTERRUPTIBLE);
	critical_section(self);
	mutex_unlock(mutex);
}

static long rwsem_slow_path(struct rw_semaphore *rwsem, unsigned long state)
{
	/* It spins only if it finds that the owner is running. */
	atomic_long_read(&rwsem->owner);
	spin_optimistically(&rwsem->count, RWSEM_WRITER, &rwsem->osq);
	atomic_long_set(&rwsem->owner, current);
	return (long)rwsem;
}

static noinline void down_write(struct rw_semaphore *rwsem)
{
	preempt_disable();
	if (atomic_long_cmpxchg(&rwsem->count, 0, RWSEM_WRITER))
		call_hooked(LT_HOOK_RWSEM_WAIT, rwsem_slow_path, rwsem, TASK_UNINTERRUPTIBLE);
	else
		atomic_long_set(&rwsem->owner, current);
	profile_holding(true);
	preempt_enable();
}

static noinline void up_write(struct rw_semaphore *rwsem)
{
	atomic_long_set(&rwsem->owner, 0);
	atomic_long_fetch_sub(RWSEM_WRITER, &rwsem->count);
	profile_holding(false);
}

void rwsem_turn(void)
{
	unsigned int self = this_cpu;

	down_write(the_lock);
	critical_section(self);
	call_hooked(LT_HOOK_RWSEM_UNLOCK, up_write, the_lock, 0);
}
