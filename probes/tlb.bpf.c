// SPDX-License-Identifier: GPL-2.0-only
/* Counts requests for remote TLB flushes, by the process and cause behind them. */
#include "page_use.h"
#include "workload.h"

/* From the kernel's enum tlb_flush_reason. */
#define REMOTE_SEND_IPI 4

/* A cause is one of these, or else a system call number. */
enum { FAULT_OR_INTERRUPT = -1, RECLAIM = -2, KERNEL_THREAD = -3 };

struct sender {
	__u32 pid;
	__s32 cause;
	__u8 name[16];
};

/* This tracepoint is outside the lock slow paths, so a hash map is safe. */
MAP(senders, BPF_MAP_TYPE_HASH, 16384, struct sender, __u64);
VARIABLE(__u64, lost);
/* The requests whose pages were, or may have been, unused. */
VARIABLE(__u64, unused);
VARIABLE(__u64, maybe_unused);

static __always_inline __s32 cause_of(struct task_struct *task)
{
	struct pt_regs *regs = user_registers(task);
	__s32 syscall = BPF_CORE_READ(regs, orig_ax);
	__u32 flags = task_field(task, flags);

	if (flags & PF_MEMALLOC)
		return RECLAIM;
	if (flags & PF_KTHREAD)
		return KERNEL_THREAD;
	return syscall < 0 ? FAULT_OR_INTERRUPT : syscall;
}

TRACEPOINT(tlb_flush)
{
	struct task_struct *task = running_task();
	struct sender sender = {};
	struct task_struct *leader;
	__u64 zero = 0, *count;
	enum page_use use;

	if ((int)args[0] != REMOTE_SEND_IPI || !in_workload(task))
		return 0;

	sender.pid = process_id(task);
	sender.cause = cause_of(task);
	leader = BPF_CORE_READ(task, group_leader);
	bpf_probe_read_kernel_str(sender.name, sizeof(sender.name), field_address(leader, comm));

	count = bpf_map_lookup_elem(&senders, &sender);
	if (!count) {
		bpf_map_update_elem(&senders, &sender, &zero, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&senders, &sender);
	}
	__sync_fetch_and_add(count ?: (__u64 *)&lost, 1);

	use = use_of_pages(task, sender.pid, sender.cause);
	if (count && use == UNUSED)
		__sync_fetch_and_add((__u64 *)&unused, 1);
	else if (count && use == MAYBE_UNUSED)
		__sync_fetch_and_add((__u64 *)&maybe_unused, 1);
	return 0;
}
