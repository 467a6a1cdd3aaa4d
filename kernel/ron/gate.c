// SPDX-License-Identifier: GPL-2.0-only
/*
 * A RON queue in front of the queued-spinlock slow path.
 *
 * The stock lock still provides exclusion; the gate only decides who may ask
 * for it next. Unlock is a plain byte store that cannot be hooked, so a waiter
 * passes the gate on when it has *taken* the stock lock:
 *
 *   slow path -> ron_hook() -> wait for the gate -> stock slow path -> grant
 *
 * It follows that gated and ungated waiters can mix freely, which makes the
 * stock queue a safe answer to every doubt, and that a gate is never held while
 * its holder waits for a different lock, except from an interrupt, just as a
 * place in the stock queue is.
 *
 * Runqueue, printk and allocator locks all come through here. Nothing in this
 * file may take a lock, allocate or print.
 */
#include <linux/ftrace.h>
#include <linux/hash.h>
#include <linux/spinlock.h>
#include <linux/timekeeping.h>
#include <trace/events/lock.h>

#include "internal.h"

#ifndef HAVE_CONTENTION_TRACEPOINTS /* tracers then miss the waiters in a gate */
#define trace_contention_begin(...) do { } while (0)
#define trace_contention_end(...) do { } while (0)
#endif

#ifdef CONFIG_PARAVIRT_SPINLOCKS
#define stock_slowpath native_queued_spin_lock_slowpath
#else
#define stock_slowpath queued_spin_lock_slowpath
#endif

#ifndef ftrace_regs_set_instruction_pointer /* before Linux 6.2 */
#define ftrace_regs_set_instruction_pointer ftrace_instruction_pointer_set
#define ftrace_regs_get_argument(fregs, n) regs_get_kernel_argument(&(fregs)->regs, n)
#endif

/* Reading the clock delays the handover, so only this share is timed. */
#define SAMPLE_PERIOD 16

/* What a predecessor writes. It has a line to itself. */
struct mailbox {
	struct ron_waiter waiter;
	unsigned int from_cpu;
	u64 sent_ns;	/* zero unless this grant is timed */
};

/* A CPU is in one gate at a time: it has only one position on the ring. */
struct passage {
	unsigned int context;	/* 1 + interrupt_context_level(), or 0 outside */
	unsigned int grants;
	int lock;
	bool joined;		/* lock came from the gate, not from a match */
	struct ron_config *config;
};

static DEFINE_PER_CPU_SHARED_ALIGNED(struct mailbox, mailboxes);
static DEFINE_PER_CPU(struct passage, passages);

static struct ron_gate *gate_for(const struct ron_config *config, struct qspinlock *lock)
{
	return config->gates + hash_ptr(lock, RON_GATE_BITS) * config->gate_size;
}

static void add_cost(struct ron_cost *cost, u64 ns)
{
	cost->samples++;
	cost->total_ns += ns;
}

static void record_cost(const struct passage *passage, const struct mailbox *mailbox)
{
	struct ron_cpu_stats *stats = this_cpu_ptr(passage->config->stats);
	struct ron_pair *pair = &stats->pairs[mailbox->from_cpu % RON_PAIR_SLOTS];
	s64 ns = ktime_get_mono_fast_ns() - mailbox->sent_ns;

	/* The fast clock can step back a little while timekeeping is updated. */
	if (ns < 0)
		return;

	add_cost(&stats->locks[passage->lock].cost, ns);
	if (!pair->cost.samples)
		pair->from_cpu = mailbox->from_cpu;
	if (pair->from_cpu == mailbox->from_cpu)
		add_cost(&pair->cost, ns);
}

static void wait_for_turn(const struct passage *passage, struct ron_gate *gate,
			  unsigned int position)
{
	struct mailbox *mailbox = this_cpu_ptr(&mailboxes);

	if (!ron_acquire(&gate->queue, position, &mailbox->waiter))
		return;

	if (mailbox->sent_ns)
		record_cost(passage, mailbox);
	this_cpu_inc(passage->config->stats->locks[passage->lock].ordered);
}

