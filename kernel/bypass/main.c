// SPDX-License-Identifier: GPL-2.0-only
/*
 * locktune_bypass: runs the short paths between a program's system calls in the
 * kernel, from translations that a service in user space makes.
 *
 * The module does nothing until that service has opened its control file.
 */
#include <linux/cc_platform.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/security.h>

#include "bypass.h"

DEFINE_MUTEX(ub_lock);
struct workqueue_struct *ub_workqueue;

static struct proc_dir_entry *proc_dir;

static int check_machine(void)
{
	/* A signature on this module would vouch for whatever root gave it to run. */
	if (is_module_sig_enforced() || security_locked_down(LOCKDOWN_MODULE_SIGNATURE))
		return -EPERM;
	if (!boot_cpu_has(X86_FEATURE_FSGSBASE) || !boot_cpu_has(X86_FEATURE_LAHF_LM))
		return -EOPNOTSUPP;
	/*
	 * Under Xen PV and memory encryption, the kernel's accesses to user memory are not
	 * ordinary ones.
	 */
	if (boot_cpu_has(X86_FEATURE_XENPV) || cc_platform_has(CC_ATTR_GUEST_MEM_ENCRYPT))
		return -EOPNOTSUPP;
#ifdef HAVE_KVM_ONLY_EXPORTS
	/* See run.S. */
	if (boot_cpu_has(X86_FEATURE_ENTRY_IBPB) || boot_cpu_has(X86_FEATURE_CLEAR_BHB_LOOP))
		return -ENODEV;
#endif
	return 0;
}

static void stop(void)
{
	/* This closes the control file if the service still has it. */
	proc_remove(proc_dir);
	while (ub_callers_count())
		msleep(20);
	/* The last caller may still be running the few instructions that follow its leaving. */
	synchronize_rcu_tasks();

	ub_callers_stop_recall();
	rcu_barrier();
	destroy_workqueue(ub_workqueue);
	ub_hook_free();
	ub_seccomp_stop();
	ub_arena_exit();
}

static int __init bypass_init(void)
{
	int err = check_machine() ?: ub_arena_init();

	if (err)
		return err;
	ub_callers_init();
	ub_workqueue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	if (!ub_workqueue) {
		ub_arena_exit();
		return -ENOMEM;
	}

	proc_dir = proc_mkdir(KBUILD_MODNAME, NULL);
	if (proc_dir && proc_create("control", 0600, proc_dir, &ub_control_ops) &&
	    proc_create_single("stats", 0444, proc_dir, ub_stats_show))
		return 0;

	stop();
	return -ENOMEM;
}

static void __exit bypass_exit(void)
{
	stop();
}

module_init(bypass_init);
module_exit(bypass_exit);

MODULE_DESCRIPTION("Userspace Bypass: short paths between system calls run in the kernel");
MODULE_LICENSE("GPL");
