/* SPDX-License-Identifier: MIT */
/*
 * A fault or a trapped system call kills a thread that blocks its signal, so a host must have
 * those unblocked. Asking the kernel can cost more than a batch saves, so the answer is kept.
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

/* Unblocks them, until mask_forget(). @frame is an address in the caller's stack frame. */
void mask_admit_faults(struct thread *thread, const void *frame);

/* The mask may change. Returns the signals that the program wrongly believes blocked. */
uint64_t mask_forget(void);

#endif
