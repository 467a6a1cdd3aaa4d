// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finds out whether the kernel's entry and exit code has work for the current task.
 * A chain does none of it but seccomp's: a task that needs more goes the ordinary way.
 */
#include <linux/entry-common.h>
#include <linux/sched/mm.h>

#include <asm/debugreg.h>
#include <asm/fsgsbase.h>
#include <asm/prctl.h>

#include "bypass.h"

static enum ub_native why_syscall_work(unsigned long work)
{
	if (work & SYSCALL_WORK_SECCOMP)
		return UB_NATIVE_SECCOMP;
	if (work & SYSCALL_WORK_SYSCALL_AUDIT)
		return UB_NATIVE_AUDIT;
	if (work & SYSCALL_WORK_SYSCALL_USER_DISPATCH)
		return UB_NATIVE_DISPATCH;
	return UB_NATIVE_TRACING;
}

static bool has_shadow_stack(void)
{
#ifdef CONFIG_X86_USER_SHADOW_STACK
	return current->thread.features & ARCH_SHSTK_SHSTK;
#else
	return false;
#endif
}

/*
 * membarrier()'s rseq fence restarts a sequence according to the task's instruction
 * pointer, which is not known while translated code runs.
 */
static bool uses_rseq_fence(void)
{
#ifdef CONFIG_MEMBARRIER
	int state = atomic_read(&current->mm->membarrier_state);

	return state & MEMBARRIER_STATE_PRIVATE_EXPEDITED_RSEQ;
#else
	return false;
#endif
}

/**
 * ub_why_native() - Find a reason why the current task must not run translated code.
 * @regs: Its user registers.
 * @own_work: The flags of syscall_work whose work a chain can do for this task.
 *
 * Context: Preemption must be disabled.
 * Return: The first reason found, or UB_NATIVE_NONE.
 */
enum ub_native ub_why_native(const struct pt_regs *regs, unsigned long own_work)
{
	unsigned long work = READ_ONCE(current_thread_info()->syscall_work) & ~own_work;

	if (current->ptrace)
		return UB_NATIVE_PTRACE;
	if (work)
		return why_syscall_work(work);
	if (regs->flags & X86_EFLAGS_TF || hw_breakpoint_active())
		return UB_NATIVE_DEBUG;
	if (has_shadow_stack())
		return UB_NATIVE_SHADOW_STACK;
	if (uses_rseq_fence())
		return UB_NATIVE_RSEQ_FENCE;
	if (test_thread_flag(TIF_NOTSC))
		return UB_NATIVE_TSC;
	/* Translated code uses the stack pointer and the FS base without a mask. */
	if (regs->flags & (X86_EFLAGS_DF | X86_EFLAGS_AC) || regs->cs != __USER_CS ||
	    regs->sp > TASK_SIZE_MAX || rdfsbase() > TASK_SIZE_MAX)
		return UB_NATIVE_STATE;
	return UB_NATIVE_NONE;
}

/**
 * ub_work_pending() - Test whether the current task must pass through the kernel's exit
 * code.
 * @own_work: As for ub_why_native().
 *
 * Context: Preemption must be disabled.
 * Return: True if a signal, a reschedule or other such work is waiting, or a tracer has come.
 */
bool ub_work_pending(unsigned long own_work)
{
#ifdef X86_FEATURE_IBPB_EXIT_TO_USER
	if (cpu_feature_enabled(X86_FEATURE_IBPB_EXIT_TO_USER) &&
	    this_cpu_read(x86_ibpb_exit_to_user))
		return true;
#endif
	/* Without switch_fpu_return(), only the exit code can load the program's vector registers. */
	if (__is_defined(HAVE_KVM_ONLY_EXPORTS) && test_thread_flag(TIF_NEED_FPU_LOAD))
		return true;
	return current->ptrace || read_thread_flags() & (EXIT_TO_USER_MODE_WORK | _TIF_USER_RETURN_NOTIFY) ||
	       READ_ONCE(current_thread_info()->syscall_work) & ~own_work;
}
