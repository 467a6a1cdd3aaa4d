// SPDX-License-Identifier: GPL-2.0-only
/*
 * Private locks for `locktune selftest` to contend, so that it tunes none of the machine's own.
 *
 * A thread writes "KIND START_NS END_NS HOLD_NS THINK_NS" to the torture file. From the start
 * until the end, by CLOCK_MONOTONIC, it then takes the lock of that kind again and again, and at
 * least once. KIND is spinlock, mutex, rwsem, or none to see that the checks can fail. Reading the
 * file from its start gives a "turns" record of what the thread saw.
 */
#include <linux/capability.h>
#include <linux/ktime.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/rwsem.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <linux/uaccess.h>

#include "torture.h"

#define NO_LOCK LT_KINDS

static DEFINE_RAW_SPINLOCK(torture_spinlock);
static DEFINE_MUTEX(torture_mutex);
static DECLARE_RWSEM(torture_rwsem);

/* What the locks protect. A section draws the next ticket, and leaves its mark on every line. */
static struct {
	u64 ticket;
	const void *mark;
} ____cacheline_aligned lines[LT_TORTURE_LINES];

/* One thread's request, and what came of it. */
struct turns {
	int kind;
	u64 hold_ns;
	u64 began_ns;
	u64 count, clashes;
	u64 first_ticket, last_ticket;
};

/**
 * lt_torture_lock() - Get the private lock of one kind.
 * @kind: The kind.
 *
 * Return: The lock.
 */
const void *lt_torture_lock(enum lt_kind kind)
{
	if (kind == LT_SPINLOCK)
		return &torture_spinlock;
	return kind == LT_MUTEX ? (void *)&torture_mutex : &torture_rwsem;
}

static void spin_for(u64 ns)
{
	u64 started_ns = ktime_get_mono_fast_ns();

	while ((s64)(ktime_get_mono_fast_ns() - started_ns) < (s64)ns)
		barrier();
}

static void run_section(struct turns *turns)
{
	unsigned int i;

	/* Two threads that are inside together either draw the same ticket or spoil a mark. */
	turns->last_ticket = READ_ONCE(lines[0].ticket);
	for (i = 0; i < ARRAY_SIZE(lines); i++) {
		WRITE_ONCE(lines[i].mark, turns);
		/* The lines are then fetched one after another, as a walk of pointers would. */
		mb();
	}
	spin_for(turns->hold_ns);
	for (i = 0; i < ARRAY_SIZE(lines); i++)
		turns->clashes += READ_ONCE(lines[i].mark) != turns;
	WRITE_ONCE(lines[0].ticket, turns->last_ticket + 1);
}

/* This may change threads in the middle, and so must not share `current` with its caller. */
static noinline void take_turn(struct turns *turns)
{
	if (turns->kind == LT_SPINLOCK)
		raw_spin_lock(&torture_spinlock);
	else if (turns->kind == LT_MUTEX)
		mutex_lock(&torture_mutex);
	else if (turns->kind == LT_RWSEM)
		down_write(&torture_rwsem);

	run_section(turns);

	if (turns->kind == LT_SPINLOCK)
		raw_spin_unlock(&torture_spinlock);
	else if (turns->kind == LT_MUTEX)
		mutex_unlock(&torture_mutex);
	else if (turns->kind == LT_RWSEM)
		up_write(&torture_rwsem);

	if (!turns->count++)
		turns->first_ticket = turns->last_ticket;
}

static void take_turns(struct turns *turns, u64 start_ns, u64 end_ns, u64 think_ns)
{
	while ((turns->began_ns = ktime_get_ns()) < start_ns) {
		cond_resched();
		cpu_relax();
	}
	do {
		take_turn(turns);
		spin_for(think_ns);
		cond_resched();
	} while (ktime_get_ns() < end_ns && !signal_pending(current));
}

static ssize_t torture_write(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	struct turns *shown = ((struct seq_file *)file->private_data)->private, turns = {};
	u64 start_ns, end_ns, think_ns, limit_ns = ktime_get_ns() + LT_MAX_TORTURE_NS;
	char text[128] = "", kind[16];

	if (size >= sizeof(text))
		return -E2BIG;
	if (copy_from_user(text, buffer, size))
		return -EFAULT;
	if (sscanf(text, "%15s %llu %llu %llu %llu", kind, &start_ns, &end_ns, &turns.hold_ns, &think_ns) != 5)
		return -EINVAL;
	turns.kind = strcmp(kind, "none") ? match_string(lt_kind_names, LT_KINDS, kind) : NO_LOCK;
	/* A write keeps the module from unloading, and a spinlock's section keeps its CPU. */
	if (turns.kind < 0 || max(start_ns, end_ns) > limit_ns || max(turns.hold_ns, think_ns) > LT_MAX_TORTURE_NS)
		return -EINVAL;

	take_turns(&turns, start_ns, end_ns, think_ns);
	*shown = turns;
	return size;
}

static int torture_show(struct seq_file *file, void *unused)
{
	const struct turns *turns = file->private;

	seq_printf(file, "turns began_ns=%llu count=%llu clashes=%llu first_ticket=%llu last_ticket=%llu\n",
		   turns->began_ns, turns->count, turns->clashes, turns->first_ticket, turns->last_ticket);
	return 0;
}

static int torture_open(struct inode *inode, struct file *file)
{
	struct turns *turns;
	int err;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	turns = kzalloc(sizeof(*turns), GFP_KERNEL);
	err = turns ? single_open(file, torture_show, turns) : -ENOMEM;
	if (err)
		kfree(turns);
	return err;
}

static int torture_release(struct inode *inode, struct file *file)
{
	kfree(((struct seq_file *)file->private_data)->private);
	return single_release(inode, file);
}

const struct proc_ops lt_torture_ops = {
	.proc_open = torture_open,
	.proc_read = seq_read,
	.proc_write = torture_write,
	.proc_lseek = seq_lseek,
	.proc_release = torture_release,
};
