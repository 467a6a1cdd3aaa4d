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

#define ROUNDS	100
#define TRIES	20

/* With these a free lock fails its fast paths, as a contended one does. */
#define MUTEX_FLAG_WAITERS	0x01
#define RWSEM_FLAG_WAITERS	0x02

static DEFINE_SPINLOCK(cost_spinlock);
static DEFINE_MUTEX(cost_mutex);
static DECLARE_RWSEM(cost_rwsem);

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

	for (i = 0; i < ARRAY_SIZE(paths); i++)
		seq_printf(file, "%llu%c", cost_of(paths[i]), i + 1 < ARRAY_SIZE(paths) ? ' ' : '\n');
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(cost);

static struct dentry *cost_file;

static int __init cost_init(void)
{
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
