// SPDX-License-Identifier: GPL-2.0-only
/*
 * The table of lock policies, and the only code that calls through it.
 *
 * A lock path must make no indirect call: under retpolines one is slow, and the
 * spinlock hook runs for every contended spinlock on the machine. So each
 * function here loops over the constant table, and the compiler unrolls the loop
 * into direct calls. `tests/guest/run ibt` checks that it has done so.
 */
#include <linux/build_bug.h>
#include <linux/err.h>

#include "core/assumptions.h"
#include "core/match.h"
#include "core/policy.h"
#include "cst/blocking.h"
#include "queue/queue.h"
#include "ron/queue.h"
#include "tclock/delegate.h"

const struct lt_policy_ops lt_policies[LT_POLICIES] = {
	[LT_RON] = {
		.name = "ron",
		.hooks[LT_SPINLOCK] = BIT(LT_HOOK_SPIN_WAIT),
		.alloc_queues = ron_alloc_queues,
		.free_queues = ron_free_queues,
		.check_waits = ron_check_waits,
		.intercept = ron_intercept,
	},
#ifdef HAVE_QUEUES
	[LT_CST] = {
		.name = "cst",
		.hooks[LT_MUTEX] = BIT(LT_HOOK_MUTEX_WAIT),
		.hooks[LT_RWSEM] = BIT(LT_HOOK_RWSEM_WAIT),
		.alloc_queues = cst_alloc_queues,
		.free_queues = cst_free_queues,
		.check_waits = cst_check_waits,
		.divert = cst_divert,
	},
#endif
#ifdef HAVE_DELEGATION
	[LT_TCLOCK] = {
		.name = "tclock",
		.hooks[LT_SPINLOCK] = BIT(LT_HOOK_SPIN_WAIT) | BIT(LT_HOOK_SPIN_UNLOCK),
		.hooks[LT_MUTEX] = BIT(LT_HOOK_MUTEX_WAIT) | BIT(LT_HOOK_MUTEX_UNLOCK),
		.hooks[LT_RWSEM] = BIT(LT_HOOK_RWSEM_WAIT) | BIT(LT_HOOK_RWSEM_UNLOCK) |
				   BIT(LT_HOOK_DOWNGRADE),
		.out_of_order_hooks = BIT(LT_HOOK_OTHER_LOCKS) | BIT(LT_HOOK_RWSEM_UNLOCK) |
				      BIT(LT_HOOK_DOWNGRADE),
		.delegates = true,
		.alloc_queues = tclock_alloc_queues,
		.free_queues = tclock_free_queues,
		.check_waits = tclock_check_waits,
		.divert = tclock_divert,
	},
#endif
};

/* The callback on the spinlock slow path, which all policies for spinlocks share. */
static void spin_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs)
{
	void *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	struct lt_named_lock *named;
	struct lt_config *config;
	enum lt_policy policy;

	if (unlikely(lock == &lt_specimen)) {
		lt_observe_specimen(ip, parent_ip, fregs);
		return;
	}
	/* In these states an RCU grace period would not wait for this CPU. */
	if (preemptible() || !rcu_is_watching() || !cpu_online(smp_processor_id()))
		return;

	config = rcu_dereference_sched(lt_active);
	if (!config)
		return;

	named = lt_match_lock(config, LT_SPINLOCK, lock);
	if (__is_defined(HAVE_DELEGATION) && named && lt_policies[named->policy].divert) {
		lt_divert_spinlock(named, parent_ip, fregs);
		return;
	}
#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		if (lt_policies[policy].intercept && config->queues[policy] &&
		    (!named || named->policy == policy))
			lt_policies[policy].intercept(config, named, parent_ip, fregs);
	}
}

const ftrace_func_t lt_hook_callbacks[LT_HOOKS] = {
	[LT_HOOK_SPIN_WAIT] = spin_wait_hook,
#ifdef HAVE_QUEUES
	[LT_HOOK_MUTEX_WAIT] = lt_mutex_wait_hook,
	[LT_HOOK_RWSEM_WAIT] = lt_rwsem_wait_hook,
#endif
#ifdef HAVE_DELEGATION
	[LT_HOOK_SPIN_UNLOCK] = tclock_unlock_hook,
	[LT_HOOK_MUTEX_UNLOCK] = tclock_unlock_hook,
	[LT_HOOK_RWSEM_UNLOCK] = tclock_unlock_hook,
	[LT_HOOK_DOWNGRADE] = tclock_downgrade_hook,
	[LT_HOOK_OTHER_LOCKS] = tclock_other_lock_hook,
#endif
};

static __always_inline bool is_complete(const struct lt_policy_ops *ops)
{
	/* A kernel that can have delegation has every policy. */
	if (!ops->name)
		return !__is_defined(HAVE_DELEGATION);
	return ops->alloc_queues && ops->free_queues && ops->check_waits &&
	       !ops->intercept != !ops->divert;
}

/* Fails the build if a policy has no entry in the table, or lacks a required operation. */
static __always_inline void check_table(void)
{
	enum lt_policy policy;

#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		bool complete = is_complete(&lt_policies[policy]);

		BUILD_BUG_ON_MSG(__builtin_constant_p(complete) && !complete,
				 "an entry of lt_policies is missing or incomplete");
	}
}

static bool is_used(const struct lt_config *config, enum lt_policy policy)
{
	unsigned int i;

	for (i = 0; i < config->nr_locks; i++) {
		if (config->locks[i].policy == policy)
			return true;
	}
	return false;
}

/**
 * lt_policies_alloc() - Allocate the queues of each policy that a configuration uses.
 * @config: A configuration whose locks have been parsed. On failure it keeps the queues
 *   that were allocated, for lt_policies_free().
 *
 * Return: 0, or the first policy's error.
 */
int lt_policies_alloc(struct lt_config *config)
{
	enum lt_policy policy;

	check_table();
#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		void *queues;

		if (!lt_policies[policy].name || !is_used(config, policy))
			continue;
		queues = lt_policies[policy].alloc_queues();
		if (IS_ERR(queues))
			return PTR_ERR(queues);
		config->queues[policy] = queues;
	}
	return 0;
}

/**
 * lt_policies_free() - Free all the queues of a configuration.
 * @config: A configuration that no task is using.
 */
void lt_policies_free(struct lt_config *config)
{
	enum lt_policy policy;

#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		if (lt_policies[policy].name && config->queues[policy])
			lt_policies[policy].free_queues(config->queues[policy]);
	}
}

/**
 * lt_policies_check_waits() - Check every wait in a configuration's queues against its
 * deadline.
 * @config: The configuration.
 */
void lt_policies_check_waits(const struct lt_config *config)
{
	enum lt_policy policy;

#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		if (lt_policies[policy].name && config->queues[policy])
			lt_policies[policy].check_waits(config->queues[policy]);
	}
}

/**
 * lt_policy_divert() - Hand a wait to the policy of its lock.
 * @named: The plan's entry for the lock.
 * @kind: The kind of the lock.
 * @section: The section that is about to begin, if the policy delegates, or else NULL.
 * @fregs: The registers of the hooked call, which is redirected.
 */
void lt_policy_divert(struct lt_named_lock *named, enum lt_kind kind,
		      const struct lt_range *section, struct ftrace_regs *fregs)
{
	enum lt_policy policy;

#pragma GCC unroll LT_POLICIES
	for (policy = 0; policy < LT_POLICIES; policy++) {
		if (lt_policies[policy].divert && named->policy == policy)
			lt_policies[policy].divert(named, kind, section, fregs);
	}
}
