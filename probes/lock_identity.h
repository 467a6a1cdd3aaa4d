/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finds out what a kernel lock is from its address: a static variable, a field of
 * the running task, or a field of one of the types in profiles/lock-types.toml.
 */
#ifndef LOCK_IDENTITY_H
#define LOCK_IDENTITY_H

#include "hashing.h"

#define MAX_SHAPES	32
#define PATH_STEPS	4

/* From the kernel's trace/events/lock.h. */
#define LCB_F_SPIN	(1U << 0)
#define LCB_F_READ	(1U << 1)
#define LCB_F_WRITE	(1U << 2)
#define LCB_F_MUTEX	(1U << 5)

/*
 * The identities that are not addresses. The locktune command has them in this order.
 * Shape number N has the identity FIRST_SHAPE + N.
 */
enum { ANONYMOUS, FILE_LOCK, SIGLOCK, PAGE_TABLE_LOCK, MMAP_LOCK, FIRST_SHAPE };

/* The locktune command has these in this order too. */
enum { NO_LABEL, SHORT_LABEL, NUMBER_LABEL, TEXT_LABEL, PATH_LABEL };

struct extent {
	__u64 start;
	__u64 end;
};

struct kernel_layout {
	struct extent spinlock_text;
	struct extent debug_wrapper;
	struct extent sleeping_text;
	struct extent static_data;
};

/* Leads from a lock to an address: @steps times add an offset and load, and then add @last. */
struct field_path {
	__s32 steps;
	__s32 offsets[PATH_STEPS];
	__s32 last;
	/* In a kernel address, this bit and all those above it are set. */
	__u32 sign_bit;
};

/*
 * A lock has a shape if the two paths lead from it to the same address. For example, only
 * around an inode's lock does i_data.host point back to the start of the inode.
 */
struct shape {
	__u32 is_used;
	__u32 sleeps;
	struct field_path left;
	struct field_path right;
	/* The path to what tells one instance from another, and the form of that. */
	struct field_path label;
	__u32 label_form;
};

struct shape_table {
	struct shape all[MAX_SHAPES];
};

SETTING(struct kernel_layout, layout);
SETTING(struct shape_table, shapes);

#define within(range, address) ((address) >= (range).start && (address) < (range).end)

#define is_field(owner, field, lock) ((__u64)field_address(owner, field) == (lock))

/* A mutex has the flag LCB_F_SPIN too while its waiter spins. */
static __always_inline bool may_sleep(__u64 flags)
{
	return (flags & (LCB_F_SPIN | LCB_F_MUTEX)) != LCB_F_SPIN;
}

/* Returns zero if the path meets something other than a pointer into the kernel. */
static __always_inline __u64 follow(__u64 address, const volatile struct field_path *path)
{
	for (int step = 0; step < PATH_STEPS && step < path->steps; step++) {
		bpf_probe_read_kernel(&address, 8, (void *)(address + path->offsets[step]));
		/* Reading through a stray value would cost a fault, and older kernels warn of it. */
		if (~address >> path->sign_bit || address > -4096ULL)
			return 0;
	}
	return address + path->last;
}

static __always_inline __u64 identify(struct task_struct *task, __u64 lock, __u64 flags)
{
	struct sighand_struct *sighand = task_field(task, sighand);
	struct files_struct *files = task_field(task, files);
	struct mm_struct *mm = task_field(task, mm);

	if (is_field(mm, mmap_lock, lock))
		return MMAP_LOCK;
	if (is_field(files, file_lock, lock))
		return FILE_LOCK;
	if (is_field(sighand, siglock, lock))
		return SIGLOCK;
	if (is_field(mm, page_table_lock, lock))
		return PAGE_TABLE_LOCK;
	if (within(layout.static_data, lock))
		return lock;

	for (int i = 0; i < MAX_SHAPES && shapes.all[i].is_used; i++) {
		const volatile struct shape *shape = &shapes.all[i];
		__u64 left;

		if (shape->sleeps != may_sleep(flags))
			continue;
		left = follow(lock, &shape->left);
		if (left && left == follow(lock, &shape->right))
			return FIRST_SHAPE + i;
	}
	return ANONYMOUS;
}

#endif /* LOCK_IDENTITY_H */
