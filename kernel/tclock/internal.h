/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The terms in these files are those of locks/tclock.h:
 *
 *   thread     a task_struct. `current` is always the thread
 *   task       a stack with its registers, which any thread can run
 *   waiter     a thread that has delegated its task, and waits on a spare stack
 *   combiner   the thread that holds the lock, and runs the waiters' tasks
 *   sent home  said of a delegated section that goes back to its waiter with the
 *              lock still held, and so finishes on its own thread
 */
#ifndef LOCKTUNE_TCLOCK_INTERNAL_H
#define LOCKTUNE_TCLOCK_INTERNAL_H

#include <linux/lockdep.h>
#include <linux/uidgid.h>

#include "delegate.h"
#include "queue/queue.h"

struct tclock_batch;
struct tclock_delegation;
static inline bool tclock_may_run(struct tclock_batch *core, struct tclock_delegation *delegation);
static inline void tclock_prefetch_around(struct tclock_batch *core, struct tclock_delegation *delegation);
#define tclock_may_run tclock_may_run
#define tclock_prefetch_around tclock_prefetch_around

#include "tclock.h"

/*
 * What a section can see of the thread that runs it. Identities are hashed and compared as
 * bytes, up to the end of the pointers that are in use. @named decides how many those are.
 */
struct identity {
	const struct lt_named_lock *named;
	kuid_t uid, euid, fsuid;
	unsigned int flags;
	long patch_state;
	const void *user_ns;
	const void *shared[LT_SHARES + 1];
};

struct task {
	struct tclock_task core;
	void *stack;	/* the lowest address of its stack */
};

/* The queue for one lock and one identity at a time. */
struct queue {
	struct lt_watch head_watch;	/* the head's wait, which is in no pool */
	u32 identity_hash ____cacheline_aligned;	/* the last head's, as a hint */
	struct tclock core;
};

struct tclock_queues {
	struct lt_wait_pool pool;	/* of struct tclock_waiter */
	struct lt_progress progress[1 << LT_QUEUE_BITS];
	struct queue table[1 << LT_QUEUE_BITS];
};

/**
 * struct tclock_waiter - A thread that has delegated the task that it was running.
 * @wait: The wait, as the code in queue/ knows it.
 * @delegation: The wait, as the lock algorithm knows it.
 * @task: The delegated task, if that is the thread's own. A combiner can also delegate a
 *   task that it is running for another thread.
 * @section: The plan's entry for the section.
 * @identity: What the section can see of this thread.
 * @lockdep_depth: The number of locks that the combiner held when the section began.
 * @queue: The queue that the thread waits in.
 * @stack: The spare stack on which it waits.
 * @verdict: How the wait ended.
 *
 * The combiner uses the fields from @delegation to @identity, which take three cache lines.
 */
struct tclock_waiter {
	struct lt_wait wait;
	struct tclock_delegation delegation;
	struct task task;
	const struct lt_range *section;
	struct identity identity;
	int lockdep_depth;
	struct queue *queue;
	void *stack;
	enum verdict verdict;
};

/**
 * struct batch - A batch, with what the module needs to know of it.
 * @core: The batch, as the lock algorithm knows it.
 * @request: The combiner's own call for the lock.
 * @kind: A copy of that call's field, to save a load in each section.
 * @named: Another such copy.
 * @identity: What a section can see of the combiner.
 * @identity_bytes: How much of @identity is in use.
 * @switched_ns: When the last switch began, if it is timed.
 * @noted_ns: When the batch last told the waiters that the queue moves.
 */
struct batch {
	struct tclock_batch core;
	const struct lt_request *request;
	enum lt_kind kind;
	struct lt_named_lock *named;
	struct identity identity;
	size_t identity_bytes;
	u64 switched_ns;
	u64 noted_ns;
};

static_assert(offsetof(struct tclock_waiter, delegation.waiter) == sizeof(struct lt_wait));
static_assert(offsetof(struct tclock_waiter, lockdep_depth) - offsetof(struct tclock_waiter, task) <=
	      2 * L1_CACHE_BYTES);

/* Lockdep's records can be moved for this many inner locks that outlast a section. */
#define MAX_CARRIED_LOCKS 4

/**
 * struct carried_state - What a section acquired on the combiner, and still holds as it
 * leaves.
 * @preempt_count: The preempt count beyond the lock's own.
 * @rcu_depth: The depth of RCU read-side sections.
 * @irqs_off: Whether interrupts are disabled.
 * @nr_locks: The number of entries in @locks.
 * @locks: Lockdep's records of the inner locks.
 */
