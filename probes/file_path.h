/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A file's path, read while the file is in use: its process may be gone before
 * user space could look. A tracepoint's program may not call bpf_d_path().
 */
#ifndef FILE_PATH_H
#define FILE_PATH_H

#include "kernel_types.h"

#define PATH_BYTES	4096
#define NAME_BYTES	256

struct file_path {
	__u32 length;
	__u32 complete;
	/* The names from the file up to the root, each with its NUL. */
	__u8 names[PATH_BYTES + NAME_BYTES];
};

struct path_walk {
	struct file_path *path;
	struct vfsmount *mount;
	struct dentry *dentry;
};

/* Paths are relative to locktune's root, because locktune may be in a chroot. */
__u64 root_mount, root_dentry;

static __always_inline void take_root_of(struct task_struct *task)
{
	root_mount = (__u64)BPF_CORE_READ(task, fs, root.mnt);
	root_dentry = (__u64)BPF_CORE_READ(task, fs, root.dentry);
}

static long step_up(__u32 step, struct path_walk *walk)
{
	struct vfsmount *vfsmount = walk->mount;
	struct dentry *dentry = walk->dentry;
	struct file_path *path = walk->path;
	struct mount *mount, *parent;
	const unsigned char *name;
	__u64 length;
	long copied;

	if ((__u64)vfsmount == root_mount && (__u64)dentry == root_dentry)
		goto complete;
	if (dentry == BPF_CORE_READ(vfsmount, mnt_root)) {
		mount = (void *)vfsmount - bpf_core_field_offset(((struct mount *)0)->mnt);
		parent = BPF_CORE_READ(mount, mnt_parent);
		if (parent == mount)
			goto complete;
		walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		walk->mount = (void *)parent + bpf_core_field_offset(parent->mnt);
		return 0;
	}

	name = BPF_CORE_READ(dentry, d_name.name);
	/* No call may lie between this check and the use: Linux 6.1 forgets a spilled bound. */
	length = path->length;
	if (length >= PATH_BYTES)
		return 1;
	copied = bpf_probe_read_kernel_str(path->names + length, NAME_BYTES, name);
	if (copied <= 0)
		return 1;
	path->length = length + copied;
	walk->dentry = BPF_CORE_READ(dentry, d_parent);
	/* A file that is in no folder, such as a memfd, is its own parent. */
	if (walk->dentry != dentry)
		return 0;
complete:
	path->complete = true;
	return 1;
}

/* Fills in @path, which must be zeroed, with the path of @file. */
static __always_inline void read_path(struct file_path *path, struct file *file)
{
	struct path_walk walk = {
		.path = path,
		.mount = BPF_CORE_READ(file, f_path.mnt),
		.dentry = BPF_CORE_READ(file, f_path.dentry),
	};

	bpf_loop(PATH_BYTES, step_up, &walk, 0);
}

#endif /* FILE_PATH_H */
