/* SPDX-License-Identifier: MIT */
/*
 * TCLocks inside a process. A delegated section may compute and take locks. Before it
 * does anything that depends on which thread runs it, it is sent home: its own thread resumes
 * it, holding the lock.
 */
#ifndef DELEGATE_H
#define DELEGATE_H

#include "queues.h"

enum cause {
	CAUSE_SYSCALL,
	CAUSE_CONDITION,
	CAUSE_INNER_LOCK,
	CAUSE_FAULT,
	CAUSE_SIGNAL,
	CAUSE_OVERDUE,
	CAUSE_CPU_NUMBER,
	CAUSES
};

/* The callers of the next four functions have set in_library. */

/* Queues the running task. VERDICT_SERVED means that it now runs on a combiner, with the lock. */
enum verdict delegate_section(const struct wait *wait, struct tclock *queue);
/* If the task was delegated for this lock, ends its section and returns true. */
bool delegate_finish(struct thread *self, void *lock);
/* Runs the waiters' sections and gives up the lock. Returns false if it could do neither. */
bool delegate_combine(struct thread *self, struct queue_entry *entry, void *lock,
		      const struct lock_type *type);
void delegate_go_home(struct thread *self, enum cause cause);

/* Sends the running task home if it is delegated. It is for callers outside the slow paths. */
void delegate_come_home(enum cause cause);

#endif
