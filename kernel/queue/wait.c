// SPDX-License-Identifier: GPL-2.0-only
/* How a task waits in a queue: the kernel's side of locks/waiter.h. */
#include <linux/cpumask.h>
#include <linux/jiffies.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "queue.h"

/* Room for a few batches of the longest kind. After it a stock waiter would still be spinning. */
#define SPINLOCK_SPIN_NS	(2 * NSEC_PER_MSEC)
/* Several times what a sleep and a wake-up cost. */
#define SLEEPER_SPIN_NS		(50 * NSEC_PER_USEC)
#define SLEEPER_REST_NS		(10 * NSEC_PER_MSEC)

/* Small machines have the most sleepers to a CPU. */
#define POOL_MIN_CPUS		16
#define POOL_PROBES		64

int lt_pool_init(struct lt_wait_pool *pool, size_t wait_size, unsigned int per_cpu)
{
	unsigned int count = per_cpu * max(num_present_cpus(), POOL_MIN_CPUS);

	pool->waits = vcalloc(count, wait_size);
	if (!pool->waits)
		return -ENOMEM;
	pool->wait_size = wait_size;
	pool->per_cpu = per_cpu;
	pool->count = count;
	return 0;
}

void lt_pool_free(struct lt_wait_pool *pool)
{
	vfree(pool->waits);
}

void lt_pool_check_waits(const struct lt_wait_pool *pool)
{
	unsigned int i;

	for (i = 0; i < pool->count; i++)
		lt_watch_check(&((struct lt_wait *)lt_pool_entry(pool, i))->watch);
}

/* Each CPU starts at its own entries, which stay in its cache. */
static struct lt_wait *take_from_pool(struct lt_wait_pool *pool)
{
	unsigned int first = smp_processor_id() * pool->per_cpu, i;

	for (i = 0; i < POOL_PROBES; i++) {
		struct lt_wait *wait = lt_pool_entry(pool, (first + i) % pool->count);

		if (!lt_read(&wait->taken) && !lt_cmpxchg(&wait->taken, 0, 1))
			return wait;
	}
	return NULL;
}

/* This CPU's place in the ring, scaled to a room. */
unsigned int lt_own_seat(const struct lt_config *config)
{
	return config->position_of[smp_processor_id()] * LT_SEATS / config->ring_size;
}

/* Returns NULL, and counts that, if there is no wait to be had. */
noinline struct lt_wait *lt_wait_begin(struct lt_wait_pool *pool, const struct lt_request *request)
{
	struct lt_wait *wait = take_from_pool(pool);
	bool sleeper = request->kind != LT_SPINLOCK;
	struct lt_waiter *waiter;

	if (!wait) {
		lt_count_fallback(request->named, LT_FALLBACK_FULL);
		return NULL;
	}

	WRITE_ONCE(wait->thread, current);
	wait->request = *request;
	wait->sleep_state = sleeper ? request->arguments[0] : TASK_RUNNING;
	wait->waited = false;
	lt_watch_begin(&wait->watch, request->named, request->deadline);

	waiter = lt_waiter_of(wait);
	waiter->lock = request->lock;
	waiter->position = lt_own_seat(request->named->config);
	waiter->slot = waiter->position;
	waiter->spin_ns = request->named->parameters.spin_ns ?:
			  sleeper ? SLEEPER_SPIN_NS : SPINLOCK_SPIN_NS;
	waiter->park_ns = sleeper ? SLEEPER_REST_NS : 0;
	waiter->may_sleep = sleeper;
	return wait;
}

void lt_wait_end(struct lt_wait *wait)
{
	lt_watch_end(&wait->watch);
	lt_write_release(&wait->taken, 0);
}

/* The wait ended in VERDICT_FALL_BACK. */
void lt_count_bypass(const struct lt_wait *wait)
{
	const struct lt_request *request = &wait->request;
	enum lt_fallback cause = wait->waited ? LT_FALLBACK_TIMEOUT : LT_FALLBACK_FULL;

	if (request->kind != LT_SPINLOCK &&
	    signal_pending_state(request->arguments[0], wait->thread))
		cause = LT_FALLBACK_SIGNAL;
	lt_count_fallback(request->named, cause);
}

unsigned long lt_spin_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	struct lt_waiter *waiter = container_of(word, struct lt_waiter, state);
	unsigned long started = lt_now_ns(), found;

	lt_wait_of(waiter)->waited = true;
	while ((found = lt_read_acquire(word)) == value && lt_now_ns() - started < ns) {
		/* CST's rule: park once the CPU has other work. */
		if (waiter->may_sleep && need_resched())
			break;
		cpu_relax();
	}
	return found;
}

/* Only spinlock waiters do not sleep, and they may not yield either. */
unsigned long lt_yield_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	return lt_spin_while(word, value, ns);
}

unsigned long lt_sleep_while(struct lt_waiter *waiter, unsigned long value, unsigned long ns)
{
	struct lt_wait *wait = lt_wait_of(waiter);
	/* The first jiffy may be nearly over. */
	long left = nsecs_to_jiffies(ns) + 1;

	this_cpu_inc(wait->request.named->counters->parks);
	preempt_enable();
	for (;;) {
		/* Pairs with the exchange in waiter_tell(). */
		set_current_state(wait->sleep_state);
		if (!left || lt_read(&waiter->state) != value ||
		    signal_pending_state(wait->sleep_state, current))
			break;
		left = schedule_timeout(left);
	}
	__set_current_state(TASK_RUNNING);
	preempt_disable();
	return lt_read_acquire(&waiter->state);
}

/*
 * The waiter may have left, and its entry gone to another task, which takes this
 * as a spurious wake-up. Neither task can be freed while preemption is off.
 */
void lt_wake(struct lt_waiter *waiter)
{
	wake_up_process(READ_ONCE(lt_wait_of(waiter)->thread));
}

bool lt_lock_is_free(struct lt_waiter *waiter)
{
	return lt_stock_is_free(&lt_wait_of(waiter)->request);
}

/* A claimed waiter has got the lock, in effect, so a signal can no longer end its wait. */
void lt_overdue(struct lt_waiter *waiter)
{
	lt_wait_of(waiter)->sleep_state = TASK_UNINTERRUPTIBLE;
}

/* Sizes that are a power of two come aligned. */
void *lt_zalloc(unsigned long bytes)
{
	return kzalloc_node(roundup_pow_of_two(bytes), GFP_NOWAIT | __GFP_NOWARN, numa_mem_id());
}
