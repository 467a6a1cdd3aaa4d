// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tracks the callers: the tasks that are inside the module. One that sleeps in a
 * chained call would keep the module loaded for as long as it sleeps. So once the
 * service has gone, such a task is recalled: a fake signal, like livepatch's, ends
 * the sleep, and the call starts again from user mode.
 */
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/spinlock.h>

#include "bypass.h"

/*
 * Each CPU has a list of callers, so that busy CPUs share no cache line. A task that
 * migrates stays on the list that it joined.
 */
struct ub_callers {
	spinlock_t lock;	/* covers the list, and each caller's @recalled */
	struct hlist_head head;
};

static DEFINE_PER_CPU(struct ub_callers, callers);

/**
 * ub_callers_init() - Initialise every CPU's list of callers.
 */
void ub_callers_init(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		spin_lock_init(&per_cpu(callers, cpu).lock);
}

/**
 * ub_caller_enter() - Record that the current task is inside the module.
 * @caller: The record, which must live until ub_caller_leave().
 */
void ub_caller_enter(struct ub_caller *caller)
{
	*caller = (struct ub_caller){ .list = raw_cpu_ptr(&callers), .task = current };

	guard(spinlock)(&caller->list->lock);
	hlist_add_head(&caller->node, &caller->list->head);
}

/**
 * ub_caller_leave() - Record that the current task is leaving the module.
 * @caller: The record that was given to ub_caller_enter().
 * @regs: The task's user registers. If a recall interrupted its call, the call is set to
 *   restart.
 */
void ub_caller_leave(struct ub_caller *caller, struct pt_regs *regs)
{
	guard(spinlock)(&caller->list->lock);
	hlist_del(&caller->node);

	/* Some calls never restart by themselves. A real handler still gives EINTR. */
	if (caller->recalled && regs->ax == -EINTR)
		regs->ax = -ERESTARTNOHAND;
}

/**
 * ub_caller_abandon() - Drop the current task's record, if it has one.
 *
 * Context: The task is exiting from inside a chain, so its stack is about to be freed.
 */
void ub_caller_abandon(void)
{
	struct ub_caller *caller;
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		struct ub_callers *list = per_cpu_ptr(&callers, cpu);

		guard(spinlock)(&list->lock);
		hlist_for_each_entry(caller, &list->head, node) {
			if (caller->task == current) {
				hlist_del(&caller->node);
				return;
			}
		}
	}
}

/* No path runs any more, so the task's registers hold its last call. */
static void recall(struct ub_caller *caller)
{
	struct task_struct *task = caller->task;

	if (!(READ_ONCE(task->__state) & TASK_INTERRUPTIBLE) ||
	    !ub_is_restartable(task_pt_regs(task)))
		return;
	/* A seccomp supervisor may already be acting on the call. The flag is set before the sleep. */
	smp_rmb();
	if (READ_ONCE(caller->in_filter))
		return;

	caller->recalled = true;
	set_tsk_thread_flag(task, TIF_NOTIFY_SIGNAL);
	wake_up_process(task);
}

static unsigned int visit_callers(bool recall_them)
{
	unsigned int cpu, count = 0;
	struct ub_caller *caller;

	for_each_possible_cpu(cpu) {
		struct ub_callers *list = per_cpu_ptr(&callers, cpu);

		guard(spinlock)(&list->lock);
		hlist_for_each_entry(caller, &list->head, node) {
			if (recall_them)
				recall(caller);
			count++;
		}
	}
	return count;
}

/**
 * ub_callers_count() - Count the tasks that are inside the module.
 *
 * Return: Their number.
 */
unsigned int ub_callers_count(void)
{
	return visit_callers(false);
}

/* This repeats until no caller is left, because a task may not have gone to sleep yet. */
static void recall_all(struct work_struct *work)
{
	if (visit_callers(true))
		queue_delayed_work(ub_workqueue, to_delayed_work(work), HZ / 10);
}

static DECLARE_DELAYED_WORK(recall_work, recall_all);

/**
 * ub_callers_start_recall() - Start waking the callers that sleep in restartable calls.
 *
 * Call this only once no path can run any more.
 */
void ub_callers_start_recall(void)
{
	queue_delayed_work(ub_workqueue, &recall_work, 0);
}

/**
 * ub_callers_stop_recall() - Stop waking callers, and wait for the work that does so.
 */
void ub_callers_stop_recall(void)
{
	cancel_delayed_work_sync(&recall_work);
}
