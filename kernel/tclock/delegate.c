// SPDX-License-Identifier: GPL-2.0-only
/*
 * TCLocks in front of the slow paths of spinlocks, mutexes and rwsem writers.
 *
 *   head:    slow path -> stock slow path -> run a batch -> its own section
 *   others:  slow path -> delegate the task ... section runs on the head ...
 *            unlock -> the task returns to its waiter
 *
 * The head of a queue is the combiner, and it combines *before* its own section.
 * At that point it is where its waiters are, at the start of a listed section. So
 * it holds nothing that their sections could need, and its own unlock is an
 * ordinary one. And since it has yet to use the lock, a task that has returned to
 * its waiter cannot free the lock.
 *
 * A queue serves one lock and one identity. Heads of several queues meet at the
 * stock lock, as do readers, for whom a batch is one write phase.
 */
#include <linux/hash.h>
#include <linux/jhash.h>

#include "core/aside.h"
#include "core/handover.h"
#include "internal.h"

/* Functions here span a change of thread, across which the compiler would cache `current`. */
#undef current

/* Waiters at a sleeping lock park unless they hear this often that the queue moves. */
#define PROGRESS_PERIOD_NS (8 * NSEC_PER_USEC)

enum outcome {
	STILL_TO_WAIT,	/* the task must still wait in the stock way */
	DELEGATED,	/* it holds the lock, on another thread */
	FINISHED,	/* it holds the lock, or got a signal */
};

static u32 hash_of(const struct identity *identity, size_t bytes, const void *lock)
{
	return jhash2((u32 *)identity, bytes / sizeof(u32), hash32_ptr(lock));
}

/* All of a lock's queues share this, so waiters spin through other identities' batches too. */
static struct lt_progress *progress_of(const struct lt_request *request)
{
	struct tclock_queues *queues = request->named->config->queues[LT_TCLOCK];

	return &queues->progress[hash_ptr(request->lock, LT_QUEUE_BITS)];
}

static void note_progress(struct batch *batch)
{
	u64 now = lt_now_ns();

	if (now - batch->noted_ns < PROGRESS_PERIOD_NS)
		return;
	batch->noted_ns = now;
	lt_note_progress(progress_of(batch->request), now);
}

static void run_batch(struct batch *batch)
{
	struct tclock_delegation *first = tclock_next(&batch->core);
	struct lt_counters __percpu *counters = batch->named->counters;

	if (!first)
		return;
	note_progress(batch);
	batch->switched_ns = lt_sample_clock();
	tclock_combine(&batch->core, first);
	tclock_release_waiter(&batch->core);
	this_cpu_inc(counters->batches[order_base_2(batch->core.served)]);
	this_cpu_add(counters->handovers, batch->core.served);
	this_cpu_add(counters->ordered, batch->core.served);
	this_cpu_add(counters->combined, batch->core.served);
}

static_assert(LT_MAX_BATCH == 1 << (LT_BATCH_BUCKETS - 1));

/* This is not inlined, so that a delegated task has a small stack for the combiner to fetch. */
static noinline enum outcome take_as_head(struct queue *queue, const struct lt_request *request,
					  int *err)
{
	struct task own = {}, *delegated = tclock_running_task();
	struct batch batch = {
		.core.queue = &queue->core,
		.core.lock = request->lock,
		.core.combiner = delegated ? &delegated->core : &own.core,
		.core.parameters = request->named->parameters,
		.core.is_head = true,
		.core.ahead.size = LT_SLOTS,
		.core.ahead.slot = lt_own_slot(request->named->config),
		.core.ahead.claims_early = request->kind == LT_SPINLOCK,
		.request = request,
		.kind = request->kind,
		.named = request->named,
	};
	bool registered = false;
	u32 hash;

	if (lt_is_aside(request->named, request->lock)) {
		tclock_pass_head(&batch.core);
		return STILL_TO_WAIT;
	}

	batch.identity_bytes = tclock_identify(&batch.identity, request->named);
	hash = hash_of(&batch.identity, batch.identity_bytes, request->lock);
	if (READ_ONCE(queue->identity_hash) != hash)
		WRITE_ONCE(queue->identity_hash, hash);
	/*
	 * Whatever can be is done while the lock is still someone else's. A sleeping lock may
	 * be a long time coming, and its head would keep others from combining meanwhile.
	 */
	if (request->kind == LT_SPINLOCK) {
		tclock_prefetch(&batch.core);
		registered = !delegated && tclock_begin_combining();
	}

	lt_watch_begin(&queue->head_watch, request->named, request->deadline);
	*err = lt_stock_take(request);
	lt_watch_end(&queue->head_watch);
	if (!*err) {
		this_cpu_inc(request->named->counters->handovers);
		registered = registered || (!delegated && tclock_begin_combining());
		if (delegated || registered)
			run_batch(&batch);
	}
	if (registered)
		tclock_end_combining();
	tclock_pass_head(&batch.core);
	/* The head does not combine twice, or sections that are sent home could starve it. */
	return batch.core.lock_given_away ? STILL_TO_WAIT : FINISHED;
}

