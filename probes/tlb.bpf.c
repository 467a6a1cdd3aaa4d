// SPDX-License-Identifier: GPL-2.0-only
/* Counts requests for remote TLB flushes, by the process and cause behind them. */
#include "workload.h"

/* From the kernel's enum tlb_flush_reason. */
#define TLB_REMOTE_SEND_IPI 4

/* Causes below zero; the rest are system call numbers. */
enum { FAULT_OR_INTERRUPT = -1, RECLAIM = -2, KERNEL_THREAD = -3 };

struct sender {
	__u32 pid;
	__s32 cause;
	__u8 name[16];
};

/* This tracepoint is outside the lock slow paths, so a hash map is safe. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, struct sender);
	__type(value, __u64);
} senders SEC(".maps");

__u64 lost;

static __always_inline __s32 cause_of(struct task_struct *task)
{
	struct pt_regs *regs = (void *)bpf_task_pt_regs(task);
	__s32 syscall = BPF_CORE_READ(regs, orig_ax);

	if (task->flags & PF_MEMALLOC)
		return RECLAIM;
	if (task->flags & PF_KTHREAD)
		return KERNEL_THREAD;
	return syscall < 0 ? FAULT_OR_INTERRUPT : syscall;
}

SEC("tp_btf/tlb_flush")
int tlb_flush(__u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct sender sender = {};
	__u64 zero = 0, *count;

	if ((int)args[0] != TLB_REMOTE_SEND_IPI || !in_workload(task))
		return 0;

	sender.pid = process_id(task);
	sender.cause = cause_of(task);
	BPF_CORE_READ_STR_INTO(&sender.name, task, group_leader, comm);

	count = bpf_map_lookup_elem(&senders, &sender);
	if (!count) {
		bpf_map_update_elem(&senders, &sender, &zero, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&senders, &sender);
	}
	__sync_fetch_and_add(count ?: &lost, 1);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
