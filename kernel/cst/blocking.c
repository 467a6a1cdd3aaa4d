// SPDX-License-Identifier: GPL-2.0-only
/*
 * A CST queue in front of the slow paths of mutexes and of rwsem writers.
 *
 * As in a RON queue, the head passes its turn on when it has *taken* the stock
 * lock, so no unlock is hooked and every section runs on its own thread:
 *
 *   slow path -> wait on this node to be head -> reserve the next head
 *             -> take the stock lock -> tell the next head
 *
 * The successor is reserved while the lock is still someone else's, so the critical section
 * pays for one store and no more. A reserved waiter can neither sleep nor see a signal. So the
 * head holds a reservation only while it spins, and gives it up before the stock slow path.
 */
#include <linux/err.h>
#include <linux/hash.h>
#include <linux/nodemask.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "blocking.h"
#include "core/aside.h"
#include "core/handover.h"
#include "cst.h"
#include "queue/queue.h"

#define WAITS_PER_CPU 32
/* Once in this many turns, a sleeper is woken and the spinners are told that the queue moves. */
#define WAKE_PERIOD 8
/* Behind a holder that takes longer than this, the cost of choosing a successor does not matter. */
#define HEAD_SPIN_NS (10 * NSEC_PER_USEC)

struct cst_queue {
	struct lt_progress progress;
	struct cst_lock lock;
};

struct cst_wait {
	struct lt_wait wait;
	struct lt_waiter waiter;
};

struct cst_queues {
	struct cst_shape shape;
	struct lt_wait_pool pool;
	struct cst_queue table[1 << LT_QUEUE_BITS];
};

static unsigned int own_node(const struct cst_queues *queues)
{
	return numa_node_id() % queues->shape.nodes;
}

/* Returns an error from the stock slow path, or 0. */
static int take_as_head(struct cst_queues *queues, struct cst_queue *queue, struct lt_wait *wait)
{
	struct lt_named_lock *named = wait->request.named;
	struct lt_waiter *self = lt_waiter_of(wait);
	unsigned int node = own_node(queues);
	struct cst_shape shape = queues->shape;
	bool passes_first = lt_is_aside(named, wait->request.lock);
	struct cst_successor next;
	int err = 0;

	shape.node_turns = named->parameters.batch;
	prefetch(wait->request.lock);
	next = cst_reserve(&queue->lock, &shape, node, self);
	if (self->turns % WAKE_PERIOD == WAKE_PERIOD - 1)
		lt_note_progress(&queue->progress, lt_now_ns());

	if (!passes_first && !lt_stock_spin(&wait->request, HEAD_SPIN_NS)) {
		if (next.waiter)
			waiter_tell_awake(next.waiter, VERDICT_RETRY);
		next.waiter = NULL;
		err = lt_stock_take(&wait->request);
	}

	if (!next.waiter)
		next = cst_reserve(&queue->lock, &shape, node, self);
	if (next.waiter) {
		cst_prepare(self, next);
		next.waiter->sent_ns = lt_sample_clock();
		waiter_tell_awake(next.waiter, VERDICT_CHOSEN);
	} else {
		cst_step_down(&queue->lock, &shape, node, self);
	}
	if (passes_first)
		err = lt_stock_take(&wait->request);
	if (!err)
		this_cpu_inc(named->counters->handovers);
	if (next.is_local)
		this_cpu_inc(named->counters->local);
	return err;
}