/* Runs on the waiter's spare stack. */
static void wait_on_spare_stack(void *delegation)
{
	struct tclock_waiter *waiter = waiter_of(delegation);

	waiter->verdict = tclock_wait_behind_head(&waiter->queue->core, LT_SLOTS,
						  &waiter->delegation.waiter);
}

static bool serves(struct queue *queue, const void *lock, u32 hash)
{
	return !serves_other_lock(&queue->core.head, lock) && READ_ONCE(queue->identity_hash) == hash;
}

/* Each lock and identity has two queues to choose from, so that two busy ones seldom collide. */
static struct queue *queue_for(const struct lt_request *request, u32 hash)
{
	struct tclock_queues *queues = request->named->config->queues[LT_TCLOCK];
	/* A spinlock's batch wakes nobody, so it must never meet another lock's sleeper. */
	struct queue *half = queues->table + (request->kind == LT_SPINLOCK);
	struct queue *first = half + 2 * hash_32(hash, LT_QUEUE_BITS - 1);

	if (serves(first, request->lock, hash) || !tclock_has_head(&first->core))
		return first;
	return half + 2 * (hash % BIT(LT_QUEUE_BITS - 1));
}

/*
 * Finds the queue for the lock and the running thread's identity. Returns a waiter that is ready
 * to delegate there. Otherwise it returns NULL, and sets *@head_of if the caller is now a head.
 */
static noinline struct tclock_waiter *prepare_waiter(const struct lt_request *request,
						     const struct lt_range *section,
						     struct queue **head_of)
{
	struct tclock_queues *queues = request->named->config->queues[LT_TCLOCK];
	struct tclock_waiter *waiter;
	struct identity identity;
	struct lt_wait *wait;
	struct queue *queue;
	u32 hash;

	hash = hash_of(&identity, tclock_identify(&identity, request->named), request->lock);
	queue = queue_for(request, hash);
	if (try_become_head(&queue->core.head, request->lock)) {
		*head_of = queue;
		return NULL;
	}
	if (serves_other_lock(&queue->core.head, request->lock)) {
		this_cpu_inc(request->named->counters->collisions);
		return NULL;
	}
	/* Mixed identities would cut every batch short, and the queue would starve. */
	if (READ_ONCE(queue->identity_hash) != hash) {
		lt_count_fallback(request->named, LT_FALLBACK_IDENTITY);
		return NULL;
	}

	wait = lt_wait_begin(&queues->pool, request, progress_of(request));
	if (!wait)
		return NULL;
	waiter = container_of(wait, struct tclock_waiter, wait);
	waiter->task.stack = task_stack_page(wait->thread);
	waiter->section = section;
	waiter->identity = identity;
	waiter->queue = queue;
	return waiter;
}

/* Runs on the combiner, where every instruction delays all the other waiters. */
static void begin_delegated_section(struct tclock_waiter *waiter)
{
	struct batch *batch = batch_of(waiter->delegation.batch);

	if (IS_ENABLED(CONFIG_LOCKDEP) || batch->kind != LT_SPINLOCK) {
		tclock_begin_section(waiter, batch->request);
		note_progress(batch);
	}
	if (unlikely(batch->switched_ns))
		lt_record_cost(batch->named, batch->switched_ns);
}

static enum outcome take_through_queue(const struct lt_request *request,
				       const struct lt_range *section, int *err)
{
	struct queue *head_of = NULL;
	struct tclock_waiter *waiter = prepare_waiter(request, section, &head_of);
	struct task *task;

	if (waiter) {
		task = tclock_running_task() ?: &waiter->task;
		if (tclock_delegate(&task->core, &waiter->delegation, waiter->stack + THREAD_SIZE,
				    wait_on_spare_stack)) {
			begin_delegated_section(waiter);
			return DELEGATED;
		}
		if (waiter->verdict == VERDICT_HEAD)
			head_of = waiter->queue;
		else
			lt_count_wait_fallback(&waiter->wait, &waiter->queue->core.head);
		lt_wait_end(&waiter->wait);
	}
	return head_of ? take_as_head(head_of, request, err) : STILL_TO_WAIT;
}

