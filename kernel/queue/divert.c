// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hooks on the slow paths: they send a wait on a planned lock to its
 * policy, and leave every other alone. They may not lock, allocate or print.
 */
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "core/aside.h"
#include "core/assumptions.h"
#include "core/frames.h"
#include "core/match.h"
#include "core/policy.h"
#include "queue.h"

/*
 * Returns the address of the code that asked for the lock, or 0. A lock function that the self-test
 * did not try may leave more frames, and the result is then inside it. No plan names that, so the
 * lock stays stock.
 */
static __always_inline unsigned long lock_caller(enum lt_kind kind, unsigned long parent_ip,
						 struct ftrace_regs *fregs)
{
	struct lt_frame frame = lt_calling_frame(parent_ip, fregs);
	unsigned int frames;

	if (kind == LT_SPINLOCK)
		return lt_spinlock_caller(parent_ip, fregs);

	frames = lt_stock.frames[kind][lt_sleep_in(ftrace_regs_get_argument(fregs, 1))];
	for (; frames && frame.ip; frames--)
		lt_leave_lock_function(&frame);
	return frame.ip;
}

/* If the compiler has cloned a slow path, only the clone that the self-test saw can be resumed. */
static bool can_resume(enum lt_kind kind, struct ftrace_regs *fregs)
{
	return ftrace_regs_get_instruction_pointer(fregs) == lt_stock.bodies[kind];
}

/*
 * Sends a wait to the policy of @named. The lock call's @caller may be 0 if it is not known yet.
 * Each kind of lock gets a copy of this, in which @kind is a constant.
 */
static __always_inline void divert(struct lt_named_lock *named, enum lt_kind kind,
				   unsigned long caller, unsigned long parent_ip,
				   struct ftrace_regs *fregs)
{
	const struct lt_range *section = NULL;

	if (!in_task() || irqs_disabled()) {
		lt_count_fallback(named, LT_FALLBACK_CONTEXT);
		return;
	}
	if (READ_ONCE(named->stopped) || !can_resume(kind, fregs))
		return;

	if (lt_policies[named->policy].delegates) {
		section = lt_find_range(&named->config->sections, kind, named,
					caller ?: lock_caller(kind, parent_ip, fregs));
		if (!section) {
			lt_count_fallback(named, LT_FALLBACK_SECTION);
			return;
		}
	}
	lt_config_get(named->config);
	lt_policy_divert(named, kind, section, fregs);
}

/**
 * lt_divert_spinlock() - Send a spinlock wait to its lock's policy.
 * @named: The plan's entry for the lock. A wait that is diverted gets a reference to its
 *   configuration.
 * @parent_ip: The return address of the slow path.
 * @fregs: The registers of the hooked call.
 *
 * Context: An ftrace callback, with preemption off.
 */
void lt_divert_spinlock(struct lt_named_lock *named, unsigned long parent_ip,
			struct ftrace_regs *fregs)
{
	if (!lt_steps_aside(named, (void *)ftrace_regs_get_argument(fregs, 0)))
		divert(named, LT_SPINLOCK, 0, parent_ip, fregs);
}

/* Every contended lock of a hooked kind comes here. */
static __always_inline void divert_sleeper(enum lt_kind kind, unsigned long ip, unsigned long parent_ip,
					   struct ftrace_regs *fregs)
{
	void *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	struct lt_named_lock *named = NULL;
	struct lt_config *config;
	unsigned long caller = 0;

	if (unlikely(lock == &lt_specimen)) {
		lt_observe_specimen(ip, parent_ip, fregs);
		return;
	}

	rcu_read_lock_sched_notrace();
	config = rcu_dereference_sched(lt_active);
	if (config)
		named = lt_match_lock(config, kind, lock);
	if (config && !named && (config->callers.kinds & BIT(kind))) {
		caller = lock_caller(kind, parent_ip, fregs);
		named = lt_match_range(&config->callers, kind, caller);
	}
	if (named && !lt_steps_aside(named, lock))
		divert(named, kind, caller, parent_ip, fregs);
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
	divert_sleeper(LT_MUTEX, ip, parent_ip, fregs);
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
	divert_sleeper(LT_RWSEM, ip, parent_ip, fregs);
}
