// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes a system call, runs the path that follows it, and makes the next.
 *
 * Between any two steps the task's pt_regs are what they could have been had
 * it run in user mode, so the chain may end anywhere.
 */
#include <linux/entry-common.h>
#include <linux/hash.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include <asm/fpu/api.h>
#include <asm/fsgsbase.h>
#include <asm/syscall.h>

#include "bypass.h"

/* Some of the kernel's housekeeping counts on seeing a task in user mode now and then. */
#define MAX_CHAIN		1024
/* A site's heat stops rising here, so that a process's threads stop writing to its cache line. */
#define MAX_HEAT		128
#define SYSCALL_BYTES		2

#define count(site, field) \
	do { \
		__this_cpu_inc((site)->counters->field); \
		__this_cpu_inc(ub_totals.paths.field); \
	} while (0)

/**
 * ub_entry() - Find the translation of the path that follows a site.
 * @process: The process.
 * @cache: Its cache, or NULL.
 * @site: One of its sites. If there is no translation, the site's heat is raised, which
 *   asks the service for one.
 *
 * Context: Under RCU.
 * Return: The translated code, or NULL.
 */
const u8 *ub_entry(struct ub_process *process, struct ub_cache *cache, struct ub_site *site)
{
	struct ub_image *image = cache ? rcu_dereference(cache->image) : NULL;
	u32 entry = image ? image->entries[site - process->sites] : 0;

	if (entry && ub_cache_is_fresh(cache))
		return image->text->code + entry;

	if (READ_ONCE(site->heat) < MAX_HEAT)
		WRITE_ONCE(site->heat, site->heat + 1);
	return NULL;
}

/*
 * Records a miss for the service. The record is dropped if its slot is full, and a race may
 * mismatch its two words, so the service takes it only as a hint.
 */
static void leave_lesson(struct ub_process *process, u64 exit, u64 target)
{
	struct ub_lesson *lesson = &process->lessons[hash_64(exit ^ target, ilog2(UB_LESSONS))];

	if (!READ_ONCE(lesson->exit)) {
		WRITE_ONCE(lesson->target, target);
		WRITE_ONCE(lesson->exit, exit);
	}
}

static enum ub_exit run_path(struct ub_process *process, const u8 *entry, struct pt_regs *regs)
{
	enum ub_exit cause;
	u64 exit, target;

	/*
	 * Do what a return to user mode does: load the program's vector registers, and
	 * clear the divider, which on Zen 1 could reveal the kernel's last quotient.
	 */
	if (!__is_defined(HAVE_KVM_ONLY_EXPORTS) && test_thread_flag(TIF_NEED_FPU_LOAD))
		switch_fpu_return();
	amd_clear_divider();
	ub_arena_note_cpu();

	/* Every fault then goes to its fixup, and the instruction runs again in user mode. */
	pagefault_disable();
	exit = ub_run(regs, entry, &target, rdfsbase(), __VIRTUAL_MASK);
	pagefault_enable();

	regs->ip = exit & GENMASK_ULL(UB_EXIT_SHIFT - 1, 0);
	/* The task is no longer in a system call, so a signal must not restart one. */
	regs->orig_ax = -1;

	cause = (exit >> UB_EXIT_SHIFT) % UB_EXITS;
#ifdef HAVE_RSEQ_ENTRY
	/* The path may have stopped inside an rseq critical section, as an interrupt can stop one. */
	if (cause != UB_EXIT_SYSCALL)
		rseq_note_user_irq_entry();
#endif
	if (cause == UB_EXIT_UNTRANSLATED || cause == UB_EXIT_TARGET)
		leave_lesson(process, exit, cause == UB_EXIT_TARGET ? target : 0);
	return cause;
}

/* Updates @regs as the syscall instruction and the entry code would, but for ax. */
static void enter_syscall(struct pt_regs *regs)
{
	regs->ip += SYSCALL_BYTES;
	regs->cx = regs->ip;
	regs->r11 = regs->flags;
	regs->orig_ax = regs->ax;
}

