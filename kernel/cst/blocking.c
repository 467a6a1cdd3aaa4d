// SPDX-License-Identifier: GPL-2.0-only
/*
 * A CST queue in front of the slow paths of mutexes and of rwsem writers.
 *
 * As in a RON queue, the head passes its turn on when it has *taken* the stock
 * lock, so no unlock is hooked and every section runs on its own thread:
 *
 *   slow path -> wait on this node to be head -> stock slow path -> pass the turn
 */
#include <linux/err.h>
#include <linux/hash.h>
#include <linux/nodemask.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "binding.h"
#include "blocking.h"
#include "cst.h"
#include "queue/queue.h"

#define WAITS_PER_CPU 32

struct cst_queue {
	struct binding binding;
	u64 sent_ns;	/* when the last head passed its turn on, if that was timed */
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

static int take_as_head(struct cst_queues *queues, struct cst_queue *queue, struct lt_wait *wait)
{
	struct lt_named_lock *named = wait->request.named;
	struct cst_shape shape = queues->shape;
	int err = lt_stock_take(&wait->request);

	shape.node_turns = named->parameters.batch;
	if (!err)
		this_cpu_inc(named->counters->handovers);
	WRITE_ONCE(queue->sent_ns, lt_sample_clock());
	if (cst_leave(&queue->lock, shape, own_node(queues), lt_waiter_of(wait)))
		this_cpu_inc(named->counters->local);
	return err;
}

/* Returns false if the lock is still to be waited for in the stock way. */
static bool take_through_queue(const struct lt_request *request, int *err)
{
	struct lt_named_lock *named = request->named;
	struct cst_queues *queues = named->config->queues[LT_CST];
	struct cst_queue *queue = &queues->table[hash_ptr(request->lock, LT_QUEUE_BITS)];
	enum verdict verdict = VERDICT_FALL_BACK;
	struct lt_wait *wait;

	if (!binding_enter(&queue->binding, (unsigned long)request->lock)) {
		this_cpu_inc(named->counters->collisions);
		return false;
	}

	wait = lt_wait_begin(&queues->pool, request);
	if (wait) {
		verdict = cst_enter(&queue->lock, queues->shape, own_node(queues),
				    lt_waiter_of(wait));
		if (verdict == VERDICT_CHOSEN) {
			lt_record_cost(named, READ_ONCE(queue->sent_ns));
			this_cpu_inc(named->counters->ordered);
		}
		if (verdict == VERDICT_FALL_BACK)
			lt_count_wait_fallback(wait);
		else
			*err = take_as_head(queues, queue, wait);
		lt_wait_end(wait);
	}
	binding_leave(&queue->binding);
	return verdict != VERDICT_FALL_BACK;
}

static long cst_lock(struct lt_request *request)
{
	bool taken = false;
	int err;

	lt_request_begin(request);
	if (lt_may_queue(request))
		taken = take_through_queue(request, &err);
	else
		lt_count_fallback(request->named, LT_FALLBACK_CONTEXT);
	if (!taken)
		err = lt_stock_take(request);
	return lt_request_end(request, err, false);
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
