// SPDX-License-Identifier: GPL-2.0-only
/*
 * A RON queue in front of the queued-spinlock slow path.
 *
 * The stock lock still provides exclusion; the gate only decides who may ask
 * for it next. Unlock is a plain byte store that cannot be hooked, so a waiter
 * passes the gate on when it has *taken* the stock lock:
 *
 *   slow path -> ron_divert() -> wait for the gate -> stock slow path -> grant
 *
 * It follows that gated and ungated waiters can mix freely, which makes the
 * stock queue a safe answer to every doubt, and that a gate is never held while
 * its holder waits for a different lock, except from an interrupt, just as a
 * place in the stock queue is.
 *
 * Runqueue, printk and allocator locks all come through here. Nothing in this
 * file may take a lock, allocate or print.
 */
#include <linux/hash.h>
#include <linux/spinlock.h>
#include <linux/stacktrace.h>
#include <linux/vmalloc.h>

#include "binding.h"
#include "core/hooks.h"
#include "core/watchdog.h"
#include "gate.h"
#include "ron.h"

/* Ours, ftrace's, the slow path, up to two lock wrappers, and their caller. */
#define CALLER_DEPTH 10

struct ron_gate {
	struct binding binding;
	struct lt_named_lock *named;	/* whose counters a joining waiter uses */
	struct ron_lock queue;
};

struct ron_gates {
	size_t gate_size;
	char gates[] ____cacheline_aligned;
};

/* What a predecessor writes. It has a line to itself. */
struct mailbox {
	struct ron_waiter waiter;
	unsigned int from_cpu;
	u64 sent_ns;	/* zero unless this grant is timed */
};

/* A CPU is in one gate at a time: it has only one position on the ring. */
struct passage {
	unsigned int context;	/* 1 + interrupt_context_level(), or 0 outside */
	bool joined;		/* named came from the gate, not from a match */
	struct lt_named_lock *named;
	struct lt_config *config;
};

static DEFINE_PER_CPU_SHARED_ALIGNED(struct mailbox, mailboxes);
static DEFINE_PER_CPU(struct passage, passages);

static struct ron_gate *gate_for(const struct lt_config *config, struct qspinlock *lock)
{
	return (void *)config->ron->gates + hash_ptr(lock, RON_GATE_BITS) * config->ron->gate_size;
}

static void record_cost(const struct passage *passage, const struct mailbox *mailbox)
{
	struct lt_cpu_stats *stats = this_cpu_ptr(passage->config->stats);
	struct lt_pair *pair = &stats->pairs[mailbox->from_cpu % LT_PAIR_SLOTS];
	s64 ns = lt_record_cost(passage->named, mailbox->sent_ns);

	if (ns < 0)
		return;

	if (!pair->cost.samples)
		pair->from_cpu = mailbox->from_cpu;
	if (pair->from_cpu == mailbox->from_cpu) {
		pair->cost.samples++;
		pair->cost.total_ns += ns;
	}
}

static void wait_for_turn(const struct passage *passage, struct ron_gate *gate,
			  unsigned int position)
{
	struct mailbox *mailbox = this_cpu_ptr(&mailboxes);

	if (!ron_acquire(&gate->queue, position, &mailbox->waiter))
		return;

	record_cost(passage, mailbox);
	this_cpu_inc(passage->named->counters->ordered);
}

static void grant(struct passage *passage, unsigned int position)
{
	struct mailbox *mailbox = per_cpu_ptr(&mailboxes, passage->config->cpu_at[position]);
	u64 now = lt_sample_clock();

	mailbox->from_cpu = smp_processor_id();
	mailbox->sent_ns = now;
	ron_grant(&mailbox->waiter);
}

/* A direct call, as IBT requires. It reaches ron_divert() once more, which lets it through. */
static void take_stock_lock(struct qspinlock *lock)
{
	if (!queued_spin_trylock(lock))
		stock_spin_slowpath(lock, atomic_read(&lock->val));
}

static void pass_through_gate(struct passage *passage, struct ron_gate *gate,
			      struct qspinlock *lock)
{
	struct lt_config *config = passage->config;
	unsigned int position = config->position_of[smp_processor_id()];
	bool queued = !ron_try_acquire(&gate->queue);
	unsigned int next;

	if (queued) {
		/* Like the stock path, report only those who wait behind a waiter. */
		lt_trace_begin(lock, LCB_F_SPIN);
		wait_for_turn(passage, gate, position);
	}

