// SPDX-License-Identifier: GPL-2.0-only
/*
 * A RON queue in front of the queued-spinlock slow path.
 *
 * The stock lock still provides exclusion. The RON queue only decides who may ask
 * for it next. Unlock is a plain byte store that cannot be hooked, so a waiter
 * passes its turn on when it has *taken* the stock lock:
 *
 *   slow path -> ron_intercept() -> wait for the turn -> take the stock lock -> grant
 *
 * It takes the lock by the stock slow path, unless the turn came with the lock's pending
 * bit. See pending.h.
 *
 * In a guest, a preempted vCPU must not hold up the others. So a wait for the turn is
 * bounded, the turn skips a vCPU that is known not to run, and it never carries the
 * pending bit, which the paravirtual slow path uses for another purpose. See ron_guest.h.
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
#include <linux/sched.h>
#include <linux/spinlock.h>
#include <linux/vmalloc.h>

#include "binding.h"
#include "core/aside.h"
#include "core/frames.h"
#include "core/handover.h"
#include "core/match.h"
#include "core/watchdog.h"
#include "pending.h"
#include "queue.h"
#include "ron.h"
#include "ron_guest.h"

/*
 * The pending bit is given up after this many turns. Under some hypervisors a stock waiter only
 * tests and sets the lock word, and so leaves no sign of itself.
 */
#define MAX_PENDING_TURNS 64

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
	struct lt_word guest_state;	/* in place of @waiter, in a guest */
	unsigned int pending_turns;	/* the grants in a row that came with the pending bit */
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

static void accept_turn(const struct cpu_wait *wait, struct ron_queue *queue, struct qspinlock *lock)
{
	/* Both lines will be needed next, and their transfers can overlap. */
	prefetchw(queue);
	prefetch(lock);
	record_cost(wait, this_cpu_ptr(&mailboxes));
	this_cpu_inc(wait->named->counters->ordered);
}

/* Returns the grant's pending_turns, or 0 if the turn came without a grant. */
static unsigned int wait_for_turn(const struct cpu_wait *wait, struct ron_queue *queue,
				  struct qspinlock *lock, unsigned int position)
{
	struct mailbox *mailbox = this_cpu_ptr(&mailboxes);

	if (!ron_acquire(&queue->turn, position, &mailbox->waiter))
		return 0;
	accept_turn(wait, queue, lock);
	return mailbox->pending_turns;
}

/* Returns false if the turn has not come. This CPU then has nothing more to do with the queue. */
static noinline bool wait_for_turn_in_guest(const struct cpu_wait *wait, struct ron_queue *queue,
					    struct qspinlock *lock, unsigned int position)
{
	struct lt_word *state = &this_cpu_ptr(&mailboxes)->guest_state;
	u64 started_ns = local_clock();
	enum ron_guest_state outcome;

	if (ron_guest_is_absent(state)) {
		binding_leave(&queue->binding);
		this_cpu_inc(wait->named->counters->fallbacks[LT_FALLBACK_FULL]);
		return false;
	}
	if (!ron_guest_join(&queue->turn, position, state))
		return true;

	while (lt_read(state) == RON_WAITING && local_clock() - started_ns < LT_GUEST_SPIN_NS)
		cpu_relax();
	outcome = ron_guest_stop_waiting(state);
	if (outcome == RON_GRANTED)
		accept_turn(wait, queue, lock);
	else if (outcome == RON_ABSENT)
		this_cpu_inc(wait->named->counters->fallbacks[LT_FALLBACK_TIMEOUT]);
	else
		this_cpu_inc(wait->named->counters->fallbacks[LT_FALLBACK_PREEMPTED]);
	return outcome == RON_GRANTED;
}

static struct mailbox *address_to(unsigned int cpu)
{
	struct mailbox *mailbox = per_cpu_ptr(&mailboxes, cpu);
	u64 now = lt_sample_clock();

	mailbox->from_cpu = smp_processor_id();
	mailbox->sent_ns = now;
	return mailbox;
}

static void grant(struct cpu_wait *wait, unsigned int position, unsigned int pending_turns)
{
	struct mailbox *mailbox = address_to(wait->config->cpu_at[position]);

	mailbox->pending_turns = pending_turns;
	ron_grant(&mailbox->waiter);
}

static noinline void grant_in_guest(struct cpu_wait *wait, struct ron_queue *queue, unsigned int position)
{
	while (position != RON_NOBODY) {
		unsigned int cpu = wait->config->cpu_at[position];

		if (ron_guest_offer(&address_to(cpu)->guest_state, !vcpu_is_preempted(cpu)))
			return;
		position = ron_leave(&queue->turn, wait->config->ring_size, position);
		binding_leave(&queue->binding);
	}
}

/* The call is direct, as IBT requires. It reaches ron_intercept() again, which lets it through. */
static void take_stock_lock(struct qspinlock *lock)
{
	if (!queued_spin_trylock(lock))
		queued_spin_lock_slowpath(lock, atomic_read(&lock->val));
}

