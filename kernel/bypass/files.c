// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which files' code may be translated, and whether such a file has changed.
 *
 * A page that is replaced is unmapped first, and cache.c hears of that. What is
 * left to notice is a write into a page that stays mapped. It shows as a writer
 * of the inode while it can happen, and afterwards only in the inode's ctime.
 */
#include <linux/dcache.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/magic.h>

#include "bypass.h"

/* The kernel lets nobody open a file for writing while it is a process's executable. */
static bool is_held_by_exec(struct ub_process *process, struct inode *inode)
{
	const struct ub_executable *executable = process->executable;
	struct dentry *dentry = executable->path.dentry;

	/* Under an overlay, the mapping is of the file in the layer below. */
	if (d_real_inode(dentry) != inode || atomic_read(&d_inode(dentry)->i_writecount) >= 0)
		return false;

	guard(rcu)();
	return ub_executable_of(process->mm) == executable;
}

/* The locktune command has the same list, to refuse a plan that could not work. */
static bool shows_every_change(struct ub_process *process, struct inode *inode)
{
	switch (inode->i_sb->s_magic) {
	/* These set the ctime at each write, and at a mapping's first store to a page. */
	case BTRFS_SUPER_MAGIC:
	case EXT4_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	/* These cannot be written. */
	case EROFS_SUPER_MAGIC_V1:
	case SQUASHFS_MAGIC:
		return true;
	/* Here a store through a mapping can leave no trace, so there must be no writer at all. */
	case RAMFS_MAGIC:
	case TMPFS_MAGIC:
		return is_held_by_exec(process, inode);
	/* The same holds here. The server has no way to write into a page that is cached. */
	case V9FS_MAGIC:
		return sb_rdonly(inode->i_sb) || is_held_by_exec(process, inode);
	default:
		return false;
	}
}

#define WRITABLE_BY_OTHERS 0022

/*
 * A covered user can map any file, as with LD_PRELOAD, but must not get to
 * write the code that runs in the kernel. The group's bits are also the mask of
 * an ACL. A later chmod or chown sets the ctime, so the file is judged again.
 */
static bool is_roots_plain_file(const struct inode *inode)
{
	return S_ISREG(inode->i_mode) && uid_eq(inode->i_uid, GLOBAL_ROOT_UID) &&
	       !(inode->i_mode & (WRITABLE_BY_OTHERS | S_ISUID | S_ISGID));
}

/**
 * ub_file_watch() - Check that a file's code may be translated, and start watching it.
 * @watched: Receives a reference to @file, and its change time.
 * @process: The process that maps the file.
 * @file: The file.
 *
 * Return: 0, -EPERM if the file is not acceptable, or -EAGAIN if it changed within this
 * clock tick.
 */
int ub_file_watch(struct ub_file *watched, struct ub_process *process, struct file *file)
{
	struct inode *inode = file_inode(file);
	struct timespec64 changed = inode_get_ctime(inode), now = current_time(inode);

	if (!is_roots_plain_file(inode) || !shows_every_change(process, inode) ||
	    inode_is_open_for_write(inode))
		return -EPERM;
	/* Another write in this tick would leave the time as it is. */
	if (timespec64_equal(&changed, &now))
		return -EAGAIN;

	*watched = (struct ub_file){ get_file(file), changed };
	return 0;
}

/**
 * ub_file_has_changed() - Test whether a watched file may have been written.
 * @watched: What ub_file_watch() filled in.
 *
 * Return: True if the file is open for writing, or its change time has moved.
 */
bool ub_file_has_changed(const struct ub_file *watched)
{
	struct inode *inode = file_inode(watched->file);
	struct timespec64 changed;

	if (inode_is_open_for_write(inode))
		return true;
	/* A writer sets the time before it leaves, so one of the two is seen in this order. */
	smp_rmb();
	changed = inode_get_ctime(inode);
	return !timespec64_equal(&changed, &watched->changed);
}
