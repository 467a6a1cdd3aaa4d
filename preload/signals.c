/* SPDX-License-Identifier: MIT */
#include "signals.h"

#include <sys/prctl.h>
#include <ucontext.h>

#define CODE_USER_DISPATCH 2 /* SYS_USER_DISPATCH, which glibc's headers lack */
#define MARKED_COPY (-1)
#define REGISTER(context, name) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_##name])

static uint64_t *mask_of(void *context)
{
	return (uint64_t *)&((ucontext_t *)context)->uc_sigmask;
}

static void send(int tid, int number, siginfo_t *info)
{
	long pid = sys(getpid);

	sys(rt_tgsigqueueinfo, pid, tid, number, info);
}

/*
 * Leaves a signal pending that has come at the wrong time. If only a batch had unblocked it, this
 * thread may never take it, so it goes back to the whole process unless it was meant for the thread.
 */
static void send_again(struct thread *thread, int number, siginfo_t *info, bool was_blocked)
{
	if (was_blocked && info->si_code != SI_TKILL)
		sys(rt_sigqueueinfo, thread->tid, number, info);
	else
		send(thread->tid, number, info);
}

/* A recall's value points to its cause in here, which nobody else's SIGSYS would. */
static const char recall_marks[CAUSES];

void signals_recall(struct thread *combiner, enum cause cause)
{
	siginfo_t recall = {
		.si_signo = SIGSYS, .si_code = SI_QUEUE, .si_ptr = (void *)&recall_marks[cause],
	};

	send(combiner->tid, SIGSYS, &recall);
}

/*
 * Returns CAUSES if the signal is no recall. If the kernel had no space to queue a recall, it
 * arrives without its value.
 */
static enum cause recall_cause(const siginfo_t *info)
{
	if (info->si_code == SI_QUEUE)
		return at_most((uintptr_t)info->si_ptr - (uintptr_t)recall_marks, CAUSES);
	return info->si_code == SI_USER && !info->si_pid ? CAUSE_SIGNAL : CAUSES;
}

static void set_winding_up(struct thread *self, bool value)
{
	__atomic_store_n(&self->is_winding_up, value, __ATOMIC_SEQ_CST);
}

/* Returns the signals that are pending, and that only have to be unblocked. */
static uint64_t take_held_signals(struct thread *self)
{
	if (__atomic_exchange_n(&self->sigsys_is_held, false, __ATOMIC_RELAXED))
		send_again(self, SIGSYS, &self->saved->held_sigsys, self->saved->sigsys_was_blocked);
	return __atomic_exchange_n(&self->held_signals, 0, __ATOMIC_RELAXED);
}

void signals_deliver_held(struct thread *self)
{
	/* Their handlers then run on the way back from the last call, and not before it. */
	uint64_t mask = change_mask(SIG_BLOCK, ~0ULL);

	set_winding_up(self, true);
	change_mask(SIG_SETMASK, mask & ~take_held_signals(self));
	set_winding_up(self, false);
}

static bool is_in_library(const char *code)
{
	return code >= library_start && code < library_end;
}

/*
 * Returns whether @thread was interrupted in a delegated section's own code, which any thread
 * can resume.
 */
static bool is_in_delegated_section(struct thread *thread, void *context)
{
	struct thread *task = own_record;

	return !is_in_library((char *)REGISTER(context, RIP)) && is_delegated(task) &&
	       task->carrier == thread && !task->in_library;
}

/*
 * If another SIGSYS was pending the kernel drops the trap's, yet still skips the call. The
 * registers then show it: the instruction copies RIP to RCX.
 */
static bool was_trapped(struct thread *thread, const siginfo_t *info, void *context)
{
	const char *code = (char *)REGISTER(context, RIP);

	if (info->si_code == CODE_USER_DISPATCH)
		return true;
	return thread->dispatch == SYSCALL_DISPATCH_FILTER_BLOCK && !is_in_library(code) &&
	       REGISTER(context, RCX) == REGISTER(context, RIP) && follows_syscall(code);
}

/* A fault is raised by the instruction that was running, so it cannot be held back. */
static bool is_fault(int number, const siginfo_t *info)
{
	return info->si_code > 0 && signal_bit(number) & FAULT_SIGNALS;
}

/*
 * A real-time signal that is sent again queues behind later ones of its number. So its contents
 * are saved, and each arrival is swapped with what was saved, up to the marked copy.
 */
static void keep_place(struct thread *thread, int number, siginfo_t *info)
{
	if (number < FIRST_QUEUED_SIGNAL ||
	    thread->saved->overtaken[number - FIRST_QUEUED_SIGNAL].si_signo)
		return;
	thread->saved->overtaken[number - FIRST_QUEUED_SIGNAL] = *info;
	info->si_errno = MARKED_COPY;
}

static void restore_order(struct thread *self, int number, siginfo_t *info)
{
	if (!self || !self->saved || number < FIRST_QUEUED_SIGNAL)
		return;

	siginfo_t *due = &self->saved->overtaken[number - FIRST_QUEUED_SIGNAL], arrived = *info;

	if (!due->si_signo)
		return;
	*info = *due;
	*due = arrived;
	if (arrived.si_errno == MARKED_COPY)
		due->si_signo = 0;
}

