// SPDX-License-Identifier: GPL-2.0-only
/*
 * locktune_table: hash tables behind a spinlock, a mutex and an rwsem. User
 * tasks drive it through abi.h, so that real credentials and signals apply.
 */
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "table.h"

static struct dentry *dir;

static long table_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	union {
		struct table_run run;
		struct table_part part;
	} request;
	void __user *user = (void __user *)address;
	size_t size = command == TABLE_RUN ? sizeof(request.run) : sizeof(request.part);
	int err;

	if (command != TABLE_RUN && command != TABLE_PLAY)
		return -ENOTTY;
	if (copy_from_user(&request, user, size))
		return -EFAULT;
	if (command == TABLE_RUN)
		err = table_run(&request.run);
	else
		err = scene_play(file->private_data, &request.part);
	return copy_to_user(user, &request, size) ? -EFAULT : err;
}

static int table_open(struct inode *inode, struct file *file)
{
	file->private_data = scene_alloc();
	return file->private_data ? 0 : -ENOMEM;
}

static int table_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct file_operations table_fops = {
	.owner = THIS_MODULE,
	.open = table_open,
	.unlocked_ioctl = table_ioctl,
	.release = table_release,
};

static int __init table_init(void)
{
	bugs_init();
	dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file_unsafe("ioctl", 0600, dir, NULL, &table_fops);
	debugfs_create_bool("lingers", 0600, dir, &table_lingers);
	return 0;
}

static void __exit table_exit(void)
{
	debugfs_remove(dir);
}

module_init(table_init);
module_exit(table_exit);

MODULE_DESCRIPTION("Self-checking hash tables for locktune's guest tests");
MODULE_LICENSE("GPL");
