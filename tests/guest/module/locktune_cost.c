// SPDX-License-Identifier: GPL-2.0-only
/*
 * What the hooks cost locks that no plan names. Reading locktune_cost in debugfs
 * gives the nanoseconds of a lock and unlock on each path. Under
 * `scripts/vm --count-instructions`, a nanosecond is one instruction.
 */
#include <linux/debugfs.h>
#include <linux/ktime.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/spinlock.h>
#include <linux/tracepoint.h>

#define ROUNDS	100
#define TRIES	20

/* With these a free lock fails its fast paths, as a contended one does. */
#define MUTEX_FLAG_WAITERS	0x01
#define RWSEM_FLAG_WAITERS	0x02

static DEFINE_SPINLOCK(cost_spinlock);
static DEFINE_MUTEX(cost_mutex);
static DECLARE_RWSEM(cost_rwsem);
static DEFINE_RWLOCK(cost_rwlock);
static struct tracepoint *contention_begin;

static noinline void free_spinlock(void)
{
	spin_lock(&cost_spinlock);
	spin_unlock(&cost_spinlock);
}

static noinline void free_mutex(void)
{
	mutex_lock(&cost_mutex);
	mutex_unlock(&cost_mutex);
}

static noinline void free_rwsem(void)
{
	down_write(&cost_rwsem);
	up_write(&cost_rwsem);
}

static noinline void read_rwsem(void)
{
	down_read(&cost_rwsem);
	up_read(&cost_rwsem);
}

static noinline void contended_spinlock(void)
{
	preempt_disable();
	queued_spin_lock_slowpath(&cost_spinlock.rlock.raw_lock, _Q_LOCKED_VAL);
	spin_unlock(&cost_spinlock);
}

static noinline void contended_mutex(void)
{
	atomic_long_set(&cost_mutex.owner, MUTEX_FLAG_WAITERS);
	free_mutex();
	atomic_long_set(&cost_mutex.owner, 0);
}

static noinline void contended_rwsem(void)
{
	atomic_long_set(&cost_rwsem.count, RWSEM_FLAG_WAITERS);
	free_rwsem();
	atomic_long_set(&cost_rwsem.count, 0);
}

/* A lock that seems to have a holder and a waiter is freed as soon as the next one queues for it. */
static void free_when_queued(void *unused, void *lock, unsigned int flags)
{
	if (lock == &cost_spinlock || lock == &cost_rwlock.raw_lock.wait_lock) {
		atomic_set(&((struct qspinlock *)lock)->val, 0);
		atomic_set(&cost_rwlock.raw_lock.cnts, 0);
	}
}

static noinline void queued_spinlock(void)
{
	atomic_set(&cost_spinlock.rlock.raw_lock.val, _Q_LOCKED_VAL | _Q_PENDING_VAL);
	free_spinlock();
}

/* This has the most lock functions between the slow path and the caller. */
static noinline void queued_rwlock(void)
{
	unsigned long flags;

	atomic_set(&cost_rwlock.raw_lock.cnts, _QR_BIAS);
	atomic_set(&cost_rwlock.raw_lock.wait_lock.val, _Q_LOCKED_VAL | _Q_PENDING_VAL);
	write_lock_irqsave(&cost_rwlock, flags);
	write_unlock_irqrestore(&cost_rwlock, flags);
}

static void (*const paths[])(void) = {
	free_spinlock, free_mutex, free_rwsem, read_rwsem,
	contended_spinlock, contended_mutex, contended_rwsem,
};

/* Returns the least time of several tries, which is one that no interrupt disturbed. */
static u64 cost_of(void (*path)(void))
{
	unsigned int try, round;
	u64 least = U64_MAX;

	for (try = 0; try < TRIES; try++) {
		u64 started = ktime_get_ns();

		for (round = 0; round < ROUNDS; round++)
			path();
		least = min(least, ktime_get_ns() - started);
	}
	return least / ROUNDS;
}

static int cost_show(struct seq_file *file, void *unused)
{
	unsigned int i;
	int err;

	for (i = 0; i < ARRAY_SIZE(paths); i++)
		seq_printf(file, "%llu ", cost_of(paths[i]));

	err = tracepoint_probe_register(contention_begin, free_when_queued, NULL);
	if (err)
		return err;
	seq_printf(file, "%llu ", cost_of(queued_spinlock));
	seq_printf(file, "%llu\n", cost_of(queued_rwlock));
	tracepoint_probe_unregister(contention_begin, free_when_queued, NULL);
	tracepoint_synchronize_unregister();
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(cost);

static struct dentry *cost_file;

static void __init find_tracepoint(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "contention_begin"))
		contention_begin = point;
}

static int __init cost_init(void)
{
	for_each_kernel_tracepoint(find_tracepoint, NULL);
	if (!contention_begin)
		return -ENOENT;
	cost_file = debugfs_create_file(KBUILD_MODNAME, 0400, NULL, NULL, &cost_fops);
	return 0;
}

static void __exit cost_exit(void)
{
	debugfs_remove(cost_file);
}

module_init(cost_init);
module_exit(cost_exit);

MODULE_DESCRIPTION("The cost of locktune's hooks to other locks");
MODULE_LICENSE("GPL");
