/* SPDX-License-Identifier: MIT */
/*
 * The answer is forgotten at every call below and around every signal handler. glibc also blocks
 * signals by itself, and may call an allocator that locks while they are. So an answer holds only
 * for the stack depth at which it was given.
 */
#undef _FORTIFY_SOURCE /* it renames the jumps */

#include "masks.h"

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "delegate.h"

void mask_admit_faults(struct thread *thread, const void *frame)
{
	const void **slot = &thread->admitted_frames[(uintptr_t)frame / 16 % ADMITTED_FRAMES];

	if (likely(*slot == frame))
		return;
	thread->were_blocked |= change_mask(SIG_UNBLOCK, FAULT_SIGNALS) & FAULT_SIGNALS;
	*slot = frame;
}

uint64_t mask_forget(void)
{
	struct thread *self = own_record;

	/* A guest's thread can only be waiting, and a guest's system calls go home first. */
	if (!self || !self->dispatch_enabled)
		return 0;
	memset(self->admitted_frames, 0, sizeof(self->admitted_frames));
	return __atomic_exchange_n(&self->were_blocked, 0, __ATOMIC_RELAXED);
}

static void restore_programs_mask(void)
{
	uint64_t signals = mask_forget();

	if (!signals)
		return;
	delegate_come_home(CAUSE_SYSCALL);
	change_mask(SIG_BLOCK, signals);
}

#define CHANGES_MASK(name, parameters, arguments) \
	EXPORT int name parameters \
	{ \
		restore_programs_mask(); \
		int result = GLIBC(name) arguments; \
		mask_forget(); \
		return result; \
	}

#define JUMPS(name) \
	EXPORT void name(struct __jmp_buf_tag target[1], int value) \
	{ \
		if (target->__mask_was_saved) \
			mask_forget(); \
		GLIBC(name)(target, value); \
		__builtin_unreachable(); \
	}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

CHANGES_MASK(pthread_sigmask, (int how, const sigset_t *set, sigset_t *old), (how, set, old))
CHANGES_MASK(sigprocmask, (int how, const sigset_t *set, sigset_t *old), (how, set, old))
CHANGES_MASK(sigblock, (int mask), (mask))
CHANGES_MASK(sigsetmask, (int mask), (mask))
CHANGES_MASK(siggetmask, (void), ())
CHANGES_MASK(sighold, (int number), (number))
CHANGES_MASK(sigrelse, (int number), (number))
CHANGES_MASK(setcontext, (const ucontext_t *to), (to))
CHANGES_MASK(swapcontext, (ucontext_t *from, const ucontext_t *to), (from, to))
JUMPS(longjmp)
JUMPS(_longjmp)
JUMPS(siglongjmp)
JUMPS(__longjmp_chk)
