/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The interface between the core and the lock policies. kernel/policies.c
 * implements it, and is the only file outside a policy's folder that includes
 * that policy's header.
 *
 * A policy gets its waits in one of two ways:
 *
 *   ->intercept()  sees every contended spinlock that is not another policy's, in any
 *                  context, and may also pick a lock by its caller.
 *   ->divert()     sees only waits in task context for a lock that the plan
 *                  gives it. queue/divert.c does the matching.
 */
#ifndef LOCKTUNE_POLICY_H
#define LOCKTUNE_POLICY_H

#include "hooks.h"

/**
 * struct lt_policy_ops - All that the rest of the module knows about one policy.
 * @name: The policy's name in the configuration and in the stats file.
 * @hooks: For each kind of lock, the hooks that the policy needs, as bits of enum lt_hook.
 *   Zero means that it cannot serve that kind.
 * @out_of_order_hooks: The further hooks that a section marked out_of_order needs.
 * @delegates: Whether a critical section may run on another thread. Each lock must then
 *   list the sections that may.
 * @alloc_queues: Allocates the policy's state for a configuration that uses it, and returns
 *   it or an ERR_PTR(). The core keeps it in lt_config.queues.
 * @free_queues: Frees that state, once no task is using it.
 * @check_waits: Calls lt_watch_check() on every wait in progress. It runs in a timer.
 * @intercept: Runs in the hook on the spinlock slow path, with preemption off. It gets the
 *   plan's entry for the lock's address, or NULL if there is none.
 * @divert: Runs in a slow path's hook, and must lt_redirect() the call to the policy's own
 *   wait. That wait gets a reference to the configuration, which lt_request_end() drops.
 *   The section is NULL unless the policy delegates.
 *
 * A policy has exactly one of @intercept and @divert. Those may not take a lock, allocate
 * or print.
 */
struct lt_policy_ops {
	const char *name;
	unsigned long hooks[LT_KINDS];
	unsigned long out_of_order_hooks;
	bool delegates;

	void *(*alloc_queues)(void);
	void (*free_queues)(void *queues);
	void (*check_waits)(const void *queues);

	void (*intercept)(struct lt_config *config, struct lt_named_lock *named,
			  unsigned long parent_ip, struct ftrace_regs *fregs);
	void (*divert)(struct lt_named_lock *named, enum lt_kind kind,
		       const struct lt_range *section, struct ftrace_regs *fregs);
};

/* A policy that cannot be built for this kernel has an entry of zeros. */
extern const struct lt_policy_ops lt_policies[LT_POLICIES];
/* ftrace lets only one user redirect a function, so each hook has one callback. */
extern const ftrace_func_t lt_hook_callbacks[LT_HOOKS];

/* Call the operations only through these, which make no indirect call. */
int lt_policies_alloc(struct lt_config *config);
void lt_policies_free(struct lt_config *config);
void lt_policies_check_waits(const struct lt_config *config);
void lt_policy_divert(struct lt_named_lock *named, enum lt_kind kind,
		      const struct lt_range *section, struct ftrace_regs *fregs);

#endif /* LOCKTUNE_POLICY_H */
