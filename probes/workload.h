/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which processes a probe counts: all, or those marked in a bitmap. User space
 * marks the ones that exist, and a marked process passes its mark to children.
 */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "kernel_types.h"

#define PID_LIMIT		(1 << 22)
#define PID_NAMESPACE_DEPTH	8
#define INITIAL_PID_NAMESPACE	0xeffffffcU

const volatile bool whole_machine;
/* Its children are counted but it is not: locktune, when it runs a command. */
const volatile __u32 launcher;
/* Process ids mean what they mean to locktune, which may be in a container. */
const volatile __u32 pid_namespace;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PID_LIMIT / 64);
	__type(key, __u32);
	__type(value, __u64);
} marked SEC(".maps");

/* Zero for a process outside our namespace. */
static __always_inline __u32 process_id(struct task_struct *task)
{
	struct pid *pid;
	__u32 levels;

	if (pid_namespace == INITIAL_PID_NAMESPACE)
		return task->tgid;

	pid = BPF_CORE_READ(task, group_leader, thread_pid);
	levels = BPF_CORE_READ(pid, level);
	for (__u32 level = 1; level < PID_NAMESPACE_DEPTH && level <= levels; level++) {
		struct upid *upid = (void *)pid + bpf_core_field_offset(pid->numbers) +
				    level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(upid, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline __u64 *mark_word(__u32 id)
{
	__u32 index = id / 64;

	return bpf_map_lookup_elem(&marked, &index);
}

static __always_inline bool is_marked(__u32 id)
{
	__u64 *word = mark_word(id);

	return word && *word >> (id % 64) & 1;
}

static __always_inline bool in_workload(struct task_struct *task)
{
	return whole_machine || is_marked(process_id(task));
}

SEC("tp_btf/sched_process_fork")
int follow_fork(__u64 *args)
{
	struct task_struct *child = (void *)args[1];
	__u32 parent_id, id;
	__u64 *word;

	if (child->pid != child->tgid)
		return 0;

	parent_id = process_id((void *)args[0]);
	id = process_id(child);
	word = mark_word(id);
	if (!id || !word)
		return 0;

	/* Clearing matters too: the id may have belonged to the workload before. */
	if (is_marked(parent_id) || (launcher && parent_id == launcher))
		__sync_fetch_and_or(word, 1ULL << (id % 64));
	else
		__sync_fetch_and_and(word, ~(1ULL << (id % 64)));
	return 0;
}

#endif /* WORKLOAD_H */
