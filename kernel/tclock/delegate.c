// SPDX-License-Identifier: GPL-2.0-only
/*
 * TCLocks in front of the slow paths of spinlocks, mutexes and rwsem writers.
 *
 *   head:    slow path -> stock slow path -> run a batch -> its own section
 *   others:  slow path -> lend the task ... section on the head ... unlock -> home
 *
 * The head hosts *before* its own section. It then stands where its guests
 * stand, at the start of a listed section, so it holds nothing that they could
 * need and its own unlock is an ordinary one. And since it is still to use the
 * lock, a guest that has gone home cannot free that.
 *
 * A queue serves one lock and one identity. Heads of several queues meet at the
 * stock lock, as do readers, for whom a batch is one write phase.
 */
#include <linux/cc_platform.h>
#include <linux/hash.h>
#include <linux/jhash.h>
#include <linux/vmalloc.h>

#include "internal.h"

/* Functions here span a change of thread, across which the compiler would cache it. */
#undef current

#define LENDERS_PER_CPU 4

struct tclock_queues {
	struct lt_wait_pool pool;
	struct queue table[1 << LT_QUEUE_BITS];
};

struct batch {
	struct tclock_batch core;
	const struct lt_request *request;
	const struct identity *identity;
	u64 switched_ns;
};

enum outcome {
	STILL_TO_WAIT,	/* in the stock way */
	IS_HEAD,
	DELEGATED,	/* holds the lock, on another thread */
	FINISHED,	/* holds the lock, or got a signal */
};

static struct batch *batch_of(struct tclock_batch *core)
{
	return container_of(core, struct batch, core);
}

static struct task *running_guest(void)
{
	return tclock_guest(current_stack_pointer);
}