struct carried_state {
	int preempt_count;
	int rcu_depth;
	bool irqs_off;
#ifdef CONFIG_LOCKDEP
	int nr_locks;
	struct held_lock locks[MAX_CARRIED_LOCKS];
#endif
};

/**
 * waiter_of() - Get the waiter that made a delegation.
 * @delegation: The delegation.
 *
 * Return: The waiter that contains it.
 */
static inline struct tclock_waiter *waiter_of(struct tclock_delegation *delegation)
{
	return container_of(delegation, struct tclock_waiter, delegation);
}

static inline struct batch *batch_of(struct tclock_batch *core)
{
	return container_of(core, struct batch, core);
}

/* admit.c */
bool tclock_may_delegate(const struct lt_request *request);
bool tclock_may_combine(void);
size_t tclock_identify(struct identity *identity, const struct lt_named_lock *named);

/* delegate.c */
void tclock_end_section(struct task *task, void *lock);
void tclock_end_plain_section(struct task *task);
void tclock_go_home(void *lock);

/* switch.S */

/**
 * tclock_switch_stacks() - Save the running task's registers, and resume another task.
 * @from: Receives the running task.
 * @to: The task to resume.
 */
void tclock_switch_stacks(struct lt_context *from, struct lt_context *to);

/**
 * tclock_call_on_stack() - Save the running task's registers, and call a function on
 * another stack.
 * @context: Receives the running task. When @function returns, whatever this then holds is
 *   resumed.
 * @stack_top: The top of the other stack.
 * @function: The function to call.
 * @argument: Its argument.
 */
void tclock_call_on_stack(struct lt_context *context, void *stack_top, void (*function)(void *),
			  void *argument);

/**
 * tclock_go_home_and_resume() - Send a delegated section home, and then run a hooked
 * function.
 *
 * This is only a target for lt_redirect(). It takes the hooked function's first two
 * arguments, and as its sixth the address that follows that function's ftrace site.
 */
void tclock_go_home_and_resume(void);

/* task.c */
struct task_struct *tclock_thread(void);
struct task *tclock_running_task(void);
bool tclock_begin_combining(void);
void tclock_end_combining(void);

/* transfer.c */
void tclock_begin_section(struct tclock_waiter *waiter, const struct lt_request *request);
bool tclock_detach_state(struct carried_state *state, const struct tclock_waiter *waiter,
			 enum lt_kind kind);
void tclock_attach_state(const struct carried_state *state);
void tclock_hand_over(const struct lt_request *request, struct task_struct *thread);
void tclock_update_lockdep(const struct lt_request *request, bool holding);

static inline void tclock_prefetch_around(struct tclock_batch *core, struct tclock_delegation *delegation)
{
	struct tclock_waiter *waiter = waiter_of(delegation);

	prefetchw(&waiter->task);
	prefetch((char *)&waiter->task + L1_CACHE_BYTES);
	if (batch_of(core)->kind == LT_MUTEX)
		prefetch(&waiter->wait.thread);
}

/* The kernel's memcmp() is a call, which the combiner would make for every section. */
static inline bool is_same_identity(const struct identity *identity, const struct batch *batch)
{
	const unsigned long *theirs = (void *)identity, *ours = (void *)&batch->identity;
	unsigned long difference = 0;
	size_t word;

#pragma GCC unroll 8
	for (word = 0; word < offsetof(struct identity, shared) / sizeof(long); word++)
		difference |= theirs[word] ^ ours[word];
	for (; word < batch->identity_bytes / sizeof(long); word++)
		difference |= theirs[word] ^ ours[word];
	return !difference;
}

/*
 * Returns false if the waiter's identity differs from the combiner's, the lock has been stopped,
 * a stock waiter is starving, or the combiner has a signal pending.
 */
static inline bool tclock_may_run(struct tclock_batch *core, struct tclock_delegation *delegation)
{
	const struct tclock_waiter *waiter = waiter_of(delegation);
	const struct batch *batch = batch_of(core);

	/* The hash that let the waiter into the queue was only a hint. */
	if (!is_same_identity(&waiter->identity, batch)) {
		lt_count_fallback(batch->named, LT_FALLBACK_IDENTITY);
		return false;
	}
	if (READ_ONCE(batch->named->stopped))
		return false;
	return batch->kind == LT_SPINLOCK ||
	       (!lt_stock_wants_handoff(batch->request) && tclock_may_combine());
}

#endif /* LOCKTUNE_TCLOCK_INTERNAL_H */
