/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * TCLocks: a thread about to unlock first runs the waiters' critical sections,
 * on their own stacks, so the data that the lock guards stays in its cache.
 * (Gupta et al., "Ship your Critical Section, Not Your Data", OSDI 2023)
 *
 * A task is a stack and its registers; a thread is what runs one. A waiter
 * lends its task and waits on an ephemeral stack. The host runs the task from
 * the lock call to the unlock call, and jumps straight to the next one.
 *
 *   lent -- claimed --> running on the host -- unlock ------> SERVED
 *    |                          `-- cannot go on there -----> HOLDER
 *    |-- no head, and the lock is free or the spin is over -> HEAD
 *    `-- time is up ----------------------------------------> BYPASS
 *
 * The head is not served. It waits on the stock lock, as the next host, and so
 * guarantees that someone will wake those who sleep. A waiter's rest_ns and
 * may_sleep make this the spinning or the blocking form; with readers.h beside
 * it, a batch is the write phase of the readers-writer form.
 *
 * Loans nest: a running guest can be a host, or be lent on by its host's
 * thread. A task that unlocks out of order returns its inner loans as HOLDER.
 * The paper delays such an unlock instead, which can deadlock.
 *
 * The paper combines only once three threads queue, and the combiner changes
 * with every batch. Here one waiter is enough, and the host can stay for a
 * tenure, during which the others do not take the lock even when it is free.
 */
#ifndef LT_TCLOCK_H
#define LT_TCLOCK_H

#include "parameters.h"
#include "readers.h"
#include "room.h"

/* These bound how long an unlock can take, and how long readers are kept out. */
#ifndef TCLOCK_BATCH
#define TCLOCK_BATCH LT_MAX_BATCH
#endif
#define TCLOCK_BATCH_NS 100000L
/* Hosting is a chore and a privilege, so it moves on after so many sections. */
#define TCLOCK_TENURE 256
/* How long a waiter first gives the host to come back. */
#define TCLOCK_NAP_NS 1000UL
#define TCLOCK_STACK_LINES 5

/* All-zero is unlocked. */
struct tclock {
	struct lt_word head;
	struct lt_word host; /* a task, or 0 */
	struct lt_word tenure LT_OWN_LINE; /* guarded by the lock */
	struct room room;
	struct readers readers;
};

struct tclock_task {
	struct lt_context context;
	struct tclock_loan *loan; /* the innermost */
};

/* A thread lends one task at a time, so it needs only one of these. */
struct tclock_loan {
	struct lt_waiter waiter;
	struct tclock_task *task;
	char *stack; /* roughly where the task's stack ends, for prefetching */
	void *lock; /* as in the waiter, whose line the lender is spinning on */
	struct tclock_batch *batch;
	struct tclock_loan *outer;
};

/* Lives on the host's stack. The host sets the first seven. */
struct tclock_batch {
	struct tclock *queue;
	void *lock;
	struct tclock_task *host;
	unsigned int size;
	unsigned int seat;
	struct lt_parameters parameters;
	bool stay; /* the data is so costly to move that the host should keep it */
	unsigned int served;
	unsigned long started_ns;
	struct tclock_loan *finished; /* to be told, once its stack has been left */
	bool lock_given_away;
};

/* Whoever includes this may have reasons of its own to end a batch before @loan. */
#ifndef tclock_may_run
#define tclock_may_run(batch, loan) ((void)(batch), (void)(loan), true)
#endif

/* Saves the running task in @from, and resumes @to. */
void lt_switch(struct lt_context *from, struct lt_context *to);
/* Saves the running task and calls @wait on another stack, then resumes what @context holds. */
void lt_suspend(struct lt_context *context, void *stack_top, void (*wait)(void *), void *argument);

static inline bool tclock_has_head(struct tclock *queue)
{
	return lt_read(&queue->head);
}

/* Whether @task should lend itself without first trying the lock. */
static inline bool tclock_is_busy(struct tclock *queue, struct tclock_task *task)
{
	unsigned long host = lt_read(&queue->host);

	return tclock_has_head(queue) || (host && host != (unsigned long)task);
}

/* Returns a verdict, or VERDICT_NONE with *@expired telling why there is none. */
static inline enum verdict tclock_await_host(struct tclock *queue, struct lt_waiter *self,
					     bool *expired)
{
	unsigned long nap = TCLOCK_NAP_NS;
	enum verdict verdict;

	/* Naps double, so that many waiters do not wear out the lock's cache line. */
	for (; nap < self->spin_ns; nap *= 2) {
		verdict = waiter_spin(self, nap);
		if (verdict || (!tclock_has_head(queue) && lt_lock_is_free(self)))
			return verdict;
	}
	/* Pairs with tclock_step_down(), as in room_wait(). */
	if (!tclock_has_head(queue))
		return VERDICT_NONE;

	*expired = true;
	/* A head that leaves the lock free for this long is not running. */
	if (!self->rest_ns || lt_lock_is_free(self))
		return VERDICT_NONE;
	return waiter_rest(self, self->rest_ns);
}