bool tclock_may_run(struct tclock_batch *core, struct tclock_delegation *loan)
{
	const struct lender *lender = lender_of(loan);
	const struct batch *batch = batch_of(core);
	const struct lt_request *request = batch->request;

	/* Hashing kept most strangers out of this queue; this keeps out all. */
	if (lender->wait.request.named != request->named ||
	    memcmp(&lender->identity, batch->identity, sizeof(lender->identity))) {
		lt_count_fallback(request->named, LT_FALLBACK_IDENTITY);
		return false;
	}
	return !READ_ONCE(request->named->stopped) && !lt_stock_wants_handoff(request) &&
	       tclock_may_host(request->kind);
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

/* Holds the lock. Returns false if a guest took it home. */
static bool host_waiters(struct queue *queue, const struct lt_request *request,
			 const struct identity *identity)
{
	struct task own = {}, *guest = running_guest();
	struct batch batch = {
		.core.queue = &queue->core,
		.core.lock = request->lock,
		.core.combiner = guest ? &guest->core : &own.core,
		.core.size = LT_SEATS,
		.core.slot = lt_own_seat(request->named->config),
		.core.parameters = request->named->parameters,
		.request = request,
		.identity = identity,
	};

	if (guest) {
		run_batch(&batch);
	} else if (tclock_begin_hosting()) {
		run_batch(&batch);
		tclock_end_hosting();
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
		if (!wait_set_is_empty(&queue->core.wait_set, LT_SEATS))
			finished = host_waiters(queue, request, identity);
	}
	tclock_step_down(&queue->core, LT_SEATS, lt_own_seat(request->named->config));
	/* It does not host twice, or guests that keep the lock could starve it. */
	return finished ? FINISHED : STILL_TO_WAIT;
}

/* Runs on the lender's spare stack. */
static void wait_as_lender(void *loan)
{
	struct lender *lender = lender_of(loan);

	lender->verdict = tclock_wait(&lender->queue->core, LT_SEATS, &lender->loan.waiter);
}

static enum outcome lend(struct queue *queue, const struct lt_request *request,
			 const struct identity *identity, const struct lt_range *section)
{
	struct lt_named_lock *named = request->named;
	struct lt_wait *wait = lt_wait_begin(&named->config->tclock->pool, request);
	struct task *task = running_guest();
	struct lender *lender;
	enum verdict verdict;

	if (!wait)
		return STILL_TO_WAIT;

	lender = container_of(wait, struct lender, wait);
	lender->identity = *identity;
	lender->section = section;
	lender->queue = queue;
	if (!task) {
		task = &lender->task;
		task->home = wait->thread;
	}

	if (tclock_delegate(&task->core, &lender->loan, lender->stack + THREAD_SIZE, wait_as_lender)) {
		tclock_open_account(lender);
		lt_record_cost(named, batch_of(lender->loan.batch)->switched_ns);
		this_cpu_inc(named->counters->handovers);
		this_cpu_inc(named->counters->ordered);
		this_cpu_inc(named->counters->combined);
		return DELEGATED;
	}

	verdict = lender->verdict;
	if (verdict == VERDICT_FALL_BACK)
		lt_count_bypass(wait);
	lt_wait_end(wait);
	return verdict == VERDICT_HEAD ? IS_HEAD : STILL_TO_WAIT;
}

static enum outcome take_through_queue(const struct lt_request *request,
				       const struct lt_range *section, int *err)
{
	struct lt_named_lock *named = request->named;
	struct identity identity;
	enum outcome outcome;
	struct queue *queue;
	u32 hash;

	tclock_identify(&identity, named->shares);
	hash = jhash2((u32 *)&identity, sizeof(identity) / sizeof(u32), hash32_ptr(request->lock));
	queue = &named->config->tclock->table[hash_32(hash, LT_QUEUE_BITS)];
	if (!binding_enter(&queue->binding, (unsigned long)request->lock)) {
		this_cpu_inc(named->counters->collisions);
		return STILL_TO_WAIT;
	}

	outcome = try_become_head(&queue->core.head) ? IS_HEAD :
						       lend(queue, request, &identity, section);
	if (outcome == IS_HEAD)
		outcome = take_as_head(queue, request, &identity, err);
	if (outcome != DELEGATED)
		binding_leave(&queue->binding);
	return outcome;
}

long tclock_lock(void *lock, unsigned long second, unsigned long third, unsigned long fourth,
		 unsigned long fifth, const struct lt_range *section)
{
	struct lt_named_lock *named = section->named;
	struct lt_request request = {
		lock, { second, third, fourth, fifth }, __ffs(named->kinds), named
	};
	enum outcome outcome = STILL_TO_WAIT;
	int err = 0;

	lt_request_begin(&request);
	if (tclock_may_travel(&request))
		outcome = take_through_queue(&request, section, &err);
	else
		lt_count_fallback(named, LT_FALLBACK_CONTEXT);
	if (outcome == STILL_TO_WAIT)
		err = lt_stock_take(&request);
	return lt_request_end(&request, err, outcome == DELEGATED);
}

/* Called on the host. Returns on the innermost loan's lender, holding the lock if @keep. */
static void end_loan(struct task *task, bool keep)
{
	struct lender *lender = lender_of(task->core.delegation);
	const struct lt_request *request = &lender->wait.request;
	struct lt_named_lock *named = request->named;
	bool holds_preemption = request->kind == LT_SPINLOCK;
	struct debt debt;

	if (!holds_preemption)
		preempt_disable();
	if (!tclock_shed_debt(&debt, lender))
		lt_stop(named, LT_STOP_CONTEXT);
	if (keep) {
		tclock_hand_over(request, lender->wait.thread);
		this_cpu_inc(named->counters->sent_home);
	} else if (request->kind == LT_MUTEX) {
		lt_stock_set_owner(request, tclock_thread());
	}
	batch_of(lender->loan.batch)->switched_ns = lt_sample_clock();

	tclock_return(&task->core, keep);

	tclock_settle(request, keep);
	tclock_assume_debt(&debt);
	lt_trace_end(request->lock, 0);
	binding_leave(&lender->queue->binding);
	lt_wait_end(&lender->wait);
	lt_config_put(named->config);
	if (!holds_preemption || !keep)
		preempt_enable();
}

/* Loans made inside the one for @lock come back first, with their locks. */
static void end_loans_down_to(struct task *task, const void *lock, bool keep)
{
	while (task->core.delegation->lock != lock)
		end_loan(task, true);
	end_loan(task, keep);
}

/* Runs in place of a guest's unlock. The host keeps the lock for the next. */
void tclock_unlock(void *lock)
{
	end_loans_down_to(running_guest(), lock, false);
}

/* The guest is about to do something with @lock that needs the thread that lent it. */
void tclock_go_home(void *lock)
{
	struct task *task = running_guest();

	end_loans_down_to(task, (tclock_delegation_for(&task->core, lock) ?: task->core.delegation)->lock, true);
}

int tclock_make_queues(struct lt_config *config)
{
	struct tclock_queues *queues;
	unsigned int i;

	/* Under SEV-ES, a #VC exception on a stack that is not the thread's is a panic. */
	if (cc_platform_has(CC_ATTR_GUEST_STATE_ENCRYPT))
		return -ENODEV;
	/*
	 * tclock_call_on_stack() makes an indirect call without the type hash
	 * that kCFI checks and FineIBT demands. FineIBT implies this option.
	 */
	if (IS_ENABLED(CONFIG_CFI_CLANG))
		return -ENOEXEC;

	queues = vzalloc(sizeof(*queues));
	config->tclock = queues;
	if (!queues || lt_pool_init(&queues->pool, sizeof(struct lender), LENDERS_PER_CPU))
		return -ENOMEM;

	/* Interrupts and the scheduler use these stacks too. vmalloc() adds the guard pages. */
	for (i = 0; i < queues->pool.count; i++) {
		struct lender *lender = lt_pool_entry(&queues->pool, i);
		unsigned int cpu = i / LENDERS_PER_CPU;
		int node = cpu < nr_cpu_ids && cpu_online(cpu) ? cpu_to_node(cpu) : NUMA_NO_NODE;

		lender->stack = vmalloc_node(THREAD_SIZE, node);
		if (!lender->stack)
			return -ENOMEM;
	}
	return 0;
}

void tclock_check_waits(const struct lt_config *config)
{
	const struct tclock_queues *queues = config->tclock;
	unsigned int i;

	if (!queues)
		return;
	lt_pool_check_waits(&queues->pool);
	for (i = 0; i < ARRAY_SIZE(queues->table); i++)
		lt_watch_check(&queues->table[i].head_watch);
}

void tclock_free_queues(struct lt_config *config)
{
	struct tclock_queues *queues = config->tclock;
	unsigned int i;

	if (!queues)
		return;
	for (i = 0; i < queues->pool.count; i++)
		vfree(((struct lender *)lt_pool_entry(&queues->pool, i))->stack);
	lt_pool_free(&queues->pool);
	vfree(queues);
}
