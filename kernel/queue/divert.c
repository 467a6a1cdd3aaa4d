// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hooks on the slow paths: they send a wait on a planned lock to its
 * policy, and leave every other alone. They may not lock, allocate or print.
 */
#include <linux/mutex.h>
#include <linux/sched/task_stack.h>

#include <asm/unwind.h>

#include "core/hooks.h"
#include "cst/blocking.h"
#include "queue.h"
#include "tclock/delegate.h"

/* Where each slow path goes on after its hook. */
unsigned long lt_stock_bodies[LT_KINDS] __read_mostly;

/*
 * The function that asked for the lock, or 0. A lock function that has nothing
 * to do after its slow path ends in a jump, and the others leave one frame. A
 * build that leaves more gives one of its lock functions here, which no plan
 * names, and so stays stock.
 *
 * The unwinder is started by hand, since unwind_start() refuses the stack of a
 * task that is running elsewhere.
 */
static unsigned long lock_caller(enum lt_kind kind, unsigned long parent_ip,
				 struct ftrace_regs *fregs)
{
	struct unwind_state state = {
		.ip = parent_ip,
		.sp = ftrace_regs_get_stack_pointer(fregs) + sizeof(long),
		.bp = lt_saved_regs(fregs)->bp,
		.stack_info.type = STACK_TYPE_TASK,
	};

	if (kind == LT_MUTEX)
		return parent_ip;
	/* Then down_write() has neither preemption to enable nor a result to convert. */
	if (lt_waits_preemptibly(kind) &&
	    (unsigned int)ftrace_regs_get_argument(fregs, 1) == TASK_UNINTERRUPTIBLE)
		return parent_ip;

	state.task = tclock_stack_owner(state.sp);
	if (!state.task)
		return 0;
	state.stack_info.begin = task_stack_page(state.task);
	state.stack_info.end = task_stack_page(state.task) + THREAD_SIZE;
	return unwind_next_frame(&state) ? state.ip : 0;
}

/* If the compiler cloned the slow path, only the first clone to be seen is served. */
static bool knows_way_back(enum lt_kind kind, struct ftrace_regs *fregs)
{
	unsigned long body = ftrace_regs_get_instruction_pointer(fregs);

	if (!READ_ONCE(lt_stock_bodies[kind]))
		cmpxchg(&lt_stock_bodies[kind], 0, body);
	return READ_ONCE(lt_stock_bodies[kind]) == body;
}

/* The policy that is called gets a reference to @config. */
void lt_divert(struct lt_config *config, enum lt_kind kind, unsigned long parent_ip,
	       struct ftrace_regs *fregs)
{
	void *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	struct lt_named_lock *named = lt_match_lock(config, kind, lock);
	const struct lt_range *section;
	unsigned long caller = 0;

	if (!in_task() || irqs_disabled()) {
		if (named)
			lt_count_fallback(named, LT_FALLBACK_CONTEXT);
		return;
	}

	if (named ? named->policy == LT_TCLOCK : config->callers.kinds & BIT(kind))
		caller = lock_caller(kind, parent_ip, fregs);
	if (!named && caller)
		named = lt_match_range(&config->callers, kind, caller);
	if (!named || READ_ONCE(named->stopped) || !knows_way_back(kind, fregs))
		return;

	if (named->policy == LT_CST) {
		lt_config_get(config);
		lt_redirect(fregs, kind == LT_MUTEX ? cst_lock_mutex : cst_lock_rwsem, named);
		return;
	}

	section = lt_match_section(named, caller);
	if (!section) {
		lt_count_fallback(named, LT_FALLBACK_SECTION);
		return;
	}
	lt_config_get(config);
	lt_redirect(fregs, tclock_lock, section);
}

static void divert_sleeper(enum lt_kind kind, unsigned long parent_ip, struct ftrace_regs *fregs)
{
	struct lt_config *config;

	rcu_read_lock_sched_notrace();
	config = rcu_dereference_sched(lt_active);
	if (config)
		lt_divert(config, kind, parent_ip, fregs);
	rcu_read_unlock_sched_notrace();
}

void lt_mutex_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	/* With lockdep there is no fast path. */
	if (IS_ENABLED(CONFIG_DEBUG_LOCK_ALLOC) &&
	    !mutex_is_locked((void *)ftrace_regs_get_argument(fregs, 0)))
		return;
	divert_sleeper(LT_MUTEX, parent_ip, fregs);
}

void lt_rwsem_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	divert_sleeper(LT_RWSEM, parent_ip, fregs);
}
