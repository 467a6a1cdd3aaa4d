// SPDX-License-Identifier: GPL-2.0-only
/*
 * A RON queue in front of the queued-spinlock slow path.
 *
 * The stock lock still provides exclusion. The RON queue only decides who may ask
 * for it next. Unlock is a plain byte store that cannot be hooked, so a waiter
 * passes its turn on when it has *taken* the stock lock:
 *
 *   slow path -> ron_intercept() -> wait for the turn -> stock slow path -> grant
 *
 * Two things follow. Waiters inside and outside the RON queue can mix freely, so
 * any doubtful case can safely be left to the stock queue. And a CPU that has
 * the turn never waits for a different lock, except from an interrupt, which is
 * also true of a place in the stock queue.
 *
 * Runqueue, printk and allocator locks all come through here. Nothing in this
 * file may take a lock, allocate or print.
 */
#include <linux/err.h>
#include <linux/hash.h>
#include <linux/spinlock.h>
#include <linux/stacktrace.h>
#include <linux/vmalloc.h>

#include "binding.h"
#include "core/hooks.h"
#include "core/watchdog.h"
#include "queue.h"
#include "ron.h"

/* The frames to save: this file's, ftrace's, the slow path, two lock wrappers and their caller. */
#define CALLER_DEPTH 10

#define LOOKUP LT_INTERCEPT_LOOKUP(LT_RON)

/* The queue of whichever lock is bound to it. Its size depends on the number of CPUs. */
struct ron_queue {
	struct binding binding;
	struct lt_named_lock *named;	/* the entry whose counters a joining waiter uses */
	struct ron_lock turn;
};

struct ron_queues {
	struct lt_watch __percpu *watches;	/* each CPU's wait, for the watchdog */
	size_t queue_size;
	char table[] ____cacheline_aligned;
};

/* What a CPU's predecessor writes to give it the turn. It has a cache line to itself. */
struct mailbox {
	struct ron_waiter waiter;
	unsigned int from_cpu;
	u64 sent_ns;	/* zero unless this grant is timed */
};

/* A CPU's wait. It can be in only one RON queue at a time, as it has one position on the ring. */
struct cpu_wait {
	unsigned int context;	/* 1 + interrupt_context_level(), or 0 when not in use */
	bool joined;		/* @named came from the queue, not from a lookup */
	struct lt_named_lock *named;
	struct lt_config *config;
};

static DEFINE_PER_CPU_SHARED_ALIGNED(struct mailbox, mailboxes);
static DEFINE_PER_CPU(struct cpu_wait, cpu_waits);

static struct ron_queue *queue_for(const struct lt_config *config, struct qspinlock *lock)
{
	struct ron_queues *queues = config->queues[LT_RON];

	return (void *)queues->table + hash_ptr(lock, RON_QUEUE_BITS) * queues->queue_size;
}

static void record_cost(const struct cpu_wait *wait, const struct mailbox *mailbox)
{
	struct lt_cpu_stats *stats = this_cpu_ptr(wait->config->stats);
	struct lt_pair *pair = &stats->pairs[mailbox->from_cpu % LT_PAIR_SLOTS];
	s64 ns = lt_record_cost(wait->named, mailbox->sent_ns);

	if (ns < 0)
		return;

	if (!pair->cost.samples)
		pair->from_cpu = mailbox->from_cpu;
	if (pair->from_cpu == mailbox->from_cpu) {
		pair->cost.samples++;
		pair->cost.total_ns += ns;
	}
}

static void wait_for_turn(const struct cpu_wait *wait, struct ron_queue *queue,
			  unsigned int position)
{
	struct mailbox *mailbox = this_cpu_ptr(&mailboxes);

	if (!ron_acquire(&queue->turn, position, &mailbox->waiter))
		return;

	record_cost(wait, mailbox);
	this_cpu_inc(wait->named->counters->ordered);
}

static void grant(struct cpu_wait *wait, unsigned int position)
{
	struct mailbox *mailbox = per_cpu_ptr(&mailboxes, wait->config->cpu_at[position]);
	u64 now = lt_sample_clock();

	mailbox->from_cpu = smp_processor_id();
	mailbox->sent_ns = now;
	ron_grant(&mailbox->waiter);
}

/* The call is direct, as IBT requires. It reaches ron_intercept() again, which lets it through. */
static void take_stock_lock(struct qspinlock *lock)
{
	if (!queued_spin_trylock(lock))
		stock_spin_slowpath(lock, atomic_read(&lock->val));
}

static void take_through_queue(struct cpu_wait *wait, struct ron_queue *queue,
			       struct qspinlock *lock)
{
	struct lt_config *config = wait->config;
	unsigned int position = config->position_of[smp_processor_id()];
	bool queued = !ron_try_acquire(&queue->turn);
	unsigned int next;

	if (queued) {
		/* Like the stock path, report only those who wait behind a waiter. */
		lt_trace_begin(lock, LCB_F_SPIN);
		wait_for_turn(wait, queue, position);
	}

	/*
	 * Choose the successor while the stock lock is still someone else's, so
	 * that the critical section pays for one remote store and no more. The
	 * successor's own use keeps the queue bound from here on.
	 */
	next = ron_reserve(&queue->turn, config->ring_size, position);
	if (next != RON_NOBODY)
		binding_leave(&queue->binding);

	take_stock_lock(lock);

	if (next == RON_NOBODY) {
		next = ron_leave(&queue->turn, config->ring_size, position);
		binding_leave(&queue->binding);
	}
	if (next != RON_NOBODY)
		grant(wait, next);

