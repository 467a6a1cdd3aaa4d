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

#include "internal.h"

/* Functions here span a change of thread, across which the compiler would cache `current`. */
#undef current

struct batch {
	struct tclock_batch core;
	const struct lt_request *request;
	const struct identity *identity;
	u64 switched_ns;	/* when the last switch began, if it is timed */
};

enum outcome {
	STILL_TO_WAIT,	/* the task must still wait in the stock way */
	IS_HEAD,
	DELEGATED,	/* it holds the lock, on another thread */
	FINISHED,	/* it holds the lock, or got a signal */
};

static struct batch *batch_of(struct tclock_batch *core)
{
	return container_of(core, struct batch, core);
}

static struct task *running_delegated_task(void)
{
	return tclock_delegated_task(current_stack_pointer);
}

/**
 * tclock_may_run() - Decide whether the combiner may run one more section in its batch.
 * @core: The batch.
 * @delegation: The delegation that the combiner has just claimed.
 *
 * Return: False if the waiter's identity differs from the combiner's, the lock has been
 * stopped, a stock waiter is starving, or the combiner has a signal pending.
 */
bool tclock_may_run(struct tclock_batch *core, struct tclock_delegation *delegation)
{
	const struct tclock_waiter *waiter = waiter_of(delegation);
	const struct batch *batch = batch_of(core);
	const struct lt_request *request = batch->request;

	/* Another identity can hash to the same queue, so compare them in full. */
	if (waiter->wait.request.named != request->named ||
	    memcmp(&waiter->identity, batch->identity, sizeof(waiter->identity))) {
		lt_count_fallback(request->named, LT_FALLBACK_IDENTITY);
		return false;
	}
	return !READ_ONCE(request->named->stopped) && !lt_stock_wants_handoff(request) &&
	       tclock_may_combine(request->kind);
}

static void run_batch(struct batch *batch)
{
	struct tclock_delegation *first = tclock_next(&batch->core);
	struct lt_named_lock *named = batch->request->named;

	if (!first)
		return;
	batch->switched_ns = lt_sample_clock();
	tclock_combine(&batch->core, first);
	tclock_release_waiter(&batch->core);
	this_cpu_inc(named->counters->batches[order_base_2(batch->core.served)]);
}

static_assert(LT_MAX_BATCH == 1 << (LT_BATCH_BUCKETS - 1));

/* The caller holds the lock. Returns false if a section was sent home, and took the lock along. */
static bool combine_waiters(struct queue *queue, const struct lt_request *request,
			    const struct identity *identity)
{
	struct task own = {}, *delegated = running_delegated_task();
	struct batch batch = {
		.core.queue = &queue->core,
		.core.lock = request->lock,
		.core.combiner = delegated ? &delegated->core : &own.core,
		.core.size = LT_SLOTS,
		.core.slot = lt_own_slot(request->named->config),
		.core.parameters = request->named->parameters,
		.request = request,
		.identity = identity,
	};

	if (delegated) {
		run_batch(&batch);
	} else if (tclock_begin_combining()) {
		run_batch(&batch);
		tclock_end_combining();
	}
	return !batch.core.lock_given_away;
}

static enum outcome take_as_head(struct queue *queue, const struct lt_request *request,
				 const struct identity *identity, int *err)
{
	bool finished = true;

	lt_watch_begin(&queue->head_watch, request->named, request->deadline);
	*err = lt_stock_take(request);
	lt_watch_end(&queue->head_watch);
	if (!*err) {
		this_cpu_inc(request->named->counters->handovers);
		if (!wait_set_is_empty(&queue->core.wait_set, LT_SLOTS))
			finished = combine_waiters(queue, request, identity);
	}
	tclock_step_down(&queue->core, LT_SLOTS, lt_own_slot(request->named->config));
	/* The head does not combine twice, or sections that are sent home could starve it. */
	return finished ? FINISHED : STILL_TO_WAIT;
}

/* Runs on the waiter's spare stack. */
static void wait_on_spare_stack(void *delegation)
{
	struct tclock_waiter *waiter = waiter_of(delegation);

	waiter->verdict = tclock_wait(&waiter->queue->core, LT_SLOTS, &waiter->delegation.waiter);
}

