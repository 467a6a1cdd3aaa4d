/* SPDX-License-Identifier: MIT */
/*
 * A trapped system call kills a thread that blocks SIGSYS, so a host must have it unblocked.
 * Asking the kernel can cost more than a batch saves, so the answer is remembered.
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

/* Unblocks SIGSYS, until mask_forget(). @frame is an address in the caller's stack frame. */
void mask_admit_sigsys(struct thread *thread, const void *frame);

/* The mask may change. Returns whether the program believes, wrongly, that SIGSYS is blocked. */
bool mask_forget(void);

#endif
