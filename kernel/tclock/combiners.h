/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The task that each combiner is running. A task_struct has no spare field for this, so a thread
 * takes an entry of a hash table while it combines.
 *
 * These functions use `current`, so a function that spans a switch must not inline them.
 */
#ifndef LOCKTUNE_COMBINERS_H
#define LOCKTUNE_COMBINERS_H

#include <linux/hash.h>

#include "internal.h"

#define COMBINER_BITS 9

struct combiner {
	struct task_struct *thread;
	struct task *running;
} ____cacheline_aligned;

extern struct combiner tclock_combiners[1 << COMBINER_BITS];

static inline struct combiner *combiner_entry(void)
{
	return &tclock_combiners[hash_ptr(current, COMBINER_BITS)];
}

/**
 * find_delegated_task() - Find the delegated task that the current thread is running.
 * @sp: The caller's stack pointer.
 *
 * Return: The task, or NULL if the thread is running its own task or @sp is on another
 * stack.
 */
static inline struct task *find_delegated_task(unsigned long sp)
{
	struct combiner *combiner = combiner_entry();
	struct task *task;

	if (!in_task() || READ_ONCE(combiner->thread) != current)
		return NULL;
	/* The tail of an interrupt is in_task() too, but on a stack of its own. */
	task = READ_ONCE(combiner->running);
	if (!task || !task->core.delegation || sp - (unsigned long)task->stack >= THREAD_SIZE)
		return NULL;
	return task;
}

#endif /* LOCKTUNE_COMBINERS_H */
