/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the module assumes of the insides of the stock locks, and what it finds out about them.
 * assumptions.c checks the one and fills in the other, before any lock of a kind is tuned.
 */
#ifndef LOCKTUNE_STOCK_H
#define LOCKTUNE_STOCK_H

#include <linux/rwsem.h>
#include <linux/sched.h>

#include "module.h"

/* These are private to kernel/locking/mutex.c and rwsem.c. */
#define MUTEX_FLAG_HANDOFF	0x02L
#define MUTEX_FLAGS		0x07L
#define RWSEM_FLAG_HANDOFF	0x04L
#ifndef RWSEM_WRITER_LOCKED
#define RWSEM_WRITER_LOCKED	0x01UL
#endif

/* The task states in which a sleeping lock can be waited for. Each has a lock function of its own. */
enum lt_sleep {
	LT_UNINTERRUPTIBLE,
	LT_KILLABLE,
	LT_INTERRUPTIBLE,
	LT_SLEEPS
};

/**
 * struct lt_stock - What has been seen of this kernel's slow paths.
 * @bodies: For each kind of lock, the address in its slow path just after the ftrace site.
 * @frames: For each sleeping lock function, the frames between its caller and its slow path.
 * @rwsem_waits_preemptibly: Whether the slow path of rwsem writers is entered with preemption on.
 * @spins_paravirtually: Whether spinlocks take the paravirtual slow path.
 */
struct lt_stock {
	unsigned long bodies[LT_KINDS];
	u8 frames[LT_KINDS][LT_SLEEPS];
	bool rwsem_waits_preemptibly;
	bool spins_paravirtually;
};

extern struct lt_stock lt_stock;

static inline enum lt_sleep lt_sleep_in(unsigned int state)
{
	return state == TASK_UNINTERRUPTIBLE ? LT_UNINTERRUPTIBLE :
	       state == TASK_KILLABLE ? LT_KILLABLE : LT_INTERRUPTIBLE;
}

#endif /* LOCKTUNE_STOCK_H */
