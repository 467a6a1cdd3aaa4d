// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which kernel functions a plan needs hooked, and ftrace's bookkeeping for
 * them. Every hook taxes locks that the plan does not name, so none is
 * installed before it is needed. The caller serialises all of this.
 */
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/spinlock.h>

#include "hooks.h"
#include "queue/queue.h"
#include "ron/gate.h"
#include "tclock/delegate.h"

/* ftrace lets one user redirect a function, so RON and TCLocks share this one. */
static void spin_wait_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			   struct ftrace_regs *fregs)
{
	struct lt_config *config;

	/* In these states a grace period would not wait for us. */
	if (preemptible() || !rcu_is_watching() || !cpu_online(smp_processor_id()))
		return;

	config = rcu_dereference_sched(lt_active);
	if (!config || (config->ron && ron_divert(config, parent_ip, fregs)))
		return;
	if (__is_defined(HAVE_QUEUES) && config->tclock)
		lt_divert(config, LT_SPINLOCK, parent_ip, fregs);
}

/* PERMANENT: the ftrace_enabled sysctl must not take an unlock from a delegated section. */
#define HOOK(callback) \
	{ .func = callback, .flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT }

static struct ftrace_ops hook_ops[LT_HOOKS] = {
	[LT_HOOK_SPIN_WAIT] = HOOK(spin_wait_hook),
#ifdef HAVE_QUEUES
	[LT_HOOK_MUTEX_WAIT] = HOOK(lt_mutex_wait_hook),
	[LT_HOOK_RWSEM_WAIT] = HOOK(lt_rwsem_wait_hook),
	[LT_HOOK_SPIN_UNLOCK] = HOOK(tclock_unlock_hook),
	[LT_HOOK_MUTEX_UNLOCK] = HOOK(tclock_unlock_hook),
	[LT_HOOK_RWSEM_UNLOCK] = HOOK(tclock_unlock_hook),
	[LT_HOOK_DOWNGRADE] = HOOK(tclock_downgrade_hook),
	[LT_HOOK_OTHER_LOCKS] = HOOK(tclock_other_lock_hook),
#endif
};

#define EXPORTED(hook, function) { hook, __stringify(function), function }

static const struct hooked_function {
	enum lt_hook hook;
	const char *name;
	void *address;	/* without one, the name is a pattern: compilers add suffixes */
} functions[] = {
	EXPORTED(LT_HOOK_SPIN_WAIT, stock_spin_slowpath),
#ifdef HAVE_QUEUES
	{ LT_HOOK_MUTEX_WAIT,
	  IS_ENABLED(CONFIG_DEBUG_LOCK_ALLOC) ? "__mutex_lock*" : "__mutex_lock.*" },
	{ LT_HOOK_RWSEM_WAIT, "rwsem_down_write_slowpath*" },
	EXPORTED(LT_HOOK_SPIN_UNLOCK, _raw_spin_unlock),
	{ LT_HOOK_MUTEX_UNLOCK, "__mutex_unlock_slowpath*" },
	EXPORTED(LT_HOOK_RWSEM_UNLOCK, up_write),
	EXPORTED(LT_HOOK_DOWNGRADE, downgrade_write),
#ifdef CONFIG_DEBUG_LOCK_ALLOC
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock_nested),
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock_killable_nested),
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock_interruptible_nested),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_read_nested),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_write_nested),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_lock_nested),
#else
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock_killable),
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_lock_interruptible),
#endif
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_trylock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, mutex_unlock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_read),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_read_killable),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_read_interruptible),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_read_trylock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, up_read),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_write),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_write_killable),
	EXPORTED(LT_HOOK_OTHER_LOCKS, down_write_trylock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_lock),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_lock_bh),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_lock_irq),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_lock_irqsave),
	EXPORTED(LT_HOOK_OTHER_LOCKS, _raw_spin_trylock),
#endif
};

/* A filter outlives its hook, since matching a pattern means naming every function. */
static unsigned long filtered, installed;
/* The function that the last failure was about. */
static const char *missing;

