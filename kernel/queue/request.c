// SPDX-License-Identifier: GPL-2.0-only
/* How a diverted call of a slow path begins and ends, under CST or TCLocks. */
#include <linux/sched.h>

#include "queue.h"

void lt_request_begin(struct lt_request *request)
{
	request->deadline = lt_deadline(request->named);
	if (lt_waits_preemptibly(request->kind))
		preempt_disable();
	lt_trace_begin(request->lock, request->kind == LT_SPINLOCK ? LCB_F_SPIN :
		       request->kind == LT_MUTEX ? LCB_F_MUTEX : LCB_F_WRITE);
}

/*
 * Whether the running task holds nothing but the lock's own preempt count, and
 * can stand a queue that knows no priorities. The hooks cannot tell: ftrace may
 * have raised the count for them.
 */
noinline bool lt_may_queue(const struct lt_request *request)
{
	unsigned int state = request->arguments[0];

	/* Anything else means that the compiler gave the slow path other arguments. */
	if (request->kind != LT_SPINLOCK && state != TASK_UNINTERRUPTIBLE &&
	    state != TASK_KILLABLE && state != TASK_INTERRUPTIBLE)
		return false;

	return preempt_count() == 1 && !rcu_preempt_depth() && task_is_running(current) &&
	       current->prio >= MAX_RT_PRIO && !(current->flags & (PF_IDLE | PF_MEMALLOC));
}

/*
 * Returns what the stock slow path would. For a task that was @delegated, the
 * thread that began ends the trace and drops the reference, once it is home.
 */
long lt_request_end(const struct lt_request *request, int err, bool delegated)
{
	lt_check_deadline(request->named, request->deadline);
	if (!delegated) {
		lt_trace_end(request->lock, err);
		lt_config_put(request->named->config);
	}
	if (lt_waits_preemptibly(request->kind))
		preempt_enable();
	return request->kind == LT_RWSEM && !err ? (long)request->lock : err;
}
