/* SPDX-License-Identifier: MIT */
/*
 * This finds a thread's stack. A delegated section is stopped by a signal, whose frame of some
 * kilobytes lands on the section's stack. The program did not plan for that, so the stack must
 * be one whose size is known, and must have space left.
 */
#ifndef STACKS_H
#define STACKS_H

#include "glibc.h"

/* This must be left when a lock is called, for the section itself and then for signal frames. */
#define STACK_RESERVE_BYTES (128 * 1024)

/* Both are 0 if the stack could not be found. */
struct stack_range {
	uintptr_t low, high;
};

void stacks_init(void);
/* Returns the calling thread's stack, as glibc knows it. It makes no system call. */
struct stack_range own_stack(void);

static inline bool is_on_stack(const struct stack_range *stack)
{
	return (uintptr_t)__builtin_frame_address(0) - stack->low < stack->high - stack->low;
}

static inline bool stack_has_reserve(const struct stack_range *stack)
{
	return is_on_stack(stack) &&
	       (uintptr_t)__builtin_frame_address(0) - stack->low >= STACK_RESERVE_BYTES;
}

#endif
