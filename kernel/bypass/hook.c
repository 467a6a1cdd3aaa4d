// SPDX-License-Identifier: GPL-2.0-only
/*
 * Picks the calls of planned executables out of all the machine's system
 * calls. The hook runs after seccomp, audit and ptrace have seen a call.
 *
 * It is on the dispatcher, x64_sys_call(). Where that has no ftrace site, it is on
 * every call's handler instead, and a chain calls the handlers itself.
 */
#include <linux/compat.h>
#include <linux/ftrace.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/static_call.h>

#include <asm/unistd.h>

#include "bypass.h"
#include "compat.h"

/* Protected by ub_lock. */
static bool installed;

/* The address in the dispatcher just after its ftrace site, if it is hooked. */
static unsigned long dispatcher_body __read_mostly;
/* Otherwise, the ftrace site of each handler that a planned executable has called. */
static unsigned long handlers[NR_syscalls] __read_mostly;

/* A handler is entered at its ftrace site, so that whoever traces it sees the call. */
static unsigned long code_for(unsigned int nr)
{
	return READ_ONCE(dispatcher_body) ?: READ_ONCE(handlers[array_index_nospec(nr, NR_syscalls)]);
}

static long resume_call(struct pt_regs *regs, unsigned int nr)
{
	return ub_resume(regs, nr, code_for(nr));
}

DEFINE_STATIC_CALL(ub_make_call, resume_call);

/**
 * ub_can_dispatch() - Test whether the code that makes a system call has been found yet.
 * @nr: The number of a chainable call.
 *
 * Return: True if ub_dispatch() may be given @nr.
 */
bool ub_can_dispatch(unsigned int nr)
{
	return code_for(nr);
}

/**
 * ub_dispatch() - Make a system call for a chain.
 * @regs: The task's user registers, with the call's arguments.
 * @nr: The call's number.
 *
 * Return: The call's result.
 */
long ub_dispatch(struct pt_regs *regs, unsigned int nr)
{
	return static_call(ub_make_call)(regs, nr);
}

/**
 * ub_hook_link() - Make ub_dispatch() a direct call, once the dispatcher has been found.
 *
 * Context: The caller holds ub_lock. It does nothing more after it has succeeded.
 */
void ub_hook_link(void)
{
	typeof(&resume_call) body = (void *)READ_ONCE(dispatcher_body);

	if (body && ub_may_link())
		static_call_update(ub_make_call, body);
}

static bool should_chain(struct pt_regs *regs, const struct ub_executable *executable)
{
	struct ub_process *process = ub_process_find(current->mm);
	enum ub_native native = UB_NATIVE_UNCOVERED;
	struct ub_site *site;

	/* A task that is not covered gets no record, so the service translates nothing for it. */
	if (ub_covers_current(executable)) {
		process = process ?: ub_process_add(executable);
		native = process ? ub_why_native(regs, ub_seccomp_work(executable)) : UB_NATIVE_FULL;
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

/* If the call is a planned executable's, this stores @address in @known, and may begin a chain. */
static __always_inline void offer_call(struct pt_regs *regs, unsigned int nr, unsigned long *known,
				       unsigned long address, struct ftrace_regs *fregs)
{
	struct pt_regs *arguments = lt_saved_regs(fregs);
	const struct ub_executable *executable;

	guard(rcu)();
	guard(preempt)();
	executable = ub_executable_of(current->mm);
	if (!executable)
		return;
	if (!READ_ONCE(*known))
		WRITE_ONCE(*known, address);
	if (!should_chain(regs, executable))
		return;

	arguments->di = (unsigned long)regs;
	arguments->si = nr;
	arguments->dx = ftrace_regs_get_instruction_pointer(fregs);
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ub_chain);
}

static void dispatcher_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			    struct ftrace_regs *fregs)
{
	struct pt_regs *regs = (struct pt_regs *)ftrace_regs_get_argument(fregs, 0);
	unsigned int nr = ftrace_regs_get_argument(fregs, 1);

	if (ub_is_chainable(nr))
		offer_call(regs, nr, &dispatcher_body, ip + MCOUNT_INSN_SIZE, fregs);
}

static void handler_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			 struct ftrace_regs *fregs)
{
	struct pt_regs *regs = current_pt_regs();
	unsigned long nr = regs->orig_ax;

	/* 32-bit calls share the handlers that take no arguments, under other numbers. */
	if (!within_module(parent_ip, THIS_MODULE) && !in_compat_syscall() && ub_is_chainable(nr))
		offer_call(regs, nr, &handlers[array_index_nospec(nr, NR_syscalls)], ip, fregs);
}

static struct ftrace_ops hook_ops = {
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

static int set_filter(void)
{
	char dispatcher[] = "x64_sys_call", all_handlers[] = "__x64_sys_*";
	/* A handler without arguments has several names, and ftrace knows it by this one. */
	char id_handlers[] = "__do_sys_get*id";

	if (hook_ops.func)
		return 0;
	if (!ftrace_set_filter(&hook_ops, dispatcher, strlen(dispatcher), 1)) {
		hook_ops.func = dispatcher_hook;
		return 0;
	}
	if (ftrace_set_filter(&hook_ops, all_handlers, strlen(all_handlers), 1))
		return -ENOENT;
	/* If there are none of these, their calls only end a chain. */
	ftrace_set_filter(&hook_ops, id_handlers, strlen(id_handlers), 0);
	hook_ops.func = handler_hook;
	return 0;
}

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
 * ub_hook_install() - Hook the system calls.
 *
 * Context: The caller holds ub_lock.
 * Return: 0, -EALREADY, -ENOENT if ftrace cannot find the functions, or ftrace's error.
 */
int ub_hook_install(void)
{
	int err;

	if (installed)
		return -EALREADY;

	err = set_filter() ?: register_ftrace_function(&hook_ops);
	installed = !err;
	return err;
}

/**
 * ub_hook_remove() - Unhook the system calls, if they are hooked.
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
