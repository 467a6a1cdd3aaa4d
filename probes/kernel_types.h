/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The few kernel types that the probes read. CO-RE fits the offsets to the
 * running kernel, so only names matter and no vmlinux.h is needed.
 */
#ifndef KERNEL_TYPES_H
#define KERNEL_TYPES_H

#include <stdbool.h>

typedef unsigned char __u8;
typedef unsigned short __u16;
typedef unsigned int __u32;
typedef unsigned long long __u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2, BPF_MAP_TYPE_PERCPU_ARRAY = 6 };
enum { BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4, BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_TASK_STORAGE = 29 };
enum { BPF_NOEXIST = 1 };
enum { BPF_F_NO_PREALLOC = 1, BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };

#define BPF_F_CURRENT_CPU 0xffffffffULL

#define PF_FORKNOEXEC	0x00000040
#define PF_MEMALLOC	0x00000800
#define PF_KTHREAD	0x00200000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
	unsigned long orig_ax;
	unsigned long ip;
	unsigned long sp;
	unsigned long di;
	unsigned long si;
	unsigned long dx;
};

struct qstr {
	const unsigned char *name;
};

struct super_block {
	__u32 s_dev;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct inode {
	unsigned long i_ino;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
};

struct fs_struct {
	struct path root;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_pgoff;
	struct file *vm_file;
};

struct thread_info {
	unsigned long syscall_work;
	__u32 status;
};

/* Only the address of a lock is used, and CO-RE accepts any struct for one. */
struct any_lock {
};

struct mm_struct {
	struct any_lock page_table_lock;
	struct any_lock mmap_lock;
	struct file *exe_file;
	unsigned long start_stack;
	unsigned long end_code;
	struct {
		int counter;
	} tlb_flush_pending;
};

struct files_struct {
	struct any_lock file_lock;
};

struct sighand_struct {
	struct any_lock siglock;
};

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[];
};

/* The kernel's kuid_t. CO-RE matches a nested structure by its fields alone. */
struct kuid {
	__u32 val;
};

struct user_namespace {
	int level;
};

struct cred {
	struct kuid uid;
	struct kuid suid;
	struct kuid euid;
	struct kuid fsuid;
	struct user_namespace *user_ns;
};

struct thread_struct {
	unsigned long fsbase;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	unsigned int in_iowait:1;
	unsigned int flags;
	unsigned int ptrace;
	unsigned long nvcsw;
	__u64 start_time;
	int pid;
	int tgid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	const struct cred *cred;
	struct mm_struct *mm;
	struct reclaim_state *reclaim_state;
	struct fs_struct *fs;
	struct files_struct *files;
	struct sighand_struct *sighand;
	char comm[16];
	struct thread_struct thread;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#endif /* KERNEL_TYPES_H */
