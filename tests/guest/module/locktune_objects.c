// SPDX-License-Identifier: GPL-2.0-only
/*
 * Takes the locks inside the kernel's own objects, from functions that no plan has heard of.
 * Writing a lock's type-and-field name to the debugfs file "contend" takes one such lock some
 * times. Any other name stands for a lock of this module's that is in no such object.
 *
 * It also has sections for the check of the machine code, one of which has a planted fault.
 */
#include <linux/debugfs.h>
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>

#define ROUNDS	200
#define HOLD_US	50

static DEFINE_SPINLOCK(checked_lock);
static int checked_count;

/* The catalogue names such a function, so it must not be inlined, cloned or merged. */
#define __whole __attribute__((__noipa__))

static __whole void count_once(void)
{
	checked_count++;
}

static __whole void count_by_pid(void)
{
	checked_count += current->pid;
}

static __whole void clean_section(void)
{
	spin_lock(&checked_lock);
	count_once();
	spin_unlock(&checked_lock);
}

static __whole void planted_section(void)
{
	spin_lock(&checked_lock);
	count_by_pid();
	spin_unlock(&checked_lock);
}

/* Like an inode's locks, these are on the heap and have pointers around them. */
static struct stranger {
	void *before[64];
	spinlock_t spinlock;
	struct rw_semaphore rwsem;
	void *after[64];
} *stranger;

static spinlock_t *spinlock_named(const char *name, struct file *file)
{
	if (sysfs_streq(name, "inode.i_lock"))
		return &file_inode(file)->i_lock;
	if (sysfs_streq(name, "dentry.d_lock"))
		return &file->f_path.dentry->d_lock;
	if (sysfs_streq(name, "address_space.i_pages"))
		return &file->f_mapping->i_pages.xa_lock;
	if (sysfs_streq(name, "zone.lock"))
		return &page_zone(virt_to_page(stranger))->lock;
	/* Before folios, the lock was the node's. */
#if defined(CONFIG_MEMCG) && defined(page_folio)
	if (sysfs_streq(name, "lruvec.lru_lock"))
		return &mem_cgroup_from_task(current)->nodeinfo[0]->lruvec.lru_lock;
#endif
	return &stranger->spinlock;
}

static ssize_t contend(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	char name[64] = "";
	struct rw_semaphore *rwsem;
	unsigned int round;
	spinlock_t *lock;

	if (size >= sizeof(name) || copy_from_user(name, buffer, size))
		return -EINVAL;
	rcu_read_lock();
	lock = spinlock_named(name, file);
	rcu_read_unlock();
	rwsem = sysfs_streq(name, "inode.i_rwsem") ? &file_inode(file)->i_rwsem : &stranger->rwsem;

	for (round = 0; round < ROUNDS; round++) {
		spin_lock_irq(lock);
		udelay(HOLD_US);
		spin_unlock_irq(lock);
		down_write(rwsem);
		udelay(HOLD_US);
		up_write(rwsem);
		clean_section();
		planted_section();
	}
	return size;
}

static const struct file_operations contend_fops = { .owner = THIS_MODULE, .write = contend };
static struct dentry *dir;

static int __init objects_init(void)
{
	unsigned int i;

	stranger = kmalloc(sizeof(*stranger), GFP_KERNEL);
	if (!stranger)
		return -ENOMEM;
	for (i = 0; i < ARRAY_SIZE(stranger->before); i++) {
		stranger->before[i] = i % 2 ? (void *)&stranger->after[i] : (void *)(VMALLOC_END - i * PAGE_SIZE);
		stranger->after[i] = i % 2 ? ERR_PTR(-i) : (void *)&stranger->before[i];
	}
	spin_lock_init(&stranger->spinlock);
	init_rwsem(&stranger->rwsem);

	dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("contend", 0200, dir, NULL, &contend_fops);
	return 0;
}

static void __exit objects_exit(void)
{
	debugfs_remove(dir);
	kfree(stranger);
}

module_init(objects_init);
module_exit(objects_exit);

MODULE_DESCRIPTION("Contention on the locks of real kernel objects, for locktune's guest tests");
MODULE_LICENSE("GPL");
