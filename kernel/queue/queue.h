/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What CST and TCLocks share. Both put a queue in front of a stock lock's slow
 * path. As in the stock code, preemption is off throughout, except to sleep.
 */
#ifndef LOCKTUNE_QUEUE_H
#define LOCKTUNE_QUEUE_H

#include <linux/ftrace.h>

#include "core/watchdog.h"
#include "wait_set.h"

/* Queues for each policy. Only a lock that is contended just now holds one. */
#define LT_QUEUE_BITS	8
#define LT_SEATS	WAIT_SET_MAX_SLOTS

/* One diverted call of a stock slow path. */
struct lt_request {
	void *lock;
	/* The rest of its arguments. For a sleeping lock the first is the task state. */
	unsigned long arguments[4];
	enum lt_kind kind;
	struct lt_named_lock *named;
	unsigned long deadline;
};

/* Followed by the policy's struct lt_waiter, and whatever else it needs. */
struct lt_wait {
	struct lt_word taken;
	struct task_struct *thread;
	struct lt_request request;
	struct lt_watch watch;
	unsigned int sleep_state;
	bool waited;
} ____cacheline_aligned;

/* A waker may still read a wait that is over, so waits cannot live on a stack. */
struct lt_wait_pool {
	void *waits;
	size_t wait_size;
	unsigned int per_cpu;
	unsigned int count;
};

static inline struct lt_waiter *lt_waiter_of(struct lt_wait *wait)
{
	return (struct lt_waiter *)(wait + 1);
}

static inline struct lt_wait *lt_wait_of(struct lt_waiter *waiter)
{
	return (struct lt_wait *)waiter - 1;
}

static inline void *lt_pool_entry(const struct lt_wait_pool *pool, unsigned int index)
{
	return pool->waits + index * pool->wait_size;
}

/* Whether the stock slow path is entered, and must be called, with preemption on. */
static inline bool lt_waits_preemptibly(enum lt_kind kind)
{
	return kind == LT_MUTEX || (kind == LT_RWSEM && __is_defined(RWSEM_WAITS_PREEMPTIBLY));
}

static inline void lt_count_fallback(const struct lt_named_lock *named, enum lt_fallback cause)
{
	this_cpu_inc(named->counters->fallbacks[cause]);
}

/* divert.c */
void lt_divert(struct lt_config *config, enum lt_kind kind, unsigned long parent_ip,
	       struct ftrace_regs *fregs);
void lt_mutex_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);
void lt_rwsem_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs);
extern unsigned long lt_stock_bodies[LT_KINDS];

/* request.c */
void lt_request_begin(struct lt_request *request);
bool lt_may_queue(const struct lt_request *request);
long lt_request_end(const struct lt_request *request, int err, bool delegated);

/* resume.S */
long lt_resume(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
	       unsigned long fifth, unsigned long body);

/* stock.c */
int lt_stock_take(const struct lt_request *request);
bool lt_stock_is_free(const struct lt_request *request);
bool lt_stock_wants_handoff(const struct lt_request *request);
void lt_stock_set_owner(const struct lt_request *request, struct task_struct *owner);

/* wait.c */
int lt_pool_init(struct lt_wait_pool *pool, size_t wait_size, unsigned int per_cpu);
void lt_pool_free(struct lt_wait_pool *pool);
void lt_pool_check_waits(const struct lt_wait_pool *pool);
struct lt_wait *lt_wait_begin(struct lt_wait_pool *pool, const struct lt_request *request);
void lt_wait_end(struct lt_wait *wait);
void lt_count_bypass(const struct lt_wait *wait);
unsigned int lt_own_seat(const struct lt_config *config);

#endif /* LOCKTUNE_QUEUE_H */
