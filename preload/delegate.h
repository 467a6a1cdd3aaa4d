/* SPDX-License-Identifier: MIT */
/*
 * TCLocks in a process. A guest may compute and take locks. Before it does anything that
 * depends on which thread runs it, it is sent home: its own thread resumes it, holding the lock.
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

/* The callers of these four have set in_library. */

/* VERDICT_SERVED means that the caller is now a guest, and holds the lock. */
enum verdict delegate_lend(const struct wait *wait, struct tclock *queue);
/* If the guest was lent for this lock, ends its section and returns true. */
bool delegate_finish(struct thread *self, void *lock);
/* Runs the waiters' sections and gives up the lock. Returns false if it could do neither. */
bool delegate_host(struct thread *self, struct gate *gate, void *lock,
		   const struct lock_type *type);
void delegate_go_home(struct thread *self, enum cause cause);

/* delegate_go_home() for the running task, if it is a guest. */
void delegate_come_home(enum cause cause);

#endif
