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
 * guarantees that someone will wake those who sleep. A waiter's park_ns and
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
#include "wait_set.h"

/* These bound how long an unlock can take, and how long readers are kept out. */
#ifndef TCLOCK_BATCH
#define TCLOCK_BATCH LT_MAX_BATCH
#endif
#define TCLOCK_BATCH_NS 100000L
/* Hosting is a chore and a privilege, so it moves on after so many sections. */
#define TCLOCK_COMBINER_LIMIT 256
/* How long a waiter first gives the host to come back. */
#define TCLOCK_BACKOFF_NS 1000UL
#define TCLOCK_STACK_LINES 5

/* All-zero is unlocked. */
struct tclock {
	struct lt_word head;
	struct lt_word combiner; /* a task, or 0 */
	struct lt_word combined LT_OWN_LINE; /* guarded by the lock */
	struct wait_set wait_set;
	struct readers readers;
};

struct tclock_task {
	struct lt_context context;
	struct tclock_delegation *delegation; /* the innermost */
};

/* A thread lends one task at a time, so it needs only one of these. */
struct tclock_delegation {
	struct lt_waiter waiter;
	struct tclock_task *task;
	char *stack; /* roughly where the task's stack ends, for prefetching */
	void *lock; /* as in the waiter, whose line the lender is spinning on */
	struct tclock_batch *batch;
	struct tclock_delegation *outer;
};

/* Lives on the host's stack. The host sets the first seven. */
struct tclock_batch {
	struct tclock *queue;
	void *lock;
	struct tclock_task *combiner;
	unsigned int size;
	unsigned int slot;
	struct lt_parameters parameters;
	bool keep_combiner; /* the data is so costly to move that the host should keep it */
	unsigned int served;
	unsigned long started_ns;
	struct tclock_delegation *finished; /* to be told, once its stack has been left */
	bool lock_given_away;
};

/* Whoever includes this may have reasons of its own to end a batch before @loan. */
#ifndef tclock_may_run
#define tclock_may_run(batch, delegation) ((void)(batch), (void)(delegation), true)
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
	unsigned long combiner = lt_read(&queue->combiner);

	return tclock_has_head(queue) || (combiner && combiner != (unsigned long)task);
}

/* Returns a verdict, or VERDICT_NONE with *@expired telling why there is none. */
static inline enum verdict tclock_await_combiner(struct tclock *queue, struct lt_waiter *self,
					     bool *expired)
{
	unsigned long backoff_ns = TCLOCK_BACKOFF_NS;
	enum verdict verdict;

	/* Naps double, so that many waiters do not wear out the lock's cache line. */
	for (; backoff_ns < self->spin_ns; backoff_ns *= 2) {
		verdict = waiter_spin(self, backoff_ns);
		if (verdict || (!tclock_has_head(queue) && lt_lock_is_free(self)))
			return verdict;
	}
	/* Pairs with tclock_step_down(), as in wait_set_wait(). */
	if (!tclock_has_head(queue))
		return VERDICT_NONE;

	*expired = true;
	/* A head that leaves the lock free for this long is not running. */
	if (!self->park_ns || lt_lock_is_free(self))
		return VERDICT_NONE;
	return waiter_park(self, self->park_ns);
}

/* The lender's side. It must not use the task's stack. VERDICT_HEAD needs a tclock_step_down(). */
static inline enum verdict tclock_wait(struct tclock *queue, unsigned int size,
				       struct lt_waiter *self)
{
	do {
		enum verdict verdict;
		bool expired = false;

		if (!wait_set_join(&queue->wait_set, size, self))
			return VERDICT_FALL_BACK;
		verdict = wait_set_leave(&queue->wait_set, self, tclock_await_combiner(queue, self, &expired));
		if (verdict != VERDICT_RETRY && (verdict || expired))
			return verdict ?: VERDICT_FALL_BACK;
	} while (!try_become_head(&queue->head));

	/* The host did not come, so nobody should wait for it. */
	if (lt_read(&queue->combiner))
		lt_write(&queue->combiner, 0);
	return VERDICT_HEAD;
}

static inline void tclock_step_down(struct tclock *queue, unsigned int size, unsigned int slot)
{
	lt_xchg(&queue->head, 0);
	wait_set_notify(&queue->wait_set, size, slot, VERDICT_RETRY);
}

