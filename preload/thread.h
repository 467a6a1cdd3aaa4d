/* SPDX-License-Identifier: MIT */
/*
 * What the library keeps for each thread that has met contention.
 *
 * A record describes both the thread's task, which may be running elsewhere, and the thread
 * itself, which may be carrying another task. Records are reused and never unmapped.
 */
#ifndef THREAD_H
#define THREAD_H

#include <signal.h>

#include "glibc.h"
#include "pace.h"
#include "tclock.h"

#define EPHEMERAL_STACK_BYTES (64 * 1024) /* signal frames land here, 12 KiB each with AMX */
#define ADMITTED_FRAMES 7
#define FIRST_QUEUED_SIGNAL 34 /* SIGRTMIN, which is a call */

/* A thread's part in measure.c. */
struct meter {
	uint64_t usual_gap_ns; /* a running mean */
	unsigned int timed;  /* holds, up to the number after which they are sampled */
	unsigned int stride; /* from the last sample to the next */
	unsigned int passed;
	unsigned int left_weight;
	struct lock_class *left; /* NULL unless a gap is being timed */
	uint64_t left_ns;
};

struct thread {
	/* The thread's. Its waiter serves every policy. */
	struct tclock_loan loan;

	/* The task's: whoever runs it writes these. */
	struct tclock_task task;
	struct thread *carrier; /* the thread running it */
	int tid;
	bool in_library;	 /* so a signal handler's locks must be glibc's business */
	unsigned char unlocks;	 /* of watched locks; wraps */
	unsigned char brief_waits; /* wraps */
	struct pace pace;

	/* The thread's again. */
	const struct lock_type *awaited LT_OWN_LINE;
	struct tclock *awaited_queue;
	struct thread *watched_host; /* one that is overdue, and its CPU time when first seen so */
	long watched_host_ns;
	enum verdict verdict;
	unsigned int window;  /* loans and batches under way: while any, signals are held back */
	unsigned int hosting; /* batches under way */
	char dispatch;	      /* the selector of syscall user dispatch */
	bool dispatch_enabled;
	bool sigsys_is_held;
	bool faulted;
	uint64_t held_signals;
	uint64_t were_blocked; /* for these two, see masks.c */
	const void *admitted_frames[ADMITTED_FRAMES];
	struct lt_word door; /* see delegate.c */
	siginfo_t held_sigsys;
	siginfo_t overtaken[NSIG - FIRST_QUEUED_SIGNAL]; /* see signals.c */
	struct meter meter;
	siginfo_t trap; /* a guest's, on its way home */
	struct thread *next;
};

extern HIDDEN __thread struct thread *own_record;

bool threads_init(void);
struct thread *thread_register(void);

/* The running task's record, if it has one. One inherited through fork() does not count. */
static inline struct thread *thread_if_known(void)
{
	struct thread *self = own_record;

	return self && self->tid == current_tid() ? self : NULL;
}

/* NULL if there is no memory for one. */
static inline struct thread *thread_current(void)
{
	return thread_if_known() ?: thread_register();
}

static inline struct thread *thread_of(struct lt_waiter *waiter)
{
	return (struct thread *)waiter;
}

static inline struct thread *thread_of_task(struct tclock_task *task)
{
	return (struct thread *)((char *)task - offsetof(struct thread, task));
}

/* The record sits on top of its ephemeral stack. */
static inline void *thread_ephemeral_stack(struct thread *thread)
{
	return thread;
}

static inline bool is_guest(struct thread *self)
{
	return self->task.loan;
}

static inline bool signals_are_held(struct thread *thread)
{
	return load(thread->held_signals) || load(thread->sigsys_is_held);
}

/* Compiler barriers suffice: only this task's signal handlers read the flag. */
static inline void set_in_library(struct thread *self, bool value)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	store(self->in_library, value);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* The calling thread's record if its window is open, whichever TLS it has at the moment. */
struct thread *thread_in_window(void);

/* Fails while delegation is paused. */
bool thread_open_window(struct thread *thread);
void thread_close_window(struct thread *thread);
/* Whether it should not sleep in its window, because a signal or a pause is waiting. */
bool thread_must_hurry(struct thread *thread);

/* Returns once every task is home and every window closed. The caller must be home. */
void threads_pause_delegation(void);
void threads_resume_delegation(void);

#endif
