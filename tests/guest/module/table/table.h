/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef TABLE_H
#define TABLE_H

#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/sched.h>
#include <linux/spinlock.h>

#include "abi.h"

/* The catalogue names such a function, so it must not be inlined, cloned or merged. */
#define __whole __attribute__((__noipa__))

#define TABLE_KEYS	64
#define TABLE_BUCKETS	8

enum kind { SPINLOCK = 1, MUTEX = 2, RWSEM = 4, BROKEN = 8 };
enum wait { WAIT_PLAIN, WAIT_KILLABLE, WAIT_INTERRUPTIBLE };

/* Chains hold key + 1 and not pointers, so that a broken lock cannot crash the guest. */
struct table {
	const char *name;
	enum kind kind;
	void *lock;
	u8 buckets[TABLE_BUCKETS];
	u8 next[TABLE_KEYS];
	/* Kept with atomic operations, so these are right whatever the lock does. */
	DECLARE_BITMAP(present, TABLE_KEYS);
	atomic_t writers, readers;
};

/* The state of one task as it runs a pattern. */
struct visit {
	struct table *table, *inner;
	struct task_struct *owner;
	unsigned long seen;		/* bits of enum table_event */
	void (*planted_bug)(void);	/* a delegated section calls this, if it is set */
};

struct scene;

/* witness.c */
struct task_struct *running_thread(void);
bool note_thread(struct visit *visit);
void expect_home(struct visit *visit);

/* contents.c */
struct table *table_named(const char *name);
void begin_write(struct visit *visit, struct table *table);
void end_write(struct visit *visit, struct table *table);
void finish_read(struct visit *visit, struct table *table);

/* bugs.c */
void bugs_init(void);
void invert_lock_order(void);
void use_after_free(void);

/* sections.c */
int table_run(struct table_run *run);

/* scene.c */
extern bool table_lingers;
struct scene *scene_alloc(void);
int scene_play(struct scene *scene, struct table_part *part);

static inline void saw(struct visit *visit, enum table_event event)
{
	set_bit(event, &visit->seen);
}

static inline void note_contention(struct visit *visit, struct table *table)
{
	if (atomic_read(&table->writers))
		saw(visit, SAW_CONTENTION);
}

/* Inline, because a section belongs to the function that calls the kernel's lock function. */
static __always_inline bool take_unless_signalled(struct visit *visit, struct table *table,
						  enum wait wait)
{
	int err = 0;

	note_contention(visit, table);
	if (table->kind == SPINLOCK)
		spin_lock(table->lock);
	else if (table->kind == MUTEX && wait == WAIT_PLAIN)
		mutex_lock(table->lock);
	else if (table->kind == MUTEX && wait == WAIT_KILLABLE)
		err = mutex_lock_killable(table->lock);
	else if (table->kind == MUTEX)
		err = mutex_lock_interruptible(table->lock);
	else if (table->kind == RWSEM && wait == WAIT_PLAIN)
		down_write(table->lock);
	else if (table->kind == RWSEM)
		err = down_write_killable(table->lock);

	if (err)
		saw(visit, SAW_SIGNAL);
	note_thread(visit);
	return !err;
}

static __always_inline void take(struct visit *visit, struct table *table)
{
	take_unless_signalled(visit, table, WAIT_PLAIN);
}

static __always_inline void release(struct table *table)
{
	if (table->kind == SPINLOCK)
		spin_unlock(table->lock);
	else if (table->kind == MUTEX)
		mutex_unlock(table->lock);
	else if (table->kind == RWSEM)
		up_write(table->lock);
	/* After a tail call, the unlock would seem to come from our caller. */
	barrier();
}

#endif /* TABLE_H */
