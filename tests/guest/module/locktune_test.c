// SPDX-License-Identifier: GPL-2.0-only
/*
 * Locks for the guest tests to name, and ways to contend them, in debugfs:
 *
 *   sequence   write "HOLDER CPU...": the CPUs queue for a held lock one by one.
 *              Read the order in which they got it.
 *   collide    if set, the last of them wants a second lock with the same RON queue.
 *   stress     write N: takes nested locks N times, while interrupts and NMIs
 *              take others. Fails if two CPUs were ever inside one lock.
 */
#include <linux/debugfs.h>
#include <linux/delay.h>
#include <linux/hash.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/workqueue.h>

#include <asm/apic.h>
#include <asm/nmi.h>

#include "ron/table.h"

#define MAX_STAGED	16
/* The time that an emulated CPU gets to go from setting its flag to being in the queue. */
#define SETTLE_MS	150
#define INTERRUPT_EVERY	16

/*
 * There are more locks than RON queues, so two must collide. They are kept out of
 * .bss, since a module's last symbol is only known up to the end of its first page.
 */
static spinlock_t staged_locks[(1 << RON_QUEUE_BITS) + 1] __read_mostly;
static spinlock_t *first_lock, *second_lock;
static bool collide;
/* With use_rwlock set, the staged waiters are writers of this lock instead. */
static rwlock_t staged_rwlock __read_mostly = __RW_LOCK_UNLOCKED(staged_rwlock);
static bool use_rwlock;

static struct stage {
	struct work_struct work;
	unsigned int cpu;
	spinlock_t *lock;
	bool arrived;
} stages[MAX_STAGED];
static unsigned int nr_stages, sequence[MAX_STAGED];
static atomic_t nr_served;

static noinline void take_in_turn(struct work_struct *work)
{
	struct stage *stage = container_of(work, struct stage, work);

	WRITE_ONCE(stage->arrived, true);
	if (use_rwlock) {
		write_lock(&staged_rwlock);
		write_unlock(&staged_rwlock);
		return;
	}
	spin_lock(stage->lock);
	sequence[atomic_fetch_inc(&nr_served)] = stage->cpu;
	spin_unlock(stage->lock);
}

static long hold_while_others_queue(void *unused)
{
	unsigned int i;

	spin_lock(first_lock);
	spin_lock_nested(second_lock, SINGLE_DEPTH_NESTING);
	write_lock(&staged_rwlock);
	for (i = 0; i < nr_stages; i++) {
		queue_work_on(stages[i].cpu, system_highpri_wq, &stages[i].work);
		while (!READ_ONCE(stages[i].arrived))
			cpu_relax();
		mdelay(SETTLE_MS);
	}
	write_unlock(&staged_rwlock);
	spin_unlock(second_lock);
	spin_unlock(first_lock);
	return 0;
}

static ssize_t sequence_write(struct file *file, const char __user *buffer, size_t size,
			      loff_t *offset)
{
	char *text = memdup_user_nul(buffer, size);
	int cpus[MAX_STAGED + 1];
	unsigned int i;

	if (IS_ERR(text))
		return PTR_ERR(text);
	strreplace(text, ' ', ',');
	get_options(text, ARRAY_SIZE(cpus), cpus);
	kfree(text);
	if (cpus[0] < 2)
		return -EINVAL;

	nr_stages = cpus[0] - 1;
	for (i = 0; i < nr_stages; i++) {
		stages[i] = (struct stage){ .cpu = cpus[i + 2], .lock = first_lock };
		INIT_WORK(&stages[i].work, take_in_turn);
	}
	if (collide)
		stages[nr_stages - 1].lock = second_lock;

	atomic_set(&nr_served, 0);
	work_on_cpu(cpus[1], hold_while_others_queue, NULL);
	for (i = 0; i < nr_stages; i++)
		flush_work(&stages[i].work);
	return size;
}

static int sequence_show(struct seq_file *file, void *unused)
{
	int i;

	for (i = 0; i < atomic_read(&nr_served); i++)
		seq_printf(file, "%s%u", i ? " " : "", sequence[i]);
	return 0;
}

static int sequence_open(struct inode *inode, struct file *file)
{
	return single_open(file, sequence_show, NULL);
}

static const struct file_operations sequence_fops = {
	.owner = THIS_MODULE,
	.open = sequence_open,
	.read = seq_read,
	.write = sequence_write,
	.release = single_release,
};

static DEFINE_SPINLOCK(outer_test_lock);
static DEFINE_SPINLOCK(inner_test_lock);
static DEFINE_RAW_SPINLOCK(irq_test_lock);
static arch_spinlock_t nmi_test_lock = __ARCH_SPIN_LOCK_UNLOCKED;
static atomic_t in_outer, in_inner, in_irq_lock, in_nmi_lock;
static bool broken;

static void check_alone(atomic_t *nr_inside)
{
	if (atomic_inc_return(nr_inside) != 1)
		WRITE_ONCE(broken, true);
	udelay(5);
	atomic_dec(nr_inside);
}

static void on_interrupt(void *unused)
{
	unsigned long flags;

	raw_spin_lock_irqsave(&irq_test_lock, flags);
	check_alone(&in_irq_lock);
	raw_spin_unlock_irqrestore(&irq_test_lock, flags);
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	arch_spin_lock(&nmi_test_lock);
	check_alone(&in_nmi_lock);
	arch_spin_unlock(&nmi_test_lock);
	return NMI_HANDLED;
}

static int stress(void *unused, u64 rounds)
{
	while (rounds--) {
		spin_lock(&outer_test_lock);
		check_alone(&in_outer);
		if (rounds % INTERRUPT_EVERY == 0) {
			/* The other CPUs are likely to be in the RON queue just now. */
			apic->send_IPI_mask_allbutself(cpu_active_mask, NMI_VECTOR);
			smp_call_function(on_interrupt, NULL, false);
			on_interrupt(NULL);
		}
		spin_lock(&inner_test_lock);
		spin_unlock(&outer_test_lock);
		check_alone(&in_inner);
		spin_unlock(&inner_test_lock);
		cond_resched();
	}
	return READ_ONCE(broken) ? -EIO : 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(stress_fops, NULL, stress, "%llu\n");

static struct dentry *dir;

static int __init test_init(void)
{
	static spinlock_t *by_queue[1 << RON_QUEUE_BITS];
	unsigned int i;

	for (i = 0; !first_lock; i++) {
		second_lock = &staged_locks[i];
		spin_lock_init(second_lock);
		first_lock = xchg(&by_queue[hash_ptr(second_lock, RON_QUEUE_BITS)], second_lock);
	}

	dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("sequence", 0600, dir, NULL, &sequence_fops);
	debugfs_create_bool("collide", 0600, dir, &collide);
	debugfs_create_bool("rwlock", 0600, dir, &use_rwlock);
	debugfs_create_file_unsafe("stress", 0200, dir, NULL, &stress_fops);
	return register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
}

static void __exit test_exit(void)
{
	debugfs_remove(dir);
	/* Waits behind any interrupt, and any NMI, that is still on its way. */
	kick_all_cpus_sync();
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}

module_init(test_init);
module_exit(test_exit);

MODULE_DESCRIPTION("Locks and contention for locktune's guest tests");
MODULE_LICENSE("GPL");