static bool can_chain(unsigned long nr)
{
	return ub_is_chainable(nr) && ub_can_dispatch(nr);
}

/* Has the program make the call in @regs again, from user mode. */
static void rewind_syscall(struct pt_regs *regs)
{
	regs->ip -= SYSCALL_BYTES;
	regs->ax = regs->orig_ax;
	regs->orig_ax = -1;
}

/*
 * Returns true if @regs now hold the next call. @length is how many have been chained.
 * @own_work receives the entry work that the caller must do for that call.
 */
static bool reach_next_call(struct pt_regs *regs, unsigned int length, unsigned long *own_work)
{
	struct ub_process *process = ub_process_find(current->mm);
	struct ub_site *site = process ? ub_site_claim(process, regs->ip) : NULL;
	struct ub_cache *cache = site ? ub_cache_of(process) : NULL;
	const u8 *entry = site ? ub_entry(process, cache, site) : NULL;
	enum ub_exit cause = UB_EXIT_PENDING;

	/* The task may have been moved to another cgroup during its call. */
	if (!entry || !ub_covers_current(process->executable))
		return false;
	*own_work = ub_seccomp_work(process->executable);
	if (ub_why_native(regs, *own_work))
		return false;

	/*
	 * An interrupt would take a path for kernel code. It would skip its barriers against
	 * speculation on the way in, and would not clear the CPU's buffers on the way back.
	 */
	local_irq_disable();
	if (length < MAX_CHAIN && !ub_work_pending(*own_work) && ub_cache_enter(cache)) {
		cause = run_path(process, entry, regs);
		ub_cache_leave();
	}
	local_irq_enable();

	if (cause == UB_EXIT_SYSCALL && ub_work_pending(*own_work))
		cause = UB_EXIT_PENDING;
	if (cause != UB_EXIT_SYSCALL || !can_chain(regs->ax)) {
		count(site, exits[cause]);
		return false;
	}

	count(site, hits);
	if (!length)
		count(site, chains);
	enter_syscall(regs);
	return true;
}

/* Returns true if a path has led to another call, which is in @regs. */
static bool follow_path(struct pt_regs *regs, unsigned int length, unsigned long *own_work)
{
	bool more;

	/*
	 * This keeps the vector registers the program's. It also keeps the
	 * task on its CPU, so no rseq critical section is cut short unseen.
	 */
	fpregs_lock();
	scoped_guard(rcu)
		more = reach_next_call(regs, length, own_work);
	fpregs_unlock();
	return more;
}

/**
 * ub_chain() - Make a system call, and then as many following paths and calls as possible.
 * @regs: The task's user registers.
 * @nr: The number of the first call.
 * @body: The address in the hooked function just after its ftrace site.
 *
 * This runs in place of the hooked function, whose caller stores the result in regs->ax.
 *
 * Return: The value for the program's rax.
 */
long ub_chain(struct pt_regs *regs, unsigned int nr, unsigned long body)
{
	/*
	 * The entry code has put the error for an unknown call in ax. A tracer expects to find it
	 * there, and it is the result of a call that the tracer skips.
	 */
	const unsigned long no_result = regs->ax;
	struct ub_caller caller;
	unsigned int length = 0;
	unsigned long own_work;

	ub_caller_enter(&caller);
	/* The kernel's entry code has already shown this call to any filter. */
	regs->ax = ub_resume(regs, nr, body);

	while (follow_path(regs, length++, &own_work)) {
		/* The flag is read after the path, since another thread may add a filter at any time. */
		if (READ_ONCE(current_thread_info()->syscall_work) & own_work) {
			regs->ax = no_result;
			if (!ub_seccomp_permits(&caller))
				continue;
			/* A tracer that has only just attached may have chosen any other call. */
			if (!can_chain(regs->orig_ax)) {
				rewind_syscall(regs);
				break;
			}
		}
		regs->ax = ub_dispatch(regs, array_index_nospec(regs->orig_ax, NR_syscalls));
	}
	ub_caller_leave(&caller, regs);
	return regs->ax;
}
