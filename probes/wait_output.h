/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Sends records to user space, and limits how many stacks are copied. Each CPU has a perf
 * buffer of its own, because the BPF ring buffer takes a spinlock.
 */
#ifndef WAIT_OUTPUT_H
#define WAIT_OUTPUT_H

#include "wait_records.h"

/* Each budget allows this many stacks a second on the whole machine, after a first burst. */
#define STACKS_PER_S	100
#define BURST		32
/* A stack that stands for much waiting, or that has not been seen yet, has a longer burst. */
#define URGENT_BURST	256
#define URGENT_NS	1000000

/* The budget for IDLE_WORDS is smaller, since a program may wait for work on ever new words. */
#define IDLE_WORDS_PER_S 10

enum budget { FUTEX_WAITERS, IDLE_WORDS, FUTEX_HOLDERS, KERNEL_WAITERS, KERNEL_HOLDERS, BUDGETS };

struct spinlock_wait {
	__u64 lock;
	__u64 since_ns;
	__u64 flags;
};

struct cpu_state {
	__u64 lost;
	/* The waits that were taken for idle, because their word's stack could not be afforded. */
	__u64 unexamined;
	/* Set while the CPU's stack record is in use, since an interrupt can start another probe. */
	__u64 is_busy;
	struct spinlock_wait spinning;
};

MAP(cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct cpu_state);
MAP(cpu_records, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct stack_record);
/* libbpf gives it one entry for each possible CPU. */
MAP(buffers, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0, __u32, __u32);

/* For each budget, the time up to which it has been spent. A race only costs a stack too many. */
__u64 spent_until_ns[BUDGETS];

static __always_inline bool can_afford(enum budget budget, bool is_urgent, __u64 now)
{
	const __u64 cost_ns = 1000000000 / (budget == IDLE_WORDS ? IDLE_WORDS_PER_S : STACKS_PER_S);
	__u64 spent = spent_until_ns[budget] > now ? spent_until_ns[budget] : now;

	if (spent - now > cost_ns * (is_urgent ? URGENT_BURST : BURST))
		return false;
	spent_until_ns[budget] = spent + cost_ns;
	return true;
}

static __always_inline void count_lost(void)
{
	struct cpu_state *cpu = only_entry(&cpu_states);

	if (cpu)
		cpu->lost++;
}

static __always_inline bool send(void *context, void *record, __u64 bytes)
{
	if (!bpf_perf_event_output(context, &buffers, BPF_F_CURRENT_CPU, record, bytes))
		return true;
	count_lost();
	return false;
}

/* Starts a record of the running task. Unless this returns NULL, send_stack() must follow. */
static __always_inline struct stack_record *begin_stack(enum record_type type, __u64 weight_ns)
{
	struct stack_record *record = only_entry(&cpu_records);
	struct cpu_state *cpu = only_entry(&cpu_states);

	if (!record || !cpu || __sync_lock_test_and_set(&cpu->is_busy, 1))
		return NULL;
	start_record(record, type, running_task(), weight_ns);
	return record;
}

static __always_inline void add_kernel_stack(void *context, struct stack_record *record)
{
	bpf_get_stack(context, record->kernel_frames, sizeof(record->kernel_frames), 0);
}

/* Adds the user stack and sends the record. Returns the record's id, or zero if it was lost. */
static __always_inline __u32 send_stack(void *context, struct stack_record *record)
{
	__u32 bytes = copy_user_stack(record, running_task(), true);
	__u32 id = send(context, record, bytes) ? record->id : 0;
	struct cpu_state *cpu = only_entry(&cpu_states);

	if (cpu)
		__sync_lock_test_and_set(&cpu->is_busy, 0);
	return id;
}

#endif /* WAIT_OUTPUT_H */