/* Returns false if the lock is still to be waited for in the stock way. */
static bool take_through_queue(const struct lt_request *request, int *err)
{
	struct lt_named_lock *named = request->named;
	struct cst_queues *queues = named->config->queues[LT_CST];
	struct cst_queue *queue = &queues->table[hash_ptr(request->lock, LT_QUEUE_BITS)];
	struct lt_wait *wait = lt_wait_begin(&queues->pool, request, &queue->progress);
	struct lt_waiter *self;
	enum verdict verdict;

	if (!wait)
		return false;

	self = lt_waiter_of(wait);
	self->claims_are_brief = true;
	verdict = cst_enter(&queue->lock, &queues->shape, own_node(queues), self);
	if (verdict == VERDICT_CHOSEN) {
		lt_record_cost(named, self->sent_ns);
		this_cpu_inc(named->counters->ordered);
	}
	if (verdict == VERDICT_FALL_BACK)
		lt_count_wait_fallback(wait, &queue->lock.head);
	else
		*err = take_as_head(queues, queue, wait);
	lt_wait_end(wait);
	return verdict != VERDICT_FALL_BACK;
}

static long cst_lock(struct lt_request *request)
{
	bool taken = false;
	int err;

	lt_request_begin(request);
	if (!lt_may_queue(request))
		lt_count_fallback(request->named, LT_FALLBACK_CONTEXT);
	else if (!lt_skips_queue(request->named, request->lock))
		taken = take_through_queue(request, &err);
	if (!taken)
		err = lt_stock_take(request);
	lt_request_end(request, err);
	return lt_request_result(request->kind, request->lock, err);
}

/* These two run in place of the stock slow paths. */
static long cst_lock_mutex(void *lock, unsigned long state, unsigned long third,
			   unsigned long fourth, unsigned long fifth, struct lt_named_lock *named)
{
	struct lt_request request = { lock, { state, third, fourth, fifth }, LT_MUTEX, named };

	return cst_lock(&request);
}

static long cst_lock_rwsem(void *lock, unsigned long state, unsigned long third,
			   unsigned long fourth, unsigned long fifth, struct lt_named_lock *named)
{
	struct lt_request request = { lock, { state, third, fourth, fifth }, LT_RWSEM, named };

	return cst_lock(&request);
}

/**
 * cst_divert() - Redirect a slow path's call into a CST queue.
 * @named: The plan's entry for the lock.
 * @kind: LT_MUTEX or LT_RWSEM.
 * @section: Unused, since CST does not delegate.
 * @fregs: The registers of the hooked call.
 */
void cst_divert(struct lt_named_lock *named, enum lt_kind kind, const struct lt_range *section,
		struct ftrace_regs *fregs)
{
	lt_redirect(fregs, kind == LT_MUTEX ? cst_lock_mutex : cst_lock_rwsem, named);
}

/**
 * cst_alloc_queues() - Allocate the CST queues of one configuration.
 *
 * Return: The queues, or ERR_PTR(-ENOMEM).
 */
void *cst_alloc_queues(void)
{
	struct cst_queues *queues = vzalloc(sizeof(*queues));

	if (!queues || lt_pool_init(&queues->pool, sizeof(struct cst_wait), WAITS_PER_CPU)) {
		vfree(queues);
		return ERR_PTR(-ENOMEM);
	}
	queues->shape.nodes = min_t(unsigned int, nr_node_ids, CST_MAX_NODES);
	queues->shape.slots = LT_SLOTS;
	queues->shape.wake_period = WAKE_PERIOD;
	return queues;
}

/**
 * cst_free_queues() - Free the CST queues of one configuration, with their per-node parts.
 * @queues: What cst_alloc_queues() returned.
 */
void cst_free_queues(void *queues)
{
	struct cst_queues *cst = queues;
	unsigned int i, node;

	for (i = 0; i < ARRAY_SIZE(cst->table); i++) {
		for (node = 0; node < cst->shape.nodes; node++)
			kfree(made_already(&cst->table[i].lock.nodes[node]));
	}
	lt_pool_free(&cst->pool);
	vfree(cst);
}

/**
 * cst_check_waits() - Check every wait in a CST queue against its deadline.
 * @queues: What cst_alloc_queues() returned.
 */
void cst_check_waits(const void *queues)
{
	const struct cst_queues *cst = queues;

	lt_pool_check_waits(&cst->pool);
}