static unsigned long hooks_for_lock(const struct lt_named_lock *named)
{
	bool delegated = named->policy == LT_TCLOCK;
	unsigned long hooks = 0;

	if (named->kinds & BIT(LT_GATED_SPINLOCK))
		hooks |= BIT(LT_HOOK_SPIN_WAIT);
	if (named->kinds & BIT(LT_SPINLOCK))
		hooks |= BIT(LT_HOOK_SPIN_WAIT) | BIT(LT_HOOK_SPIN_UNLOCK);
	if (named->kinds & BIT(LT_MUTEX))
		hooks |= BIT(LT_HOOK_MUTEX_WAIT) | (delegated ? BIT(LT_HOOK_MUTEX_UNLOCK) : 0);
	if (named->kinds & BIT(LT_RWSEM))
		hooks |= BIT(LT_HOOK_RWSEM_WAIT) |
			 (delegated ? BIT(LT_HOOK_RWSEM_UNLOCK) | BIT(LT_HOOK_DOWNGRADE) : 0);
	return hooks;
}

unsigned long lt_hooks_needed(const struct lt_config *config)
{
	unsigned long hooks = 0;
	unsigned int i;

	for (i = 0; i < config->nr_locks; i++)
		hooks |= hooks_for_lock(&config->locks[i]);
	for (i = 0; i < config->sections.count; i++) {
		if (config->sections.entries[i].out_of_order)
			hooks |= BIT(LT_HOOK_OTHER_LOCKS) | BIT(LT_HOOK_RWSEM_UNLOCK) |
				 BIT(LT_HOOK_DOWNGRADE);
	}
	return hooks;
}

static int add_to_filter(const struct hooked_function *function)
{
	struct ftrace_ops *ops = &hook_ops[function->hook];
	char pattern[32];

	if (function->address)
		return ftrace_set_filter_ip(ops, (unsigned long)function->address, 0, 0);

	/* ftrace cuts up the text that it is given. */
	strscpy(pattern, function->name, sizeof(pattern));
	return ftrace_set_filter(ops, pattern, strlen(pattern), 0);
}

static int set_filter(enum lt_hook hook)
{
	unsigned int i;
	int err = 0;

	if (test_bit(hook, &filtered))
		return 0;
	for (i = 0; !err && i < ARRAY_SIZE(functions); i++) {
		if (functions[i].hook == hook)
			err = add_to_filter(&functions[i]);
		if (err)
			WRITE_ONCE(missing, functions[i].name);
	}
	if (!err)
		__set_bit(hook, &filtered);
	return err == -EINVAL ? -ENOENT : err;
}

/* Paravirtual waiters halt their vCPU; a queue of ours would have them spin again. */
static bool spinlocks_are_native(void)
{
#ifdef CONFIG_PARAVIRT_SPINLOCKS
	return pv_ops.lock.queued_spin_lock_slowpath == stock_spin_slowpath;
#else
	return true;
#endif
}

/* On failure some of @hooks may be installed. */
int lt_hooks_install(unsigned long hooks)
{
	unsigned int hook;
	int err;

	hooks &= ~installed;
	if (test_bit(LT_HOOK_SPIN_WAIT, &hooks) && !spinlocks_are_native())
		return -EOPNOTSUPP;

	for_each_set_bit(hook, &hooks, LT_HOOKS) {
		err = set_filter(hook) ?: register_ftrace_function(&hook_ops[hook]);
		if (err)
			return err;
		__set_bit(hook, &installed);
	}
	return 0;
}

/* Each removal waits for RCU Tasks, so for all who are on their way out of our code. */
void lt_hooks_keep_only(unsigned long hooks)
{
	unsigned long spare = installed & ~hooks;
	unsigned int hook;

	for_each_set_bit(hook, &spare, LT_HOOKS)
		unregister_ftrace_function(&hook_ops[hook]);
	installed &= hooks;
}

void lt_hooks_free(void)
{
	unsigned int hook;

	for (hook = 0; hook < LT_HOOKS; hook++)
		ftrace_free_filter(&hook_ops[hook]);
}

void lt_hooks_show(struct seq_file *file)
{
	unsigned int i;

	if (READ_ONCE(missing))
		seq_printf(file, "missing name=%s\n", READ_ONCE(missing));
	for (i = 0; i < ARRAY_SIZE(functions); i++) {
		if (test_bit(functions[i].hook, &installed))
			seq_printf(file, "hook name=%s\n", functions[i].name);
	}
}
