/* SPDX-License-Identifier: MIT */
/*
 * The library keeps a record for each thread that has met contention.
 *
 * A task is a stack, its registers and its TLS, and under delegation one thread can run
 * another's. A record describes both the thread's task, which may be running elsewhere, and the
 * thread itself, which may be running another task. Records are reused and never unmapped.
 *
 * A thread's window is the time during which it delegates or combines, and so may have the
 * wrong stack or TLS for the program's code.
 */
#ifndef THREAD_H
#define THREAD_H

#include <pthread.h>
#include <signal.h>

#include "glibc.h"
#include "pace.h"
#include "stacks.h"

/* A waiter's stack is deeper here than in the kernel. */
#define TCLOCK_STACK_LINES 16
/* A section also uses its task's part of the record, which follows the delegation. */
#define tclock_prefetch_around(batch, delegation) \
	(lt_prefetch_write((delegation) + 1), lt_prefetch_write((char *)((delegation) + 1) + 64))

#include "tclock.h"

/* Signal frames land here, and take 12 KiB each with AMX. */
#define EPHEMERAL_STACK_BYTES (64 * 1024)
#define UNMASKED_FRAMES 7
#define CENSUSES_KEPT 16
#define FIRST_QUEUED_SIGNAL 34 /* This is SIGRTMIN, which glibc makes a function call. */

/* The state that measure.c keeps for a thread. */
struct meter {
	uint64_t usual_gap_ns; /* This is a running mean of the thread's gaps. */
	/* This counts timed holds, up to the number after which they are sampled. */
	unsigned int timed;
	unsigned int stride; /* This is the number of holds from the last sample to the next. */
	unsigned int passed;
	unsigned int left_weight;
	/* The class that was last unlocked, or NULL unless a gap is being timed. */
	struct lock_class *left;
	uint64_t left_ns;
};

/* The waits for one lock that a thread has yet to tell adaptation.c of. */
struct unreported_waits {
	struct adaptation *lock;
	unsigned long ns, spun_ns;
	unsigned int glances; /* These waits were too brief to be timed. */
};

/* The time for which a thread may keep a lock while the others stand back. See spinning.h. */
struct spell {
	const void *lock;
	unsigned long end_ns;
};

/* What scheduling.c last learnt of a thread. */
struct known_policy {
	unsigned long asked_ns;
	unsigned int changes;
	bool is_real_time;
};

/* The signals that signals.c has saved for a thread. They lie on top of its ephemeral stack. */
struct saved_signals {
	siginfo_t held_sigsys;
	bool sigsys_was_blocked;
	siginfo_t overtaken[NSIG - FIRST_QUEUED_SIGNAL];
	siginfo_t trap; /* A delegated section raised this SIGTRAP, and is being sent home. */
};

struct thread {
	/* This field belongs to the thread. Every policy uses the waiter in it. */
	struct tclock_delegation delegation;

	/* These fields belong to the task, and whichever thread runs it writes them. */
	struct tclock_task task;
	struct thread *carrier; /* This is the thread that is running the task. */
	int tid;
	bool in_library; /* While it is set, a signal handler's locks are left to glibc. */
	unsigned char unlocks; /* Counts unlocks of watched locks, and wraps round. */
	unsigned char brief_waits; /* Counts brief waits, and wraps round. */
	unsigned long asked_for_timing_ns; /* This is when it last asked handover.c for a sample. */
	struct pace pace;
	struct stack_range stack;
	struct unreported_waits unreported;
	struct spell spell;
	unsigned int censuses[CENSUSES_KEPT]; /* adaptation.c has counted the thread in these. */

	/* The rest belong to the thread. */
	const struct lock_type *awaited LT_OWN_LINE;
	struct tclock *awaited_queue;
	/* A combiner that is overdue, and its CPU time when that was first noticed. */
	struct thread *overdue_combiner;
	long overdue_combiner_ns;
	enum verdict verdict;
	/*
	 * This counts the delegations and batches under way. Signals are held back while there
	 * is any.
	 */
	unsigned int window;
	unsigned int combining; /* The number of batches under way. */
	char dispatch; /* This is the selector of syscall user dispatch. */
	bool dispatch_enabled;
	bool sigsys_is_held;
	bool faulted;
	/* Its window has closed, but it still has system calls to make for that. */
	bool is_winding_up;
	uint64_t held_signals;
	uint64_t unblocked, programs_mask; /* masks.c explains these two and the next. */
	const void *unmasked_frames[UNMASKED_FRAMES];
	struct lt_word recall; /* It holds the RECALL_* bits of delegate.c. */
	struct saved_signals *saved; /* It is NULL until the thread first delegates or combines. */
	struct known_policy known_policy;
	struct meter meter;
	/* decoy.h explains these two. */
	pthread_mutex_t decoy LT_OWN_LINE;
	const pthread_cond_t *awaited_condition;
	/* The thread holds this robust mutex, so the kernel marks it when the thread dies. */
	pthread_mutex_t alive;
};

extern HIDDEN __thread struct thread *own_record;
extern HIDDEN bool locks_are_left_to_glibc;

bool threads_init(void);
struct thread *thread_register(void);
/* Returns whether any thread of this process has had to wait for a lock. */
bool has_met_contention(void);
/* Maps the memory that the thread needs to delegate or combine, unless it has that. */
bool thread_prepare_to_delegate(struct thread *thread);

/* Returns the running task's record, or NULL. One inherited through fork() does not count. */
static inline struct thread *thread_if_known(void)
{
	struct thread *self = own_record;

	return self && self->tid == current_tid() ? self : NULL;
}

/* Returns the running task's record, made if need be, or NULL if its locks are left to glibc. */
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

static inline bool is_delegated(struct thread *self)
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

/* Returns the calling thread's record if its window is open, whichever TLS it has just now. */
struct thread *thread_in_window(void);

/* Fails while delegation is paused. */
bool thread_open_window(struct thread *thread);
void thread_close_window(struct thread *thread);
/* Returns whether a signal or a pause is waiting for the thread's window to close. */
bool thread_must_not_sleep(struct thread *thread);

/*
 * Returns once every task is on its own thread, and no thread has system calls left to make for
 * delegation. The caller must not be delegated.
 */
void threads_pause_delegation(void);
void threads_resume_delegation(void);

#endif
