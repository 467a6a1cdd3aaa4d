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

#include "binding.h"
#include "delegate.h"
#include "queue/queue.h"

struct tclock_batch;
struct tclock_delegation;
bool tclock_may_run(struct tclock_batch *batch, struct tclock_delegation *delegation);
#define tclock_may_run tclock_may_run

#include "tclock.h"

/*
 * What a section can see of the thread that runs it. The members that it cannot see are
 * zero. Identities are hashed and compared as bytes.
 */
struct identity {
	kuid_t uid, euid, fsuid;
	unsigned int flags;
	long patch_state;
	const void *user_ns;
	const void *active_memcg;
	const void *shared[LT_SHARES];
};

struct task {
	struct tclock_task core;
	struct task_struct *home;	/* the thread whose stack it is */
};

/* The queue for one lock and one identity at a time. */
struct queue {
	struct binding binding;
	struct lt_watch head_watch;	/* the head's wait, which is in no pool */
	struct tclock core;
};

struct tclock_queues {
	struct lt_wait_pool pool;	/* of struct tclock_waiter */
	struct queue table[1 << LT_QUEUE_BITS];
};

/**
 * struct tclock_waiter - A thread that has delegated the task that it was running.
 * @wait: The wait, as the code in queue/ knows it.
 * @delegation: The wait, as the lock algorithm knows it.
 * @task: The delegated task, if that is the thread's own. A combiner can also delegate a
 *   task that it is running for another thread.
 * @identity: What the section can see of this thread.
 * @section: The plan's entry for the section.
 * @queue: The queue that the thread waits in.
 * @stack: The spare stack on which it waits.
 * @verdict: How the wait ended.
 * @lockdep_depth: The number of locks that the combiner held when the section began.
 */
struct tclock_waiter {
	struct lt_wait wait;
	struct tclock_delegation delegation;
	struct task task;
	struct identity identity;
	const struct lt_range *section;
	struct queue *queue;
	void *stack;
	enum verdict verdict;
	int lockdep_depth;
};

static_assert(offsetof(struct tclock_waiter, delegation.waiter) == sizeof(struct lt_wait));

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

/* admit.c */
bool tclock_may_delegate(const struct lt_request *request);
bool tclock_may_combine(enum lt_kind kind);
void tclock_identify(struct identity *identity, unsigned int shares);

/* delegate.c */
void tclock_unlock(void *lock);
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
struct task *tclock_delegated_task(unsigned long sp);
bool tclock_begin_combining(void);
void tclock_end_combining(void);

/* transfer.c */
void tclock_begin_section(struct tclock_waiter *waiter);
bool tclock_detach_state(struct carried_state *state, const struct tclock_waiter *waiter);
void tclock_attach_state(const struct carried_state *state);
void tclock_hand_over(const struct lt_request *request, struct task_struct *thread);
void tclock_update_lockdep(const struct lt_request *request, bool holding);

#endif /* LOCKTUNE_TCLOCK_INTERNAL_H */
