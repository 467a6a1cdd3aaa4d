/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the wait probe remembers of each thread. The kernel's task storage would allocate
 * memory, which older kernels cannot do safely from inside the scheduler.
 */
#ifndef WAIT_THREADS_H
#define WAIT_THREADS_H

#include "wait_queues.h"
#include "wait_records.h"

#define THREAD_BITS	16
/* Two spells off the CPU with the same cause count as one, if the run between is this short. */
#define BRIEF_RUN_NS	20000

#define TASK_INTERRUPTIBLE	0x01
#define TASK_DEAD		0x80

struct thread {
	/* The thread's id, or zero while the slot is free. */
	__u32 id;
	/* The thread's last spell off the CPU. */
	__s16 off_call;
	__u16 off_cause;
	__u64 off_since_ns;
	__u64 off_until_ns;

	/* The thread's futex wait has been reported up to this time. It is zero outside a wait. */
	__u64 counted_ns;
	/* The key of the queue that the thread is in. Whoever takes it out swaps in a zero. */
	__u64 queued_on;
	/* The kernel lock that the thread waits for, if that is one that can sleep. */
	__u64 lock;

	__u64 futex_since_ns;
	struct futex_wait futex;
	__u32 futex_value;
	__u16 depth;
	__u16 was_woken;

	__u64 lock_since_ns;
	__u64 lock_flags;
	/* The last kernel mutex that the thread was known to hold while another wanted it. */
	__u64 wanted_mutex;
};

MAP(threads, BPF_MAP_TYPE_ARRAY, 1 << THREAD_BITS, __u32, struct thread);

static __always_inline struct thread *find_thread(__u32 id)
{
	for (__u32 step = 0; id && step < PROBES; step++) {
		struct thread *thread = slot(&threads, mix(id), step, THREAD_BITS);

		if (thread && thread->id == id)
			return thread;
	}
	return NULL;
}

/* Returns the thread's slot, which it keeps until it dies, or NULL if there is no room. */
static __always_inline struct thread *claim_thread(struct task_struct *task)
{
	struct thread *thread = find_thread(task->pid);
	__u32 id = task->pid;

	if (thread || !id)
		return thread;
	for (__u32 step = 0; step < PROBES; step++) {
		thread = slot(&threads, mix(id), step, THREAD_BITS);
		if (thread && !__sync_val_compare_and_swap(&thread->id, 0, id))
			return thread;
	}
	return NULL;
}

static __always_inline void dequeue(struct thread *thread, __u64 now)
{
	__u64 key = thread->queued_on ? __sync_lock_test_and_set(&thread->queued_on, 0) : 0;
	struct queue *queue = key ? queue_of(key) : NULL;

	if (queue)
		leave_queue(queue, now);
}

static __always_inline void enqueue(struct thread *thread, __u64 key, __u64 now)
{
	struct queue *queue = queue_of(key);

	dequeue(thread, now);
	if (queue && !__sync_val_compare_and_swap(&thread->queued_on, 0, key))
		thread->depth = join_queue(queue, now);
}

static __always_inline void forget_thread(struct thread *thread, __u64 now)
{
	dequeue(thread, now);
	thread->counted_ns = 0;
	thread->lock = 0;
	thread->was_woken = false;
	__sync_lock_test_and_set(&thread->id, 0);
}

static __always_inline void begin_off_cpu(struct thread *thread, struct task_struct *task,
					  struct pt_regs *regs, bool is_runnable, __u64 now)
{
	__u16 cause = PREEMPTED;

	if (!is_runnable)
		cause = BPF_CORE_READ_BITFIELD(task, in_iowait) ? DOING_IO : SLEEPING;
	if (cause != thread->off_cause || now - thread->off_until_ns > BRIEF_RUN_NS)
		thread->off_since_ns = now;
	thread->off_cause = cause;
	thread->off_call = is_runnable ? -1 : regs->orig_ax;
}

/* Fills in how much of a hold that began at @since_ns the running task spent off its CPU. */
static __always_inline void explain_hold(struct hold *hold, __u64 since_ns)
{
	struct thread *thread = find_thread(running_task()->pid);

	if (!thread || thread->off_until_ns <= since_ns)
		return;
	if (thread->off_since_ns > since_ns)
		since_ns = thread->off_since_ns;
	hold->off_ns = thread->off_until_ns - since_ns;
	hold->off_cause = thread->off_cause;
	hold->off_call = thread->off_call;
}

#endif /* WAIT_THREADS_H */