static void grant(struct passage *passage, unsigned int position)
{
	struct mailbox *mailbox = per_cpu_ptr(&mailboxes, passage->config->cpu_at[position]);
	u64 now = passage->grants++ % SAMPLE_PERIOD ? 0 : ktime_get_mono_fast_ns();

	mailbox->from_cpu = smp_processor_id();
	mailbox->sent_ns = now;
	ron_grant(&mailbox->waiter);
}

/*
 * A direct call, as IBT requires. It reaches ron_hook() once more, which lets
 * it through. Inlined, because lock tracers skip exactly one frame of ours.
 */
static __always_inline void take_stock_lock(struct qspinlock *lock)
{
	if (!queued_spin_trylock(lock))
		stock_slowpath(lock, atomic_read(&lock->val));
}

static __always_inline void pass_through_gate(struct passage *passage, struct ron_gate *gate,
					      struct qspinlock *lock)
{
	struct ron_config *config = passage->config;
	unsigned int position = config->position_of[smp_processor_id()];
	bool queued = !ron_try_acquire(&gate->queue);
	unsigned int next;

	if (queued) {
		/* Like the stock path, report only those who wait behind a waiter. */
		trace_contention_begin(lock, LCB_F_SPIN);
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

	this_cpu_inc(config->stats->locks[passage->lock].handovers);
	if (queued)
		trace_contention_end(lock, 0);
}

/* Runs in place of the stock slow path, with its arguments. */
static void ron_slowpath(struct qspinlock *lock, u32 stale_val)
{
	struct passage *passage = this_cpu_ptr(&passages);
	struct ron_gate *gate = gate_for(passage->config, lock);

	if (binding_enter(&gate->binding, (unsigned long)lock)) {
		if (!passage->joined)
			WRITE_ONCE(gate->lock, passage->lock);
		pass_through_gate(passage, gate, lock);
	} else {
		this_cpu_inc(passage->config->stats->locks[passage->lock].collisions);
		take_stock_lock(lock);
	}

	/* An interrupt may reuse the passage as soon as it is released. */
	barrier();
	WRITE_ONCE(passage->context, 0);
}

static void ron_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
		     struct ftrace_regs *fregs)
{
	struct qspinlock *lock = (void *)ftrace_regs_get_argument(fregs, 0);
	u32 val = ftrace_regs_get_argument(fregs, 1);
	unsigned int context = 1 + interrupt_context_level();
	struct ron_config *config;
	struct passage *passage;
	struct ron_gate *gate;

	/* In these states a grace period would not wait for us. */
	if (preemptible() || !rcu_is_watching() || !cpu_online(smp_processor_id()))
		return;

	config = rcu_dereference_sched(ron_active);
	passage = this_cpu_ptr(&passages);
	if (!config || passage->context == context)
		return;
	if (passage->context || in_nmi()) {
		this_cpu_inc(config->stats->nested);
		return;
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
	passage->joined = binding_in_use_for(&gate->binding, (unsigned long)lock);
	if (passage->joined)
		passage->lock = READ_ONCE(gate->lock);
	else
		passage->lock = ron_match(config, lock, parent_ip, val != _Q_LOCKED_VAL);

	if (passage->lock == RON_NO_LOCK) {
		barrier();
		WRITE_ONCE(passage->context, 0);
		return;
	}

	passage->config = config;
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ron_slowpath);
}

static struct ftrace_ops hook_ops = {
	.func = ron_hook,
	/* PERMANENT: the ftrace_enabled sysctl must not undo a plan unnoticed. */
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

int ron_gate_install(void)
{
	char name[] = __stringify(stock_slowpath);
	int err;

#ifdef CONFIG_PARAVIRT_SPINLOCKS
	/* There waiters halt their vCPU; a gate would have them spin again. */
	if (pv_ops.lock.queued_spin_lock_slowpath != stock_slowpath)
		return -EOPNOTSUPP;
#endif

	err = ftrace_set_filter(&hook_ops, name, strlen(name), 1);
	if (!err)
		err = register_ftrace_function(&hook_ops);
	if (err)
		ftrace_free_filter(&hook_ops);
	return err;
}

void ron_gate_remove(void)
{
	/*
	 * Waiters that are in a gate drain without the hook. They cannot be
	 * preempted, so a grace period outlasts the last of them.
	 */
	unregister_ftrace_function(&hook_ops);
	synchronize_rcu();
	ftrace_free_filter(&hook_ops);
}
