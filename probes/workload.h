/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which processes a probe counts: all, or those marked in a bitmap. User space
 * marks the ones that exist, and a marked process passes its mark to children.
 */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "libbpf.h"

#define PID_LIMIT		(1 << 22)
#define PID_NAMESPACE_DEPTH	8
#define INITIAL_PID_NAMESPACE	0xeffffffcU

struct audience {
	__u32 whole_machine;
	/* A process whose children count though it does not: locktune, running a command. */
	__u32 launcher;
	/* Process ids are those of this namespace, because locktune may be in a container. */
	__u32 pid_namespace;
};

SETTING(struct audience, workload);
MAP(marked, BPF_MAP_TYPE_ARRAY, PID_LIMIT / 64, __u32, __u64);

/* Returns the task's process id in locktune's namespace, or zero if it is outside that. */
static __always_inline __u32 process_id(struct task_struct *task)
{
	struct task_struct *leader;
	struct pid *pid;
	__u32 levels;

	if (workload.pid_namespace == INITIAL_PID_NAMESPACE)
		return task_field(task, tgid);

	leader = BPF_CORE_READ(task, group_leader);
	pid = BPF_CORE_READ(leader, thread_pid);
	levels = BPF_CORE_READ(pid, level);
	for (__u32 level = 1; level < PID_NAMESPACE_DEPTH && level <= levels; level++) {
		struct upid *upid = field_address(pid, numbers) + level * type_size(struct upid);
		struct pid_namespace *namespace = BPF_CORE_READ(upid, ns);

		if (BPF_CORE_READ(namespace, ns.inum) == workload.pid_namespace)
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
	return workload.whole_machine || is_marked(process_id(task));
}

static __always_inline void set_bit_to(__u64 *word, __u64 bit, bool value)
{
#ifdef FOR_OLD_KERNELS
	/* Before Linux 5.12, a program can only add. No other program changes this bit meanwhile. */
	if (value != !!(*word & bit))
		__sync_fetch_and_add(word, value ? bit : -bit);
#else
	if (value)
		__sync_fetch_and_or(word, bit);
	else
		__sync_fetch_and_and(word, ~bit);
#endif
}

TRACEPOINT(sched_process_fork)
{
	struct task_struct *child = (void *)args[1];
	__u32 parent_id, id;
	__u64 *word;

	if (task_field(child, pid) != task_field(child, tgid))
		return 0;

	parent_id = process_id((void *)args[0]);
	id = process_id(child);
	word = mark_word(id);
	if (!id || !word)
		return 0;

	/* Clearing matters too: the id may have belonged to the workload before. */
	set_bit_to(word, 1ULL << (id % 64),
		   is_marked(parent_id) || (workload.launcher && parent_id == workload.launcher));
	return 0;
}

#endif /* WORKLOAD_H */