static enum outcome delegate(struct queue *queue, const struct lt_request *request,
			     const struct identity *identity, const struct lt_range *section)
{
	struct lt_named_lock *named = request->named;
	struct tclock_queues *queues = named->config->queues[LT_TCLOCK];
	struct lt_wait *wait = lt_wait_begin(&queues->pool, request);
	struct task *task = running_delegated_task();
	struct tclock_waiter *waiter;
	enum verdict verdict;

	if (!wait)
		return STILL_TO_WAIT;

	waiter = container_of(wait, struct tclock_waiter, wait);
	waiter->identity = *identity;
	waiter->section = section;
	waiter->queue = queue;
	if (!task) {
		task = &waiter->task;
		task->home = wait->thread;
	}

	if (tclock_delegate(&task->core, &waiter->delegation, waiter->stack + THREAD_SIZE,
			    wait_on_spare_stack)) {
		tclock_begin_section(waiter);
		lt_record_cost(named, batch_of(waiter->delegation.batch)->switched_ns);
		this_cpu_inc(named->counters->handovers);
		this_cpu_inc(named->counters->ordered);
		this_cpu_inc(named->counters->combined);
		return DELEGATED;
	}

	verdict = waiter->verdict;
	if (verdict == VERDICT_FALL_BACK)
		lt_count_wait_fallback(wait);
	lt_wait_end(wait);
	return verdict == VERDICT_HEAD ? IS_HEAD : STILL_TO_WAIT;
}

static enum outcome take_through_queue(const struct lt_request *request,
				       const struct lt_range *section, int *err)
{
	struct lt_named_lock *named = request->named;
	struct tclock_queues *queues = named->config->queues[LT_TCLOCK];
	struct identity identity;
	enum outcome outcome;
	struct queue *queue;
	u32 hash;

	tclock_identify(&identity, named->shares);
	hash = jhash2((u32 *)&identity, sizeof(identity) / sizeof(u32), hash32_ptr(request->lock));
	queue = &queues->table[hash_32(hash, LT_QUEUE_BITS)];
	if (!binding_enter(&queue->binding, (unsigned long)request->lock)) {
		this_cpu_inc(named->counters->collisions);
		return STILL_TO_WAIT;
	}

	if (try_become_head(&queue->core.head))
		outcome = IS_HEAD;
	else
		outcome = delegate(queue, request, &identity, section);
	if (outcome == IS_HEAD)
		outcome = take_as_head(queue, request, &identity, err);
	if (outcome != DELEGATED)
		binding_leave(&queue->binding);
	return outcome;
}

/* Runs in place of any of the three stock slow paths. */
static long tclock_lock(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
			unsigned long fifth, const struct lt_range *section)
{
	struct lt_named_lock *named = section->named;
	struct lt_request request = {
		lock, { second, third, fourth, fifth }, __ffs(named->kinds), named
	};
	enum outcome outcome = STILL_TO_WAIT;
	int err = 0;

	lt_request_begin(&request);
	if (tclock_may_delegate(&request))
		outcome = take_through_queue(&request, section, &err);
	else
		lt_count_fallback(named, LT_FALLBACK_CONTEXT);
	if (outcome == STILL_TO_WAIT)
		err = lt_stock_take(&request);
	return lt_request_end(&request, err, outcome == DELEGATED);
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

/*
 * Ends the task's innermost delegation. It is called on the combiner and returns on the
 * waiter, which then holds the lock if @keep.
 */
static void end_delegation(struct task *task, bool keep)
{
	struct tclock_waiter *waiter = waiter_of(task->core.delegation);
	const struct lt_request *request = &waiter->wait.request;
	struct lt_named_lock *named = request->named;
	bool holds_preemption = request->kind == LT_SPINLOCK;
	struct carried_state state;

	if (!holds_preemption)
		preempt_disable();
	if (!tclock_detach_state(&state, waiter))
		lt_stop(named, LT_STOP_CONTEXT);
	if (keep) {
		tclock_hand_over(request, waiter->wait.thread);
		this_cpu_inc(named->counters->sent_home);
	} else if (request->kind == LT_MUTEX) {
		lt_stock_set_owner(request, tclock_thread());
	}
	batch_of(waiter->delegation.batch)->switched_ns = lt_sample_clock();

	tclock_return(&task->core, keep);

	tclock_update_lockdep(request, keep);
	tclock_attach_state(&state);
	lt_trace_end(request->lock, 0);
	binding_leave(&waiter->queue->binding);
	lt_wait_end(&waiter->wait);
	lt_config_put(named->config);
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
 * tclock_unlock() - End a delegated section, in place of its unlock.
 * @lock: The lock that the task was delegated for. The combiner keeps it, for the next
 *   section.
 *
 * Context: Called on the combiner. It returns on the waiter.
 */
void tclock_unlock(void *lock)
{
	end_delegations_down_to(running_delegated_task(), lock, false);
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
	struct task *task = running_delegated_task();
	struct tclock_delegation *delegation = tclock_delegation_for(&task->core, lock);

	end_delegations_down_to(task, (delegation ?: task->core.delegation)->lock, true);
}