/* Leaves the signal pending for this thread, and blocked from the handler's return on. */
static void hold_back(struct thread *thread, int number, siginfo_t *info, void *context)
{
	bool was_blocked = mask_overridden(thread) & signal_bit(number);

	change_mask(SIG_BLOCK, signal_bit(number));
	*mask_of(context) |= signal_bit(number);
	if (!was_blocked)
		__atomic_fetch_or(&thread->held_signals, signal_bit(number), __ATOMIC_RELAXED);
	if (program_actions[number].flags & SA_RESETHAND)
		handlers_install(number);
	keep_place(thread, number, info);
	send_again(thread, number, info, was_blocked);
}

/*
 * The handler may be on the combiner's alternate stack, which cannot move to another thread. A
 * recall that arrives as it returns sends the section home, where the instruction faults again;
 * a trap does not repeat.
 */
static void fault_at_home(struct thread *thread, int number, siginfo_t *info)
{
	thread->faulted = true;
	if (number == SIGTRAP)
		thread->saved->trap = *info;
	if (program_actions[number].flags & SA_RESETHAND)
		handlers_install(number);
	change_mask(SIG_BLOCK, signal_bit(SIGSYS));
	signals_recall(thread, CAUSE_FAULT);
}

static void call_handler(const struct kernel_action *action, int number, siginfo_t *info,
			 void *context)
{
	struct thread *self = thread_if_known();

	/* The program's handler may never return. */
	if (self)
		set_winding_up(self, false);
	/* Both entering a handler and returning from it change the mask. */
	mask_forget();
	action->handler(number, info, context);
	mask_forget();
}

void on_signal(int number, siginfo_t *info, void *context)
{
	struct thread *thread = thread_in_window();

	if (thread && !is_fault(number, info)) {
		hold_back(thread, number, info, context);
		return_from_signal(context);
	}
	/* A second fault means that the section's stack has no space for the recall. */
	if (thread && is_in_delegated_section(thread, context) && !thread->faulted) {
		fault_at_home(thread, number, info);
		return_from_signal(context);
	}
	if (thread)
		store(thread->dispatch, SYSCALL_DISPATCH_FILTER_ALLOW);
	restore_order(thread_if_known(), number, info);
	call_handler(&program_actions[number], number, info, context);
}

/* The signal's frame holds every register and is on the section's stack, so it goes along. */
static void send_home(struct thread *combiner, enum cause cause, void *context)
{
	struct thread *self = own_record;
	siginfo_t trap = combiner->saved->trap;

	combiner->faulted = false;
	combiner->saved->trap.si_signo = 0;

	set_winding_up(self, true);
	set_in_library(self, true);
	delegate_go_home(self, cause);

	/*
	 * Returning restores the mask and the alternate stack from the frame, where they are
	 * the combiner's.
	 */
	uint64_t mask = change_mask(SIG_BLOCK, ~0ULL);

	set_in_library(self, false);
	*mask_of(context) = mask & ~take_held_signals(self);
	sys(sigaltstack, NULL, &((ucontext_t *)context)->uc_stack);
	if (trap.si_signo)
		send(self->tid, SIGTRAP, &trap);
	/* Only rt_sigreturn() is left, which even seccomp's strict mode allows. */
	set_winding_up(self, false);
}

/* Delivers a SIGSYS that is not this library's, such as seccomp's. */
static void pass_on_sigsys(siginfo_t *info, void *context)
{
	struct kernel_action *stored = &program_actions[SIGSYS], action = *stored;

	if ((void *)action.handler == SIG_IGN && !is_fault(SIGSYS, info))
		return;
	if (!has_handler(&action)) {
		action.handler = (void *)SIG_DFL;
		sys(rt_sigaction, SIGSYS, &action, NULL, sizeof(action.mask));
		send(sys(gettid), SIGSYS, info);
		return;
	}
	if (action.flags & SA_RESETHAND)
		stored->handler = (void *)SIG_DFL;
	change_mask(SIG_BLOCK, action.mask | (action.flags & SA_NODEFER ? 0 : signal_bit(SIGSYS)));
	call_handler(&action, SIGSYS, info, context);
}

/* This handler is installed with SA_NODEFER and no mask, as a combiner never returns from it. */
void on_sigsys(int number, siginfo_t *info, void *context)
{
	struct thread *thread = thread_in_window();
	bool is_trap = info->si_code == CODE_USER_DISPATCH;

	if (!thread || (is_fault(number, info) && !is_trap)) {
		pass_on_sigsys(info, context);
		return;
	}

	bool trapped = was_trapped(thread, info, context);
	enum cause cause = is_trap ? CAUSE_SYSCALL : recall_cause(info);

	if (trapped)
		REGISTER(context, RIP) -= SYSCALL_INSTRUCTION_BYTES;
	if (cause == CAUSES) {
		thread->saved->held_sigsys = *info;
		thread->saved->sigsys_was_blocked = mask_overridden(thread) & signal_bit(SIGSYS);
		store(thread->sigsys_is_held, true);
	} else if (is_in_delegated_section(thread, context)) {
		send_home(thread, cause, context);
	} else if (trapped) {
		/*
		 * This library called something in libc that made the call, so it is let
		 * through.
		 */
		store(thread->dispatch, SYSCALL_DISPATCH_FILTER_ALLOW);
	}
	return_from_signal(context);
}