	this_cpu_inc(wait->named->counters->handovers);
	if (queued)
		lt_trace_end(lock, 0);
}

/* Runs in place of the stock slow path, with its arguments. */
static void ron_slowpath(struct qspinlock *lock, u32 stale_val)
{
	struct cpu_wait *wait = this_cpu_ptr(&cpu_waits);
	struct ron_queue *queue = queue_for(wait->config, lock);
	struct ron_queues *queues = wait->config->queues[LT_RON];
	struct lt_watch *watch = this_cpu_ptr(queues->watches);

	if (binding_enter(&queue->binding, (unsigned long)lock)) {
		if (!wait->joined)
			WRITE_ONCE(queue->named, wait->named);
		lt_watch_begin(watch, wait->named, lt_deadline(wait->named));
		take_through_queue(wait, queue, lock);
		lt_check_deadline(wait->named, watch->deadline);
		lt_watch_end(watch);
	} else {
		this_cpu_inc(wait->named->counters->collisions);
		take_stock_lock(lock);
	}

	/* An interrupt may reuse this CPU's wait as soon as it is released. */
	barrier();
	WRITE_ONCE(wait->context, 0);
}

/*
 * Returns the function that asked for the lock, which must be the one that
 * probes/locks.bpf.c finds. Unlike the version in queue/divert.c, this works in
 * interrupts and with any unwinder.
 */
static unsigned long lock_caller(unsigned long return_address)
{
	unsigned long frames[CALLER_DEPTH];
	unsigned int depth = stack_trace_save(frames, CALLER_DEPTH, 0);
	unsigned int i = 0;

	while (i < depth && frames[i] != return_address)
		i++;
	/* do_raw_spin_lock() is then a function, and not among the lock functions. */
	if (IS_ENABLED(CONFIG_DEBUG_SPINLOCK))
		i++;
	while (i < depth && in_lock_functions(frames[i]))
		i++;
	return i < depth ? frames[i] : 0;
}

static struct lt_named_lock *match(const struct lt_config *config, struct qspinlock *lock,
				   unsigned long return_address, bool must_queue)
{
	struct lt_named_lock *named = lt_match_lock(config, LOOKUP, lock);

	/*
	 * Unwinding is slow, and locks outside the plan would pay for it too. So the first
	 * waiter skips it. The others must wait anyway.
	 */
	if (!named && must_queue && (config->callers.lookups & LOOKUP))
		named = lt_match_range(&config->callers, LOOKUP, lock_caller(return_address));
	return named;
}

/**
 * ron_intercept() - Send a spinlock wait through a RON queue, if the plan gives its lock
 * RON.
 * @config: The active configuration.
 * @parent_ip: The return address of the slow path.
 * @fregs: The registers of the hooked call.
 *
 * Return: True if the call was redirected, or must be left to the stock slow path. False if
 * another policy may have it.
 */
bool ron_intercept(struct lt_config *config, unsigned long parent_ip, struct ftrace_regs *fregs)
{
	struct qspinlock *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	u32 val = ftrace_regs_get_argument(fregs, 1);
	unsigned int context = 1 + interrupt_context_level();
	struct cpu_wait *wait = this_cpu_ptr(&cpu_waits);
	struct ron_queue *queue;

	if (wait->context == context)
		return true;
	if (wait->context || in_nmi()) {
		this_cpu_inc(config->stats->nested);
		return true;
	}

	/* An interrupt that comes before this store finishes its own wait first. */
	WRITE_ONCE(wait->context, context);
	barrier();

	/*
	 * While a queue is in use, every waiter for its lock joins it, even one whose
	 * caller the plan does not name. Otherwise the whole RON queue would get one turn
	 * for each round of the stock queue.
	 */
	queue = queue_for(config, lock);
	wait->named = binding_in_use_for(&queue->binding, (unsigned long)lock) ?
		      READ_ONCE(queue->named) : NULL;
	wait->joined = wait->named;
	if (!wait->joined)
		wait->named = match(config, lock, parent_ip, val != _Q_LOCKED_VAL);

	if (!wait->named || READ_ONCE(wait->named->stopped)) {
		barrier();
		WRITE_ONCE(wait->context, 0);
		return false;
	}

	wait->config = config;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ron_slowpath);
	return true;
}

/**
 * ron_alloc_queues() - Allocate the RON queues of one configuration.
 *
 * Return: The queues, or ERR_PTR(-ENOMEM).
 */
void *ron_alloc_queues(void)
{
	size_t queue_size = L1_CACHE_ALIGN(sizeof(struct ron_queue) +
					   RON_WORDS(nr_cpu_ids) * sizeof(struct lt_word));
	struct ron_queues *queues;

	queues = vzalloc(struct_size(queues, table, queue_size << RON_QUEUE_BITS));
	if (!queues)
		return ERR_PTR(-ENOMEM);
	queues->queue_size = queue_size;
	queues->watches = alloc_percpu(struct lt_watch);
	if (!queues->watches) {
		vfree(queues);
		return ERR_PTR(-ENOMEM);
	}
	return queues;
}

/**
 * ron_free_queues() - Free the RON queues of one configuration.
 * @queues: What ron_alloc_queues() returned.
 */
void ron_free_queues(void *queues)
{
	struct ron_queues *ron = queues;

	free_percpu(ron->watches);
	vfree(ron);
}

/**
 * ron_check_waits() - Check each CPU's wait in a RON queue against its deadline.
 * @queues: What ron_alloc_queues() returned.
 */
void ron_check_waits(const void *queues)
{
	const struct ron_queues *ron = queues;
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		lt_watch_check(per_cpu_ptr(ron->watches, cpu));
}
