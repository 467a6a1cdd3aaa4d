// SPDX-License-Identifier: GPL-2.0-only
/* How a diverted call of a slow path begins and ends, under CST or TCLocks. */
#include <linux/sched.h>

#include "core/aside.h"
#include "queue.h"

/**
 * lt_request_begin() - Begin a diverted call: set its deadline, and report the contention.
 * @request: The call.
 *
 * Context: Preemption is off on return, for every kind of lock.
 */
void lt_request_begin(struct lt_request *request)
{
	request->deadline = lt_deadline(request->named);
	if (lt_waits_preemptibly(request->kind))
		preempt_disable();
	request->started_ns = lt_time_wait(request->named, request->lock);
	lt_trace_begin(request->lock, request->kind == LT_SPINLOCK ? LCB_F_SPIN :
		       request->kind == LT_MUTEX ? LCB_F_MUTEX : LCB_F_WRITE);
}

/**
 * lt_may_queue() - Test whether the running task may wait in one of the module's queues.
 * @request: Its call, after lt_request_begin().
 *
 * The hooks cannot make this test, because ftrace may have raised the preempt count for
 * them.
 *
 * Return: True if the task holds nothing but the lock's own preempt count, and can tolerate
 * a queue that ignores priorities.
 */
noinline bool lt_may_queue(const struct lt_request *request)
{
	unsigned int state = request->arguments[0];

	/* Anything else means that the compiler gave the slow path other arguments. */
	if (request->kind != LT_SPINLOCK && state != TASK_UNINTERRUPTIBLE &&
	    state != TASK_KILLABLE && state != TASK_INTERRUPTIBLE)
		return false;

	return preempt_count() == PREEMPT_DISABLE_OFFSET && !rcu_preempt_depth() &&
	       task_is_running(current) && current->prio >= MAX_RT_PRIO &&
	       !(current->flags & (PF_IDLE | PF_MEMALLOC));
}

/**
 * lt_request_end() - End the wait of a diverted call, and drop its configuration's reference.
 * @request: The call.
 * @err: 0 if the lock was taken, or the error that ended the wait.
 *
 * Context: The thread that began the call, with preemption off. For a delegated section that
 * is only after the section, so the combiner does none of this.
 */
void lt_request_end(const struct lt_request *request, int err)
{
	if (request->started_ns)
		lt_judge_wait(request->named, request->lock, request->started_ns);
	lt_check_deadline(request->named, request->deadline);
	lt_trace_end(request->lock, err);
	lt_config_put(request->named->config);
}