static void take_through_queue(struct cpu_wait *wait, struct ron_queue *queue,
			       struct qspinlock *lock)
{
	struct lt_config *config = wait->config;
	unsigned int position = config->position_of[smp_processor_id()];
	bool queued = !ron_try_acquire(&queue->turn), has_pending = false, passes_first;
	unsigned int next, pending_turns = 0;

	if (queued) {
		/* Like the stock path, report only those who wait behind a waiter. */
		lt_trace_begin(lock, LCB_F_SPIN);
		if (!config->in_guest) {
			pending_turns = wait_for_turn(wait, queue, lock, position);
		} else if (!wait_for_turn_in_guest(wait, queue, lock, position)) {
			take_stock_lock(lock);
			lt_trace_end(lock, 0);
			return;
		}
	}

	/*
	 * Choose the successor while the stock lock is still someone else's, so
	 * that the critical section pays for one remote store and no more. The
	 * successor's own use keeps the queue bound from here on.
	 */
	next = ron_reserve(&queue->turn, config->ring_size, position);
	if (next != RON_NOBODY)
		binding_leave(&queue->binding);
	this_cpu_inc(wait->named->counters->handovers);

	passes_first = !pending_turns && lt_is_aside(wait->named, lock);
	if (pending_turns)
		has_pending = pending_take(lock, next != RON_NOBODY && pending_turns < MAX_PENDING_TURNS);
	else if (!passes_first)
		take_stock_lock(lock);

	if (next == RON_NOBODY) {
		next = ron_leave(&queue->turn, config->ring_size, position);
		binding_leave(&queue->binding);
	}
	if (config->in_guest) {
		grant_in_guest(wait, queue, next);
	} else if (next != RON_NOBODY) {
		if (!pending_turns && !passes_first)
			has_pending = pending_claim(lock);
		grant(wait, next, has_pending ? pending_turns + 1 : 0);
	}
	if (passes_first)
		take_stock_lock(lock);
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
	u64 started_ns = lt_time_wait(wait->named, lock);

	if (lt_skips_queue(wait->named, lock)) {
		take_stock_lock(lock);
	} else {
		lt_watch_begin(watch, wait->named, lt_deadline(wait->named));
		/* The reads and the atomics that follow then take one transfer between them. */
		prefetchw(queue);
		if (binding_enter(&queue->binding, (unsigned long)lock)) {
			if (!wait->joined && READ_ONCE(queue->named) != wait->named)
				WRITE_ONCE(queue->named, wait->named);
			take_through_queue(wait, queue, lock);
			lt_check_deadline(wait->named, watch->deadline);
		} else {
			this_cpu_inc(wait->named->counters->collisions);
			take_stock_lock(lock);
		}
		lt_watch_end(watch);
	}
	if (started_ns)
		lt_judge_wait(wait->named, lock, started_ns);

	/* An interrupt may reuse this CPU's wait as soon as it is released. */
	barrier();
	WRITE_ONCE(wait->context, 0);
}

/**
 * ron_intercept() - Send a spinlock wait through a RON queue, if the plan gives its lock
 * RON.
 * @config: The active configuration.
 * @named: The plan's entry for the lock's address, or NULL.
 * @parent_ip: The return address of the slow path.
 * @fregs: The registers of the hooked call.
 */
void ron_intercept(struct lt_config *config, struct lt_named_lock *named, unsigned long parent_ip,
		   struct ftrace_regs *fregs)
{
	struct qspinlock *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	struct ron_queue *queue;
	struct cpu_wait *wait;
	unsigned int context;
	bool joined = false;

	/* The first waiter is spared the look at its caller. The others must wait anyway. */
	if (!named && (u32)ftrace_regs_get_argument(fregs, 1) != _Q_LOCKED_VAL &&
	    (config->callers.kinds & BIT(LT_SPINLOCK)))
		named = lt_match_range(&config->callers, LT_SPINLOCK, lt_spinlock_caller(parent_ip, fregs));
	/*
	 * While a queue is in use, every waiter for its lock joins it, even one whose
	 * caller the plan does not name. Otherwise the whole RON queue would get one turn
	 * for each round of the stock queue.
	 */
	if (!named) {
		queue = queue_for(config, lock);
		joined = binding_in_use_for(&queue->binding, (unsigned long)lock);
		named = joined ? READ_ONCE(queue->named) : NULL;
	}
	if (!named || READ_ONCE(named->stopped))
		return;

	wait = this_cpu_ptr(&cpu_waits);
	context = 1 + interrupt_context_level();
	/* This is the call that take_stock_lock() makes. */
	if (wait->context == context || lt_steps_aside(named, lock))
		return;
	if (wait->context || in_nmi()) {
		this_cpu_inc(config->stats->nested);
		return;
	}

	/* An interrupt that comes before this store finishes its own wait first. */
	WRITE_ONCE(wait->context, context);
	barrier();
	wait->named = named;
	wait->joined = joined;
	wait->config = config;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ron_slowpath);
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