/* The lender's side. It must not use the task's stack. VERDICT_HEAD needs a tclock_step_down(). */
static inline enum verdict tclock_wait(struct tclock *queue, unsigned int size,
				       struct lt_waiter *self)
{
	do {
		enum verdict verdict;
		bool expired = false;

		if (!room_join(&queue->room, size, self))
			return VERDICT_BYPASS;
		verdict = room_leave(&queue->room, self, tclock_await_host(queue, self, &expired));
		if (verdict != VERDICT_RETRY && (verdict || expired))
			return verdict ?: VERDICT_BYPASS;
	} while (!try_become_head(&queue->head));

	/* The host did not come, so nobody should wait for it. */
	if (lt_read(&queue->host))
		lt_write(&queue->host, 0);
	return VERDICT_HEAD;
}

static inline void tclock_step_down(struct tclock *queue, unsigned int size, unsigned int seat)
{
	lt_xchg(&queue->head, 0);
	room_call(&queue->room, size, seat, VERDICT_RETRY);
}

static inline void tclock_prefetch(const struct tclock_batch *batch, struct tclock_loan *loan)
{
	int line, lines = batch->parameters.prefetch_lines ?: TCLOCK_STACK_LINES;

	lt_prefetch_write(&loan->task);
	lt_prefetch_write(loan->task);
	for (line = -1; line < lines; line++)
		lt_prefetch_write(loan->stack + 64 * line);
}

/* Claims the next waiter round the ring, or returns NULL to end the batch. */
static inline struct tclock_loan *tclock_next(struct tclock_batch *batch)
{
	struct room *room = &batch->queue->room;
	struct tclock_loan *loan;

	if (batch->lock_given_away || batch->served == (batch->parameters.batch ?: TCLOCK_BATCH))
		return NULL;
	loan = (struct tclock_loan *)room_claim(room, batch->size, &batch->seat);
	if (!loan)
		return NULL;

	tclock_prefetch(batch, loan);
	if (!batch->served)
		batch->started_ns = lt_now_ns();
	/* A queue can be given to another lock while its last waiters are still here. */
	if (loan->lock != batch->lock || !tclock_may_run(batch, loan) ||
	    (batch->served && (long)(lt_now_ns() - batch->started_ns) > TCLOCK_BATCH_NS)) {
		waiter_tell(&loan->waiter, VERDICT_RETRY);
		return NULL;
	}
	batch->served++;
	loan->batch = batch;
	return loan;
}

/* Whoever runs after a guest calls this. */
static inline void tclock_release_lender(struct tclock_batch *batch)
{
	struct tclock_loan *loan = batch->finished;

	batch->finished = NULL;
	if (loan)
		waiter_tell(&loan->waiter, batch->lock_given_away ? VERDICT_HOLDER : VERDICT_SERVED);
}

/*
 * Lends the running task. @wait must call tclock_wait() for @loan, and runs on
 * the ephemeral stack. Returns true on the host, holding the lock; or false on
 * the same thread, if the verdict was VERDICT_HEAD or VERDICT_BYPASS.
 */
static inline bool tclock_lend(struct tclock_task *task, struct tclock_loan *loan, void *stack_top,
			       void (*wait)(void *))
{
	struct lt_waiter *following;
	struct tclock_batch *batch;

	loan->task = task;
	loan->stack = (char *)&following;
	loan->lock = loan->waiter.lock;
	loan->batch = NULL;
	loan->outer = task->loan;
	lt_suspend(&task->context, stack_top, wait, loan);

	batch = loan->batch;
	if (!batch)
		return false;
	task->loan = loan;
	tclock_release_lender(batch);
	following = room_peek(&batch->queue->room, batch->size, batch->seat);
	if (following)
		tclock_prefetch(batch, (struct tclock_loan *)following);
	return true;
}

/* The loan that @task made for @lock, or NULL. */
static inline struct tclock_loan *tclock_loan_for(const struct tclock_task *task, const void *lock)
{
	struct tclock_loan *loan = task->loan;

	while (loan && loan->lock != lock)
		loan = loan->outer;
	return loan;
}

/* Ends the innermost loan, and returns on the thread that made it, with the lock if @keep. */
static inline void tclock_return(struct tclock_task *task, bool keep)
{
	struct tclock_batch *batch = task->loan->batch;
	struct tclock_loan *next;

	batch->finished = task->loan;
	batch->lock_given_away = keep;
	task->loan = task->loan->outer;
	next = tclock_next(batch);
	lt_switch(&task->context, next ? &next->task->context : &batch->host->context);
}

/*
 * Runs a batch from @first, which tclock_next() gave. The caller then unlocks,
 * unless lock_given_away, and only after that calls tclock_release_lender():
 * the last guest may free the lock as soon as its own unlock returns.
 */
static inline void tclock_combine(struct tclock_batch *batch, struct tclock_loan *first)
{
	struct tclock *queue = batch->queue;
	struct tclock_task *host = batch->host;
	unsigned long tenure;

	lt_switch(&host->context, &first->task->context);

	tenure = lt_read(&queue->tenure) + batch->served;
	if (tenure >= TCLOCK_TENURE) {
		host = batch->finished->task;
		tenure = 0;
	}
	lt_write(&queue->tenure, tenure);
	if (!batch->stay)
		host = NULL;
	if (lt_read(&queue->host) != (unsigned long)host)
		lt_write(&queue->host, (unsigned long)host);
}

#endif /* LT_TCLOCK_H */