/* Runs in place of any of the three stock slow paths. */
static long tclock_lock(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
			unsigned long fifth, const struct lt_range *section)
{
	struct lt_named_lock *named = section->named;
	enum lt_kind kind = __ffs(named->kinds);
	struct lt_request request = { lock, { second, third, fourth, fifth }, kind, named };
	enum outcome outcome = STILL_TO_WAIT;
	int err = 0;

	lt_request_begin(&request);
	if (!tclock_may_delegate(&request))
		lt_count_fallback(named, LT_FALLBACK_CONTEXT);
	else if (!lt_skips_queue(named, lock))
		outcome = take_through_queue(&request, section, &err);
	if (outcome == DELEGATED)
		return lt_request_result(kind, lock, 0);

	if (outcome == STILL_TO_WAIT)
		err = lt_stock_take(&request);
	lt_request_end(&request, err);
	return lt_request_result(kind, lock, err);
}

/**
 * tclock_divert() - Redirect a slow path's call into a TCLocks queue.
 * @named: The plan's entry for the lock.
 * @kind: The kind of lock.
 * @section: The section that the call begins, from which the other two can be found again.
 * @fregs: The registers of the hooked call.
 */
void tclock_divert(struct lt_named_lock *named, enum lt_kind kind, const struct lt_range *section,
		   struct ftrace_regs *fregs)
{
	lt_redirect(fregs, tclock_lock, section);
}

/* This is not inlined, so that the frames which the combiner writes stay small. */
static noinline void finish_on_waiter(struct tclock_waiter *waiter,
				      const struct carried_state *state, bool holding)
{
	/* The waiter must go back to its pool before the request lets go of the configuration. */
	struct lt_request request = waiter->wait.request;

	tclock_update_lockdep(&request, holding);
	if (state)
		tclock_attach_state(state);
	lt_wait_end(&waiter->wait);
	lt_request_end(&request, 0);
}

/*
 * Ends the task's innermost delegation. It is called on the combiner and returns on the
 * waiter, which then holds the lock if @keep.
 */
static void end_delegation(struct task *task, bool keep)
{
	struct tclock_waiter *waiter = waiter_of(task->core.delegation);
	struct batch *batch = batch_of(waiter->delegation.batch);
	/* The combiner's request is for the same lock, and is in its cache. */
	const struct lt_request *request = batch->request;
	bool holds_preemption = request->kind == LT_SPINLOCK;
	struct carried_state state;

	if (!holds_preemption)
		preempt_disable();
	if (!tclock_detach_state(&state, waiter, request->kind))
		lt_stop(request->named, LT_STOP_CONTEXT);
	if (keep) {
		tclock_hand_over(request, waiter->wait.thread);
		this_cpu_inc(request->named->counters->sent_home);
	} else if (request->kind == LT_MUTEX) {
		lt_stock_set_owner(request, tclock_thread());
	}
	batch->switched_ns = lt_sample_clock();

	tclock_return(&task->core, keep);

	finish_on_waiter(waiter, &state, keep);
	if (!holds_preemption || !keep)
		preempt_enable();
}

/* Ends the delegation for @lock. Any made inside it end first, and their locks stay held. */
static void end_delegations_down_to(struct task *task, const void *lock, bool keep)
{
	while (task->core.delegation->lock != lock)
		end_delegation(task, true);
	end_delegation(task, keep);
}

/**
 * tclock_end_section() - End a delegated section, whose lock the combiner keeps for the next.
 * @task: The running task.
 * @lock: The lock that it was delegated for.
 *
 * Context: Called on the combiner. It returns on the waiter.
 */
void tclock_end_section(struct task *task, void *lock)
{
	end_delegations_down_to(task, lock, false);
}

/**
 * tclock_end_plain_section() - Do what tclock_end_section() does, in the most common case.
 * @task: The running task. Its innermost delegation is for a spinlock, which is the lock
 *   that it releases, and its section has left no state to move.
 */
void tclock_end_plain_section(struct task *task)
{
	struct tclock_waiter *waiter = waiter_of(task->core.delegation);

	batch_of(waiter->delegation.batch)->switched_ns = lt_sample_clock();
	tclock_return(&task->core, false);
	finish_on_waiter(waiter, NULL, false);
	preempt_enable();
}

/**
 * tclock_go_home() - Send the running delegated section home.
 * @lock: The lock on which the task is about to do something that needs the waiter's
 *   thread. The delegation for that lock ends or, if there is none, the innermost one.
 *
 * Context: Called on the combiner. It returns on the waiter, with the locks still held.
 */
void tclock_go_home(void *lock)
{
	struct task *task = tclock_running_task();
	struct tclock_delegation *delegation = tclock_delegation_for(&task->core, lock);

	end_delegations_down_to(task, (delegation ?: task->core.delegation)->lock, true);
}