static inline void tclock_prefetch(const struct tclock_batch *batch, struct tclock_delegation *delegation)
{
	int line, lines = batch->parameters.prefetch_lines ?: TCLOCK_STACK_LINES;

	lt_prefetch_write(&delegation->task);
	lt_prefetch_write(delegation->task);
	for (line = -1; line < lines; line++)
		lt_prefetch_write(delegation->stack + 64 * line);
}

/* Claims the next waiter round the ring, or returns NULL to end the batch. */
static inline struct tclock_delegation *tclock_next(struct tclock_batch *batch)
{
	struct wait_set *set = &batch->queue->wait_set;
	struct tclock_delegation *delegation;

	if (batch->lock_given_away || batch->served == (batch->parameters.batch ?: TCLOCK_BATCH))
		return NULL;
	delegation = (struct tclock_delegation *)wait_set_claim(set, batch->size, &batch->slot);
	if (!delegation)
		return NULL;

	tclock_prefetch(batch, delegation);
	if (!batch->served)
		batch->started_ns = lt_now_ns();
	/* A queue can be given to another lock while its last waiters are still here. */
	if (delegation->lock != batch->lock || !tclock_may_run(batch, delegation) ||
	    (batch->served && (long)(lt_now_ns() - batch->started_ns) > TCLOCK_BATCH_NS)) {
		waiter_tell(&delegation->waiter, VERDICT_RETRY);
		return NULL;
	}
	batch->served++;
	delegation->batch = batch;
	return delegation;
}

/* Whoever runs after a guest calls this. */
static inline void tclock_release_waiter(struct tclock_batch *batch)
{
	struct tclock_delegation *delegation = batch->finished;

	batch->finished = NULL;
	if (delegation)
		waiter_tell(&delegation->waiter, batch->lock_given_away ? VERDICT_HOLDER : VERDICT_SERVED);
}

/*
 * Lends the running task. @wait must call tclock_wait() for @loan, and runs on
 * the ephemeral stack. Returns true on the host, holding the lock; or false on
 * the same thread, if the verdict was VERDICT_HEAD or VERDICT_FALL_BACK.
 */
static inline bool tclock_delegate(struct tclock_task *task, struct tclock_delegation *delegation, void *stack_top,
			       void (*wait)(void *))
{
	struct lt_waiter *following;
	struct tclock_batch *batch;

	delegation->task = task;
	delegation->stack = (char *)&following;
	delegation->lock = delegation->waiter.lock;
	delegation->batch = NULL;
	delegation->outer = task->delegation;
	lt_suspend(&task->context, stack_top, wait, delegation);

	batch = delegation->batch;
	if (!batch)
		return false;
	task->delegation = delegation;
	tclock_release_waiter(batch);
	following = wait_set_peek(&batch->queue->wait_set, batch->size, batch->slot);
	if (following)
		tclock_prefetch(batch, (struct tclock_delegation *)following);
	return true;
}

/* The loan that @task made for @lock, or NULL. */
static inline struct tclock_delegation *tclock_delegation_for(const struct tclock_task *task, const void *lock)
{
	struct tclock_delegation *delegation = task->delegation;

	while (delegation && delegation->lock != lock)
		delegation = delegation->outer;
	return delegation;
}

/* Ends the innermost loan, and returns on the thread that made it, with the lock if @keep. */
static inline void tclock_return(struct tclock_task *task, bool keep)
{
	struct tclock_batch *batch = task->delegation->batch;
	struct tclock_delegation *next;

	batch->finished = task->delegation;
	batch->lock_given_away = keep;
	task->delegation = task->delegation->outer;
	next = tclock_next(batch);
	lt_switch(&task->context, next ? &next->task->context : &batch->combiner->context);
}

/*
 * Runs a batch from @first, which tclock_next() gave. The caller then unlocks,
 * unless lock_given_away, and only after that calls tclock_release_waiter():
 * the last guest may free the lock as soon as its own unlock returns.
 */
static inline void tclock_combine(struct tclock_batch *batch, struct tclock_delegation *first)
{
	struct tclock *queue = batch->queue;
	struct tclock_task *combiner = batch->combiner;
	unsigned long combined;

	lt_switch(&combiner->context, &first->task->context);

	combined = lt_read(&queue->combined) + batch->served;
	if (combined >= TCLOCK_COMBINER_LIMIT) {
		combiner = batch->finished->task;
		combined = 0;
	}
	lt_write(&queue->combined, combined);
	if (!batch->keep_combiner)
		combiner = NULL;
	if (lt_read(&queue->combiner) != (unsigned long)combiner)
		lt_write(&queue->combiner, (unsigned long)combiner);
}

#endif /* LT_TCLOCK_H */
