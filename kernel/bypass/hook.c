// SPDX-License-Identifier: GPL-2.0-only
/*
 * Picks the calls of planned executables out of all the machine's system
 * calls. x64_sys_call() runs after seccomp, audit and ptrace have seen a call.
 */
#include <linux/ftrace.h>

#include "bypass.h"
#include "compat.h"

/* Protected by ub_lock. */
static bool installed;

static bool should_chain(struct pt_regs *regs, const struct ub_executable *executable)
{
	struct ub_process *process = ub_process_find(current->mm);
	enum ub_native native = UB_NATIVE_UNCOVERED;
	struct ub_site *site;

	/* A task that is not covered gets no record, so the service translates nothing for it. */
	if (ub_covers_current(executable)) {
		process = process ?: ub_process_add(executable);
		native = process ? ub_why_native(regs) : UB_NATIVE_FULL;
	}

	__this_cpu_inc(ub_totals.calls);
	if (process && READ_ONCE(process->native) != native)
		WRITE_ONCE(process->native, native);
	if (native) {
		__this_cpu_inc(ub_totals.native[native]);
		return false;
	}

	site = ub_site_claim(process, regs->ip);
	return site && ub_entry(process, ub_cache_of(process), site);
}

static void syscall_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			 struct ftrace_regs *fregs)
{
	struct pt_regs *regs = (struct pt_regs *)ftrace_regs_get_argument(fregs, 0);
	unsigned int nr = ftrace_regs_get_argument(fregs, 1);
	const struct ub_executable *executable;

	if (!ub_is_chainable(nr))
		return;

	guard(rcu)();
	guard(preempt)();
	executable = ub_executable_of(current->mm);
	if (!executable || !should_chain(regs, executable))
		return;

	if (!READ_ONCE(ub_dispatch_body))
		WRITE_ONCE(ub_dispatch_body, ip + MCOUNT_INSN_SIZE);
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ub_chain);
}

static struct ftrace_ops hook_ops = {
	.func = syscall_hook,
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

/**
 * ub_hook_is_installed() - Test whether system calls are hooked.
 *
 * Context: The caller holds ub_lock.
 * Return: True between ub_hook_install() and ub_hook_remove().
 */
bool ub_hook_is_installed(void)
{
	return installed;
}

/**
 * ub_hook_install() - Hook x64_sys_call().
 *
 * Context: The caller holds ub_lock.
 * Return: 0, -EALREADY, -ENOENT if ftrace cannot find the function, or ftrace's error.
 */
int ub_hook_install(void)
{
	char name[] = "x64_sys_call";
	int err;

	if (installed)
		return -EALREADY;
	if (ftrace_set_filter(&hook_ops, name, strlen(name), 1))
		return -ENOENT;

	err = register_ftrace_function(&hook_ops);
	installed = !err;
	return err;
}

/**
 * ub_hook_remove() - Unhook x64_sys_call(), if it is hooked.
 *
 * This waits for an RCU Tasks grace period. On return, every task that the hook sent to
 * ub_chain() has either registered as a caller or left.
 *
 * Context: The caller holds ub_lock.
 */
void ub_hook_remove(void)
{
	if (installed)
		unregister_ftrace_function(&hook_ops);
	installed = false;
}

/**
 * ub_hook_free() - Free the hook's ftrace filter, as the module unloads.
 */
void ub_hook_free(void)
{
	ftrace_free_filter(&hook_ops);
}
