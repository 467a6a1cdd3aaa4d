/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the policies with a ->divert() operation share, which are CST and TCLocks. Each puts
 * a queue in front of a stock lock's slow path. As in the stock code, preemption is off
 * throughout, except to sleep.
 */
#ifndef LOCKTUNE_QUEUE_H
#define LOCKTUNE_QUEUE_H

#include <linux/ftrace.h>
#include <linux/sched/task_stack.h>

#include "core/hooks.h"
#include "core/stock.h"
#include "core/watchdog.h"
#include "wait_set.h"

/*
 * Each policy has a table of 2^LT_QUEUE_BITS queues. A lock holds one only while it is
 * contended.
 */
#define LT_QUEUE_BITS	8
#define LT_SLOTS	WAIT_SET_MAX_SLOTS

/* One diverted call of a stock slow path. */
struct lt_request {
	void *lock;
	/* The slow path's other arguments. For a sleeping lock the first is the task state. */
	unsigned long arguments[4];
	enum lt_kind kind;
	struct lt_named_lock *named;
	unsigned long deadline;
	u64 started_ns;	/* when the wait began, if it is timed, or else 0 */
};

/* When a queue was last seen to move. Heads write it now and then, and waiters read it seldom. */
struct lt_progress {
	u64 ns;
} ____cacheline_aligned;

/**
 * struct lt_wait - One task's wait in a queue.
 * @taken: Non-zero while this entry of the pool is in use.
 * @thread: The waiting thread.
 * @request: A copy of the diverted call.
 * @watch: The wait as the watchdog sees it.
 * @progress: When the queue last moved.
 * @sleep_state: The task state in which the thread sleeps.
 * @waited: Whether the thread got as far as spinning in the queue.
 *
 * In memory it is followed directly by a struct lt_waiter, and then by whatever else the
 * policy needs.
 */
struct lt_wait {
	struct lt_word taken;
	struct task_struct *thread;
	struct lt_request request;
	struct lt_watch watch;
	const struct lt_progress *progress;
	unsigned int sleep_state;
	bool waited;
} ____cacheline_aligned;

/* A pool of waits. A waker may still read a wait that is over, so waits cannot live on a stack. */
struct lt_wait_pool {
	void *waits;
	size_t wait_size;
	unsigned int per_cpu;
	unsigned int count;
};

/**
 * lt_waiter_of() - Get the lock algorithm's part of a wait.
 * @wait: The wait.
 *
 * Return: The waiter that follows it in memory.
 */
static inline struct lt_waiter *lt_waiter_of(struct lt_wait *wait)
{
	return (struct lt_waiter *)(wait + 1);
}

/**
 * lt_wait_of() - Get the wait that a waiter belongs to.
 * @waiter: A waiter in a pool.
 *
 * Return: The wait that precedes it in memory.
 */
static inline struct lt_wait *lt_wait_of(struct lt_waiter *waiter)
{
	return (struct lt_wait *)waiter - 1;
}

/**
 * lt_pool_entry() - Get an entry of a pool.
 * @pool: The pool.
 * @index: A number below the pool's count.
 *
 * Return: The entry, which begins with a struct lt_wait.
 */
static inline void *lt_pool_entry(const struct lt_wait_pool *pool, unsigned int index)
{
	return pool->waits + index * pool->wait_size;
}

/**
 * lt_waits_preemptibly() - Test whether a stock slow path runs with preemption on.
 * @kind: The kind of lock.
 *
 * Return: True if the slow path is entered, and must be called, with preemption on.
 */
static inline bool lt_waits_preemptibly(enum lt_kind kind)
{
	return kind == LT_MUTEX || (kind == LT_RWSEM && lt_stock.rwsem_waits_preemptibly);
}

/**
 * lt_count_fallback() - Count a wait for a planned lock that is left to the stock path.
 * @named: The plan's entry for the lock.
 * @cause: Why it is.
 */
static inline void lt_count_fallback(const struct lt_named_lock *named, enum lt_fallback cause)
{
	this_cpu_inc(named->counters->fallbacks[cause]);
}

/**
 * lt_note_progress() - Tell a queue's waiters that it is moving, so that they go on spinning.
 * @progress: The queue's record.
 * @now_ns: The time.
 */
static inline void lt_note_progress(struct lt_progress *progress, u64 now_ns)
{
	WRITE_ONCE(progress->ns, now_ns);
}

/**
 * lt_request_result() - Give the caller of a diverted slow path its preempt count and result.
 * @kind: The kind of lock.
 * @lock: The lock.
 * @err: 0 if the lock was taken, or the error that ended the wait.
 *
 * Return: What the stock slow path would have returned.
 */
static inline long lt_request_result(enum lt_kind kind, void *lock, int err)
{
	if (lt_waits_preemptibly(kind))
		preempt_enable();
	return kind == LT_RWSEM && !err ? (long)lock : err;
}

/* divert.c */
void lt_divert_spinlock(struct lt_named_lock *named, unsigned long parent_ip,
			struct ftrace_regs *fregs);
void lt_mutex_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);
void lt_rwsem_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);

/* request.c */
void lt_request_begin(struct lt_request *request);
bool lt_may_queue(const struct lt_request *request);
void lt_request_end(const struct lt_request *request, int err);

/* stock.c */
int lt_stock_take(const struct lt_request *request);
bool lt_stock_spin(const struct lt_request *request, unsigned long ns);
bool lt_stock_is_free(const struct lt_request *request);
bool lt_stock_wants_handoff(const struct lt_request *request);
void lt_stock_set_owner(const struct lt_request *request, struct task_struct *owner);

/* wait.c */
int lt_pool_init(struct lt_wait_pool *pool, size_t wait_size, unsigned int per_cpu);
void lt_pool_free(struct lt_wait_pool *pool);
void lt_pool_check_waits(const struct lt_wait_pool *pool);
struct lt_wait *lt_wait_begin(struct lt_wait_pool *pool, const struct lt_request *request,
			      const struct lt_progress *progress);
void lt_wait_end(struct lt_wait *wait);
void lt_count_wait_fallback(const struct lt_wait *wait, struct lt_word *head);
unsigned int lt_own_slot(const struct lt_config *config);

#endif /* LOCKTUNE_QUEUE_H */
