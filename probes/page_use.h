/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Judges whether the pages behind a TLB flush had gone unused since their last flush, in which
 * case ABIS would have skipped it. A stock kernel marks each PTE accessed from the start, so the
 * evidence is only why the pages are flushed, and what flushed them before.
 */
#ifndef PAGE_USE_H
#define PAGE_USE_H

#include "libbpf.h"

#define SYSCALL_MPROTECT	10
#define SYSCALL_MUNMAP		11
#define SYSCALL_MSYNC		26
#define SYSCALL_MADVISE		28
#define SYSCALL_MBIND		237
#define SYSCALL_MIGRATE_PAGES	256
#define SYSCALL_MOVE_PAGES	279
#define SYSCALL_PKEY_MPROTECT	329

#define RANGES_KEPT		8

enum page_use {
	USED,
	/* The pages have been flushed before, but a read since then would have left no trace. */
	MAYBE_UNUSED,
	UNUSED,
};

/* Addresses that a process has protected or written back. */
struct flushed_range {
	__u64 start;
	__u64 end;
	/* The bytes that have not been discarded since. A page that comes back is a used one. */
	__s64 left;
	__u64 use;
};

struct flushed_ranges {
	struct flushed_range latest[RANGES_KEPT];
	__u64 count;
};

MAP(flushed, BPF_MAP_TYPE_LRU_HASH, 1024, __u32, struct flushed_ranges);

static __always_inline void remember_range(__u32 pid, __u64 start, __u64 bytes, enum page_use use)
{
	struct flushed_ranges *ranges = bpf_map_lookup_elem(&flushed, &pid);
	struct flushed_range range = { start, start + bytes, bytes, use };

	if (!ranges) {
		struct flushed_ranges none = {};

		bpf_map_update_elem(&flushed, &pid, &none, BPF_NOEXIST);
		ranges = bpf_map_lookup_elem(&flushed, &pid);
		if (!ranges)
			return;
	}
	/* Write-back comes here once for each page. */
	for (int i = 0; i < RANGES_KEPT; i++) {
		if (ranges->latest[i].start == start) {
			ranges->latest[i] = range;
			return;
		}
	}
	ranges->latest[ranges->count++ % RANGES_KEPT] = range;
}

static __always_inline enum page_use discard_range(__u32 pid, __u64 start, __u64 bytes)
{
	struct flushed_ranges *ranges = bpf_map_lookup_elem(&flushed, &pid);

	for (int i = 0; ranges && i < RANGES_KEPT; i++) {
		struct flushed_range *range = &ranges->latest[i];

		if (range->left > 0 && start >= range->start && start + bytes <= range->end) {
			range->left -= bytes;
			return range->use;
		}
	}
	return USED;
}

/* @cause is the number of the system call that asked for the flush, if one did. */
static __always_inline enum page_use use_of_pages(struct task_struct *task, __u32 pid, __s32 cause)
{
	struct pt_regs *regs = user_registers(task);
	__u64 start = BPF_CORE_READ(regs, di), bytes = BPF_CORE_READ(regs, si);
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	enum page_use use;

	/* Reclaim takes pages that it has aged. Compaction and MADV_PAGEOUT take any. */
	if (BPF_CORE_READ(task, reclaim_state))
		return UNUSED;
	if (task_field(task, flags) & (PF_MEMALLOC | PF_KTHREAD))
		return MAYBE_UNUSED;

	switch (cause) {
	case SYSCALL_MBIND:
	case SYSCALL_MIGRATE_PAGES:
	case SYSCALL_MOVE_PAGES:
		return MAYBE_UNUSED;
	case SYSCALL_MPROTECT:
	case SYSCALL_PKEY_MPROTECT:
		remember_range(pid, start, bytes, BPF_CORE_READ(regs, dx) ? MAYBE_UNUSED : UNUSED);
		return USED;
	case SYSCALL_MSYNC:
		remember_range(pid, start, bytes, MAYBE_UNUSED);
		return USED;
	case SYSCALL_MADVISE:
	case SYSCALL_MUNMAP:
		use = discard_range(pid, start, bytes);
		/* ABIS sends a flush that overlaps another thread's. */
		if (BPF_CORE_READ(mm, tlb_flush_pending.counter) > 1)
			return USED;
		/* It also sends one that frees page tables, as munmap may. */
		return cause == SYSCALL_MUNMAP && use == UNUSED ? MAYBE_UNUSED : use;
	default:
		return USED;
	}
}

#endif /* PAGE_USE_H */
