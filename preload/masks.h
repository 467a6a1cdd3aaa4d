/* SPDX-License-Identifier: MIT */
/*
 * A fault or a trapped system call kills a thread that blocks its signal, so a combiner must
 * have those unblocked. It blocks them again when its batch ends, and the program never sees
 * the difference.
 */
#ifndef MASKS_H
#define MASKS_H

#include "thread.h"

static inline uint64_t signal_bit(int number)
{
	return 1ULL << (number - 1);
}

/* Returns the mask as it was. */
static inline uint64_t change_mask(int how, uint64_t signals)
{
	uint64_t old;

	sys(rt_sigprocmask, how, &signals, &old, sizeof(old));
	return old;
}

#define FAULT_SIGNALS \
	(signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGFPE) | signal_bit(SIGILL) | \
	 signal_bit(SIGTRAP) | signal_bit(SIGSYS))

/* Unblocks @signals for a batch. @frame is an address in the caller's stack frame. */
void mask_unblock(struct thread *thread, uint64_t signals, const void *frame);
void mask_restore(struct thread *thread);

/* Returns the signals that the program has blocked, and that are unblocked for this batch. */
static inline uint64_t mask_overridden(struct thread *thread)
{
	return thread->programs_mask & thread->unblocked;
}

/* Call it when the calling thread's mask may have changed. */
void mask_forget(void);

#endif
