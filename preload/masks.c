/* SPDX-License-Identifier: MIT */
/*
 * A combiner that has none of the fault signals blocked remembers that, and so saves two system
 * calls in each batch. It forgets at every call below and around every signal handler. glibc
 * also blocks signals by itself, and may call an allocator that locks while they are. So the
 * answer holds only for the stack depth at which it was given.
 */
#undef _FORTIFY_SOURCE /* it renames the jumps */

#include "masks.h"

#include <setjmp.h>
#include <string.h>

void mask_unblock(struct thread *thread, uint64_t signals, const void *frame)
{
	const void **slot = &thread->unmasked_frames[(uintptr_t)frame / 16 % UNMASKED_FRAMES];

	if (likely(*slot == frame))
		return;
	thread->unblocked = signals;
	/* The kernel stores the old mask before it delivers a signal that was pending. */
	sys(rt_sigprocmask, SIG_UNBLOCK, &signals, &thread->programs_mask, sizeof(signals));
	if (!(thread->programs_mask & FAULT_SIGNALS))
		*slot = frame;
}

void mask_restore(struct thread *thread)
{
	if (unlikely(mask_overridden(thread)))
		change_mask(SIG_BLOCK, mask_overridden(thread));
	thread->programs_mask = 0;
}

void mask_forget(void)
{
	struct thread *self = tid_offset ? thread_if_known() : NULL;

	/*
	 * A delegated task's own thread is only waiting, and a system call sends the task home
	 * first.
	 */
	if (self && self->dispatch_enabled)
		memset(self->unmasked_frames, 0, sizeof(self->unmasked_frames));
}

#define CHANGES_MASK(name, parameters, arguments) \
	EXPORT int name parameters \
	{ \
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
CHANGES_MASK(sighold, (int number), (number))
JUMPS(longjmp)
JUMPS(_longjmp)
JUMPS(siglongjmp)
JUMPS(__longjmp_chk)
