/* SPDX-License-Identifier: MIT */
/*
 * pthread_getattr_np() allocates and makes system calls, so this reads the three words in which
 * glibc's thread block describes the stack. The first thread has no such stack, and glibc stores
 * __libc_stack_end as its size. That shows where the words are.
 */
#include "stacks.h"

#include <sys/resource.h>

#define USUAL_STACK_LIMIT (8UL << 20)

extern void *__libc_stack_end;

struct stack_block {
	uintptr_t start, size, guard_size;
};

static unsigned long block_offset; /* It is 0 if the words were not found. */
static struct stack_range first_stack;

static const struct stack_block *block_at(unsigned long offset)
{
	return (void *)((char *)__builtin_thread_pointer() + offset);
}

static bool is_first_threads(const struct stack_block *block)
{
	return !block->start && block->size == (uintptr_t)__libc_stack_end;
}

void stacks_init(void)
{
	unsigned long thread_block_bytes = glibc_thread_block_bytes();
	struct rlimit limit = { 0 };

	for (unsigned long offset = sizeof(void *); offset + sizeof(struct stack_block) <= thread_block_bytes;
	     offset += sizeof(void *))
		if (is_first_threads(block_at(offset)))
			block_offset = offset;

	/* The arguments and the environment can take up a quarter of the limit. */
	sys(prlimit64, 0, RLIMIT_STACK, NULL, &limit);
	first_stack.high = (uintptr_t)__libc_stack_end;
	first_stack.low = first_stack.high - at_most(limit.rlim_cur, 8 * USUAL_STACK_LIMIT) / 4 * 3;
}

struct stack_range own_stack(void)
{
	const struct stack_block *block = block_at(block_offset);

	if (block_offset && is_first_threads(block))
		return first_stack;
	/* Every other thread's block lies at the top of its stack. */
	if (block_offset && (uintptr_t)block - block->start < block->size)
		return (struct stack_range){ block->start + block->guard_size, (uintptr_t)block };
	return (struct stack_range){ 0 };
}
