// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which kernel functions each hook covers, and their registration with ftrace.
 * Every hook slows locks that the plan does not name, so none is installed
 * before it is needed. active.c serialises all the calls into this file.
 */
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/spinlock.h>

#include "assumptions.h"
#include "policy.h"

static struct ftrace_ops hook_ops[LT_HOOKS];

#define EXPORTED(hook, function) { hook, __stringify(function), function }

static const struct hooked_function {
	enum lt_hook hook;
	const char *name;
	void *address;	/* if NULL, the name is a pattern, since compilers add suffixes */
	bool only_in_guests;
} functions[] = {
#ifdef CONFIG_PARAVIRT_SPINLOCKS
	EXPORTED(LT_HOOK_SPIN_WAIT, native_queued_spin_lock_slowpath),
	/* A guest uses one of the two, and only calling it shows which. */
	{ LT_HOOK_SPIN_WAIT, "__pv_queued_spin_lock_slowpath", __pv_queued_spin_lock_slowpath, true },
#else
	EXPORTED(LT_HOOK_SPIN_WAIT, queued_spin_lock_slowpath),
#endif
#ifdef HAVE_QUEUES
	{ LT_HOOK_MUTEX_WAIT,
	  IS_ENABLED(CONFIG_DEBUG_LOCK_ALLOC) ? "__mutex_lock*" : "__mutex_lock.*" },
	{ LT_HOOK_RWSEM_WAIT, "rwsem_down_write_slowpath*" },
#endif
#ifdef HAVE_DELEGATION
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

/*
 * The hooks whose ftrace filter is set, and those that are registered. A filter is kept
 * when its hook is removed, because matching a pattern looks up the name of every kernel
 * function.
 */
static unsigned long filtered, installed;
/* The last function that ftrace could not hook, for the stats file. */
static const char *missing;

/**
 * lt_hooks_init() - Give each hook its callback, as the module loads.
 */
void __init lt_hooks_init(void)
{
	unsigned int hook;

	for (hook = 0; hook < LT_HOOKS; hook++) {
		hook_ops[hook].func = lt_hook_callbacks[hook];
		/* Without PERMANENT, a sysctl could unhook a delegated section's unlock. */
		hook_ops[hook].flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT | LT_FTRACE_FLAGS;
	}
}

static bool belongs_to(const struct hooked_function *function, unsigned long hooks)
{
	return (hooks & BIT(function->hook)) &&
	       (!function->only_in_guests || boot_cpu_has(X86_FEATURE_HYPERVISOR));
}

static int add_to_filter(const struct hooked_function *function)
{
	struct ftrace_ops *ops = &hook_ops[function->hook];
	char pattern[32];

	if (function->address)
		return ftrace_set_filter_ip(ops, (unsigned long)function->address, 0, 0);

	/* ftrace modifies the text that it is given. */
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
		if (belongs_to(&functions[i], BIT(hook)))
			err = add_to_filter(&functions[i]);
		if (err)
			WRITE_ONCE(missing, functions[i].name);
	}
	if (!err)
		__set_bit(hook, &filtered);
	return err == -EINVAL ? -ENOENT : err;
}

/**
 * lt_hooks_install() - Install those of some hooks that are not installed yet.
 * @hooks: Bits of enum lt_hook. On failure, some of them may have been installed.
 *
 * Return: 0, -ENOENT if ftrace cannot find a function, another error from ftrace, or -EPROTO if
 * a stock lock does not behave as the module assumes.
 */
int lt_hooks_install(unsigned long hooks)
{
	unsigned long absent = hooks & ~installed;
	unsigned int hook, kind;
	int err;

	for_each_set_bit(hook, &absent, LT_HOOKS) {
		err = set_filter(hook) ?: register_ftrace_function(&hook_ops[hook]);
		if (err)
			return err;
		__set_bit(hook, &installed);
	}
	for_each_set_bit(kind, &hooks, LT_KINDS) {
		err = lt_check_assumptions(kind);
		if (err)
			return err;
	}
	return 0;
}

/**
 * lt_hooks_keep_only() - Remove every hook but some.
 * @hooks: The hooks to keep, as bits of enum lt_hook.
 *
 * Each removal waits for an RCU Tasks grace period, and so for every task that is on its
 * way out of the module's code.
 */
void lt_hooks_keep_only(unsigned long hooks)
{
	unsigned long spare = installed & ~hooks;
	unsigned int hook;

	for_each_set_bit(hook, &spare, LT_HOOKS)
		unregister_ftrace_function(&hook_ops[hook]);
	installed &= hooks;
}

/**
 * lt_hooks_free() - Free the hooks' ftrace filters, as the module unloads.
 */
void lt_hooks_free(void)
{
	unsigned int hook;

	for (hook = 0; hook < LT_HOOKS; hook++)
		ftrace_free_filter(&hook_ops[hook]);
}

/**
 * lt_hooks_show() - Print the hooked functions, and why the last hook was refused.
 * @file: The stats file.
 */
void lt_hooks_show(struct seq_file *file)
{
	unsigned int i;

	if (READ_ONCE(missing))
		seq_printf(file, "missing name=%s\n", READ_ONCE(missing));
	lt_show_failed_assumption(file);
	for (i = 0; i < ARRAY_SIZE(functions); i++) {
		if (belongs_to(&functions[i], installed))
			seq_printf(file, "hook name=%s\n", functions[i].name);
	}
}