	/*
	 * Choose the successor while the stock lock is still someone else's, so
	 * that the critical section pays for one remote store and no more. The
	 * successor's own use keeps the gate bound from here on.
	 */
	next = ron_reserve(&gate->queue, config->ring_size, position);
	if (next != RON_NOBODY)
		binding_leave(&gate->binding);

	take_stock_lock(lock);

	if (next == RON_NOBODY) {
		next = ron_leave(&gate->queue, config->ring_size, position);
		binding_leave(&gate->binding);
	}
	if (next != RON_NOBODY)
		grant(passage, next);

	this_cpu_inc(passage->named->counters->handovers);
	if (queued)
		lt_trace_end(lock, 0);
}

/* Runs in place of the stock slow path, with its arguments. */
static void ron_slowpath(struct qspinlock *lock, u32 stale_val)
{
	struct passage *passage = this_cpu_ptr(&passages);
	struct ron_gate *gate = gate_for(passage->config, lock);
	struct lt_watch *watch = &this_cpu_ptr(passage->config->stats)->gated;

	if (binding_enter(&gate->binding, (unsigned long)lock)) {
		if (!passage->joined)
			WRITE_ONCE(gate->named, passage->named);
		lt_watch_begin(watch, passage->named, lt_deadline(passage->named));
		pass_through_gate(passage, gate, lock);
		lt_check_deadline(passage->named, watch->deadline);
		lt_watch_end(watch);
	} else {
		this_cpu_inc(passage->named->counters->collisions);
		take_stock_lock(lock);
	}

	/* An interrupt may reuse the passage as soon as it is released. */
	barrier();
	WRITE_ONCE(passage->context, 0);
}

/*
 * The function that asked for the lock. probes/locks.bpf.c must find the same.
 * Unlike the other policies, RON also serves interrupts and any unwinder.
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
	struct lt_named_lock *named = lt_match_lock(config, LT_GATED_SPINLOCK, lock);

	/*
	 * Unwinding is slow, and locks outside the plan would pay for it too.
	 * Spare the first waiter; the others have time to kill anyway.
	 */
	if (!named && must_queue && (config->callers.kinds & BIT(LT_GATED_SPINLOCK)))
		named = lt_match_range(&config->callers, LT_GATED_SPINLOCK,
				       lock_caller(return_address));
	return named;
}

/* RON's part of the slow path's hook. Returns false if another policy may have the wait. */
bool ron_divert(struct lt_config *config, unsigned long parent_ip, struct ftrace_regs *fregs)
{
	struct qspinlock *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	u32 val = ftrace_regs_get_argument(fregs, 1);
	unsigned int context = 1 + interrupt_context_level();
	struct passage *passage = this_cpu_ptr(&passages);
	struct ron_gate *gate;

	if (passage->context == context)
		return true;
	if (passage->context || in_nmi()) {
		this_cpu_inc(config->stats->nested);
		return true;
	}

	/* An interrupt before this store finishes its own passage first. */
	WRITE_ONCE(passage->context, context);
	barrier();

	/*
	 * While a gate is in use, all who want its lock join it, however they
	 * got here. Otherwise the whole gate would get one turn for each round
	 * of the stock queue.
	 */
	gate = gate_for(config, lock);
	passage->named = binding_in_use_for(&gate->binding, (unsigned long)lock) ?
			 READ_ONCE(gate->named) : NULL;
	passage->joined = passage->named;
	if (!passage->joined)
		passage->named = match(config, lock, parent_ip, val != _Q_LOCKED_VAL);

	if (!passage->named || READ_ONCE(passage->named->stopped)) {
		barrier();
		WRITE_ONCE(passage->context, 0);
		return false;
	}

	passage->config = config;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ron_slowpath);
	return true;
}

int ron_make_gates(struct lt_config *config)
{
	size_t gate_size = L1_CACHE_ALIGN(sizeof(struct ron_gate) +
					  RON_WORDS(nr_cpu_ids) * sizeof(struct lt_word));

	config->ron = vzalloc(struct_size(config->ron, gates, gate_size << RON_GATE_BITS));
	if (!config->ron)
		return -ENOMEM;
	config->ron->gate_size = gate_size;
	return 0;
}

void ron_free_gates(struct lt_config *config)
{
	vfree(config->ron);
}
