// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hooks on the slow paths: they send a wait on a planned lock to its
 * policy, and leave every other alone. They may not lock, allocate or print.
 */
#include <linux/mutex.h>
#include <linux/sched/task_stack.h>

#include <asm/unwind.h>

#include "core/policy.h"
#include "queue.h"

/* For each kind of lock, the address in its slow path just after the ftrace site. */
unsigned long lt_stock_bodies[LT_KINDS] __read_mostly;

/*
 * Returns the address of the code that asked for the lock, or 0. A lock function that has
 * nothing to do after its slow path jumps to it, and the others leave one frame. If a build
 * leaves more frames, the result is inside a lock function. No plan names that, so the lock
 * stays stock.
 *
 * The unwinder is started by hand, since unwind_start() refuses the stack of a task that is
 * running elsewhere. This function is not inlined, so that other waits do
 * not pay for its large frame.
 */
static noinline unsigned long lock_caller(enum lt_kind kind, unsigned long parent_ip,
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
	/* Such a down_write() jumps: it has no preemption to enable or result to convert. */
	if (lt_waits_preemptibly(kind) &&
	    (unsigned int)ftrace_regs_get_argument(fregs, 1) == TASK_UNINTERRUPTIBLE)
		return parent_ip;

	state.task = lt_stack_owner(state.sp);
	if (!state.task)
		return 0;
	state.stack_info.begin = task_stack_page(state.task);
	state.stack_info.end = task_stack_page(state.task) + THREAD_SIZE;
	return unwind_next_frame(&state) ? state.ip : 0;
}

/*
 * Records where the hooked slow path resumes. If the compiler has cloned the slow path,
 * this is true only for the first clone to be seen, and the others stay stock.
 */
static bool can_resume(enum lt_kind kind, struct ftrace_regs *fregs)
{
	unsigned long body = ftrace_regs_get_instruction_pointer(fregs);

	if (!READ_ONCE(lt_stock_bodies[kind]))
		cmpxchg(&lt_stock_bodies[kind], 0, body);
	return READ_ONCE(lt_stock_bodies[kind]) == body;
}

/*
 * Sends a wait to its lock's policy, if the plan names the lock. Every contended lock of a
 * hooked kind comes here, so each kind gets a copy in which @kind is a constant.
 */
static __always_inline void divert(struct lt_config *config, enum lt_kind kind,
				   unsigned long parent_ip, struct ftrace_regs *fregs)
{
	void *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	unsigned int lookup = LT_DIVERT_LOOKUP(kind);
	struct lt_named_lock *named = lt_match_lock(config, lookup, lock);
	const struct lt_range *section = NULL;
	unsigned long caller = 0;

	if (!in_task() || irqs_disabled()) {
		if (named)
			lt_count_fallback(named, LT_FALLBACK_CONTEXT);
		return;
	}

	if (named ? lt_policies[named->policy].delegates : config->callers.lookups & lookup)
		caller = lock_caller(kind, parent_ip, fregs);
	if (!named && caller)
		named = lt_match_range(&config->callers, lookup, caller);
	if (!named || READ_ONCE(named->stopped) || !can_resume(kind, fregs))
		return;

	if (lt_policies[named->policy].delegates) {
		section = lt_match_section(named, caller);
		if (!section) {
			lt_count_fallback(named, LT_FALLBACK_SECTION);
			return;
		}
	}
	lt_config_get(config);
	lt_policy_divert(named, kind, section, fregs);
}

/**
 * lt_divert_spinlock() - Send a spinlock wait to its lock's policy, if the plan names the
 * lock.
 * @config: The active configuration. A wait that is diverted gets a reference to it.
 * @parent_ip: The return address of the slow path.
 * @fregs: The registers of the hooked call.
 *
 * Context: An ftrace callback, with preemption off.
 */
void lt_divert_spinlock(struct lt_config *config, unsigned long parent_ip,
			struct ftrace_regs *fregs)
{
	divert(config, LT_SPINLOCK, parent_ip, fregs);
}

static __always_inline void divert_sleeper(enum lt_kind kind, unsigned long parent_ip,
					   struct ftrace_regs *fregs)
{
	struct lt_config *config;

	rcu_read_lock_sched_notrace();
	config = rcu_dereference_sched(lt_active);
	if (config)
		divert(config, kind, parent_ip, fregs);
	rcu_read_unlock_sched_notrace();
}

/**
 * lt_mutex_wait_hook() - The ftrace callback on the mutex slow path.
 * @ip: The address of the hooked function.
 * @parent_ip: Its return address.
 * @ops: The hook's ftrace_ops.
 * @fregs: The registers of the hooked call.
 */
void lt_mutex_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	/* With lockdep there is no fast path, so uncontended calls come here too. */
	if (IS_ENABLED(CONFIG_DEBUG_LOCK_ALLOC) &&
	    !mutex_is_locked((void *)ftrace_regs_get_argument(fregs, 0)))
		return;
	divert_sleeper(LT_MUTEX, parent_ip, fregs);
}

/**
 * lt_rwsem_wait_hook() - The ftrace callback on the slow path of rwsem writers.
 * @ip: The address of the hooked function.
 * @parent_ip: Its return address.
 * @ops: The hook's ftrace_ops.
 * @fregs: The registers of the hooked call.
 */
void lt_rwsem_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	divert_sleeper(LT_RWSEM, parent_ip, fregs);
}
