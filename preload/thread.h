/* SPDX-License-Identifier: MIT */
/*
 * What the library keeps for each thread that has met contention.
 *
 * A record describes both the thread's task, which may be running elsewhere, and the thread
 * itself, which may be carrying another task. Records are reused and never unmapped.
 */
#ifndef THREAD_H
#define THREAD_H

#include <pthread.h>
#include <signal.h>

#include "glibc.h"
#include "pace.h"
#include "stacks.h"
#include "tclock.h"

#define EPHEMERAL_STACK_BYTES (64 * 1024) /* signal frames land here, 12 KiB each with AMX */
#define UNMASKED_FRAMES 7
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

/* What scheduling.c last learnt of a thread. */
struct known_policy {
	unsigned long asked_ns;
	unsigned int changes;
	bool is_real_time;
};

/* The signals that signals.c has put by for a thread. They lie on top of its ephemeral stack. */
struct saved_signals {
	siginfo_t held_sigsys;
	bool sigsys_was_blocked;
	siginfo_t overtaken[NSIG - FIRST_QUEUED_SIGNAL];
	siginfo_t trap; /* a guest's, on its way home */
};

struct thread {
	/* The thread's. Its waiter serves every policy. */
	struct tclock_delegation delegation;

	/* The task's: whoever runs it writes these. */
	struct tclock_task task;
	struct thread *carrier; /* the thread running it */
	int tid;
	bool in_library;	 /* so a signal handler's locks must be glibc's business */
	unsigned char unlocks;	 /* of watched locks; wraps */
	unsigned char brief_waits; /* wraps */
	struct pace pace;
	struct stack_range stack;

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
	bool is_winding_up; /* its window has closed, but it has system calls left to make for that */
	uint64_t held_signals;
	uint64_t admitted, programs_mask; /* for these three, see masks.c */
	const void *unmasked_frames[UNMASKED_FRAMES];
	struct lt_word door; /* see delegate.c */
	struct saved_signals *saved; /* NULL until the thread first lends or hosts */
	struct known_policy known_policy;
	struct meter meter;
	pthread_mutex_t life; /* robust, and held by the thread, so the kernel marks it at its death */
};

extern HIDDEN __thread struct thread *own_record;
extern HIDDEN bool locks_are_left_to_glibc;

bool threads_init(void);
struct thread *thread_register(void);
/* Whether any thread of this process has had to wait for a lock. */
bool has_met_contention(void);
/* Maps what the thread needs to lend or host, unless it has that. */
bool thread_prepare_to_delegate(struct thread *thread);

/* The running task's record, if it has one. One inherited through fork() does not count. */
static inline struct thread *thread_if_known(void)
{
	struct thread *self = own_record;

	return self && self->tid == current_tid() ? self : NULL;
}

/* NULL if the thread's locks must be left to glibc. */
static inline struct thread *thread_current(void)
{
	if (unlikely(load(locks_are_left_to_glibc)))
		return NULL;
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

static inline void *thread_ephemeral_stack(struct thread *thread)
{
	return thread->saved;
}

static inline bool is_guest(struct thread *self)
{
	return self->task.delegation;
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

/* Returns once every task is home and no thread has calls left to make. The caller must be home. */
void threads_pause_delegation(void);
void threads_resume_delegation(void);

#endif
