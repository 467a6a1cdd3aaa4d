/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * In these files a *thread* is a task_struct, and a *task* is a stack with its
 * registers, as in locks/tclock.h. `current` is the thread.
 */
#ifndef LOCKTUNE_TCLOCK_INTERNAL_H
#define LOCKTUNE_TCLOCK_INTERNAL_H

#include <linux/lockdep.h>
#include <linux/uidgid.h>

#include "binding.h"
#include "delegate.h"
#include "queue/queue.h"

struct tclock_batch;
struct tclock_delegation;
bool tclock_may_run(struct tclock_batch *batch, struct tclock_delegation *loan);
#define tclock_may_run tclock_may_run

#include "tclock.h"

/* What a section can see of its thread. What it cannot see is zero. Compared as bytes. */
struct identity {
	kuid_t uid, euid, fsuid;
	unsigned int flags;
	long patch_state;
	const void *user_ns;
	const void *active_memcg;
	const void *shared[LT_SHARES];
};

struct task {
	struct tclock_task core;
	struct task_struct *home;	/* the thread whose stack it is */
};

struct queue {
	struct binding binding;
	struct lt_watch head_watch;	/* the head lends nothing, so it is in no pool */
	struct tclock core;
};

/* A thread that has lent the task it was running. */
struct lender {
	struct lt_wait wait;
	struct tclock_delegation loan;
	struct task task;	/* used if that task was the thread's own */
	struct identity identity;
	const struct lt_range *section;
	struct queue *queue;
	void *stack;		/* where the thread waits meanwhile */
	enum verdict verdict;
	int lockdep_depth;	/* the host's, when the section began */
};

static_assert(offsetof(struct lender, loan.waiter) == sizeof(struct lt_wait));

/* Inner locks that can outlive a section without upsetting lockdep. */
#define DEBT_LOCKS 4

/* What a section took on its host and had not given back when it left. */
struct debt {
	int preempt_count;
	int rcu_depth;
	bool irqs_off;
#ifdef CONFIG_LOCKDEP
	int nr_locks;
	struct held_lock locks[DEBT_LOCKS];
#endif
};

static inline struct lender *lender_of(struct tclock_delegation *loan)
{
	return container_of(loan, struct lender, loan);
}

/* admit.c */
bool tclock_may_travel(const struct lt_request *request);
bool tclock_may_host(enum lt_kind kind);
void tclock_identify(struct identity *identity, unsigned int shares);

/* debt.c */
void tclock_open_account(struct lender *lender);
bool tclock_shed_debt(struct debt *debt, const struct lender *lender);
void tclock_assume_debt(const struct debt *debt);
void tclock_hand_over(const struct lt_request *request, struct task_struct *thread);
void tclock_settle(const struct lt_request *request, bool holding);

/* delegate.c */
void tclock_unlock(void *lock);
void tclock_go_home(void *lock);

/* switch.S */
void tclock_switch_stacks(struct lt_context *from, struct lt_context *to);
void tclock_call_on_stack(struct lt_context *context, void *stack_top, void (*function)(void *),
			  void *argument);
void tclock_go_home_and_resume(void);

/* task.c */
struct task_struct *tclock_thread(void);
struct task *tclock_guest(unsigned long sp);
bool tclock_begin_hosting(void);
void tclock_end_hosting(void);

#endif /* LOCKTUNE_TCLOCK_INTERNAL_H */
