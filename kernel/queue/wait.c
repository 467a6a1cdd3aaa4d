// SPDX-License-Identifier: GPL-2.0-only
/* How a task waits in a queue: the kernel's side of locks/waiter.h. */
#include <linux/cpumask.h>
#include <linux/jiffies.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "queue.h"

/*
 * A spinlock waiter spins in a queue for long enough to see a few of the longest batches.
 * Then it falls back to the stock lock, where it goes on spinning.
 */
#define SPINLOCK_SPIN_NS	(2 * NSEC_PER_MSEC)
/* A waiter that may sleep first spins for several times the cost of a sleep and a wake-up. */
#define SLEEPER_SPIN_NS		(50 * NSEC_PER_USEC)
#define SLEEPER_PARK_NS		(10 * NSEC_PER_MSEC)

/* A pool is sized for at least this many CPUs, as small machines have the most sleepers per CPU. */
#define POOL_MIN_CPUS		16
#define POOL_PROBES		64

/**
 * lt_pool_init() - Allocate a pool of waits.
 * @pool: A zeroed pool.
 * @wait_size: The size of the policy's wait, which begins with a struct lt_wait.
 * @per_cpu: How many waits to allocate for each CPU.
 *
 * Return: 0, or -ENOMEM.
 */
int lt_pool_init(struct lt_wait_pool *pool, size_t wait_size, unsigned int per_cpu)
{
	unsigned int count = per_cpu * max_t(unsigned int, num_present_cpus(), POOL_MIN_CPUS);

	pool->waits = vzalloc(array_size(count, wait_size));
	if (!pool->waits)
		return -ENOMEM;
	pool->wait_size = wait_size;
	pool->per_cpu = per_cpu;
	pool->count = count;
	return 0;
}

/**
 * lt_pool_free() - Free a pool of waits.
 * @pool: The pool. It may still be zeroed.
 */
void lt_pool_free(struct lt_wait_pool *pool)
{
	vfree(pool->waits);
}

/**
 * lt_pool_check_waits() - Check every wait in a pool against its deadline.
 * @pool: The pool.
 */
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

/**
 * lt_own_slot() - Get this CPU's preferred slot in a wait set.
 * @config: The configuration.
 *
 * Return: The CPU's position in the ring, scaled to LT_SLOTS.
 */
unsigned int lt_own_slot(const struct lt_config *config)
{
	return config->position_of[smp_processor_id()] * LT_SLOTS / config->ring_size;
}

/**
 * lt_wait_begin() - Take a wait from a pool, and fill it in for the current thread.
 * @pool: The policy's pool.
 * @request: The diverted call.
 * @progress: The record of the queue that the thread will wait in.
 *
 * Return: The wait, or NULL if the pool is exhausted, which is counted as a fallback.
 */
noinline struct lt_wait *lt_wait_begin(struct lt_wait_pool *pool, const struct lt_request *request,
				       const struct lt_progress *progress)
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
	wait->progress = progress;
	wait->waited = false;
	lt_watch_begin(&wait->watch, request->named, request->deadline);

	waiter = lt_waiter_of(wait);
	waiter->lock = request->lock;
	waiter->position = lt_own_slot(request->named->config);
	waiter->slot = waiter->position;
	waiter->spin_ns = request->named->parameters.spin_ns ?:
			  sleeper ? SLEEPER_SPIN_NS : SPINLOCK_SPIN_NS;
	waiter->park_ns = sleeper ? SLEEPER_PARK_NS : 0;
	waiter->may_sleep = sleeper;
	return wait;
}

/**
 * lt_wait_end() - Return a wait to its pool.
 * @wait: What lt_wait_begin() returned.
 */
void lt_wait_end(struct lt_wait *wait)
{
	lt_watch_end(&wait->watch);
	lt_write_release(&wait->taken, 0);
}

/**
 * lt_count_wait_fallback() - Count a wait that ended in VERDICT_FALL_BACK, under its cause.
 * @wait: The wait.
 * @head: The head word of its queue.
 */
void lt_count_wait_fallback(const struct lt_wait *wait, struct lt_word *head)
{
	const struct lt_request *request = &wait->request;
	enum lt_fallback cause = wait->waited ? LT_FALLBACK_TIMEOUT : LT_FALLBACK_FULL;

	if (serves_other_lock(head, request->lock)) {
		this_cpu_inc(request->named->counters->collisions);
		return;
	}
	if (request->kind != LT_SPINLOCK &&
	    signal_pending_state(request->arguments[0], wait->thread))
		cause = LT_FALLBACK_SIGNAL;
	lt_count_fallback(request->named, cause);
}

/**
 * lt_spin_while() - Spin while a waiter's state has some value.
 * @word: The state of a waiter in a pool.
 * @value: The value to wait out.
 * @ns: Roughly the longest time to wait while the queue stands still.
 *
 * As a stock waiter spins while the holder runs, this one does while its queue moves. A lap
 * of many CPUs can take longer than @ns, and waking them all would cost more than it. A
 * waiter that may sleep stops early if its CPU needs to reschedule.
 *
 * Return: The value that was read last, with acquire ordering.
 */
unsigned long lt_spin_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	struct lt_waiter *waiter = container_of(word, struct lt_waiter, state);
	struct lt_wait *wait = lt_wait_of(waiter);
	unsigned long moved = lt_now_ns(), found;

	wait->waited = true;
	while ((found = lt_read_acquire(word)) == value) {
		if ((long)(lt_now_ns() - moved) >= (long)ns) {
			moved = READ_ONCE(wait->progress->ns);
			/* Another CPU's clock may be ahead of this one's. */
			if (abs((long)(lt_now_ns() - moved)) >= ns)
				break;
		}
		cpu_relax();
		/* As in the CST paper, park once the CPU has other work. */
		if (waiter->may_sleep && need_resched())
			break;
	}
	return found;
}

/**
 * lt_yield_while() - Wait without sleeping while a waiter's state has some value.
 * @word: The state of a waiter in a pool.
 * @value: The value to wait out.
 * @ns: Roughly the longest time to wait.
 *
 * In the kernel only spinlock waiters do not sleep. They may not yield either, so this
 * spins.
 *
 * Return: The value that was read last, with acquire ordering.
 */
unsigned long lt_yield_while(struct lt_word *word, unsigned long value, unsigned long ns)
{
	return lt_spin_while(word, value, ns);
}

/**
 * lt_sleep_while() - Sleep while a waiter's state has some value.
 * @waiter: The current thread's waiter.
 * @value: The value to wait out.
 * @ns: Roughly the longest time to wait.
 *
 * A signal ends the sleep if it would have ended the stock wait.
 *
 * Return: The waiter's state, read with acquire ordering.
 */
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

/**
 * lt_wake() - Wake the thread of a waiter.
 * @waiter: The waiter.
 *
 * The waiter may have left, and its entry gone to another task, which takes this as a
 * spurious wake-up. Neither task can be freed while preemption is off.
 */
void lt_wake(struct lt_waiter *waiter)
{
	wake_up_process(READ_ONCE(lt_wait_of(waiter)->thread));
}

/**
 * lt_lock_is_free() - Test whether a waiter's lock is free, without writing to it.
 * @waiter: The waiter.
 *
 * Return: The answer, which may be out of date at once.
 */
bool lt_lock_is_free(struct lt_waiter *waiter)
{
	return lt_stock_is_free(&lt_wait_of(waiter)->request);
}

/**
 * lt_overdue() - Note that a waiter was claimed long ago, and still has no verdict.
 * @waiter: The current thread's waiter.
 *
 * A claimed waiter in effect has the lock, so a signal can no longer end its wait. From now
 * on it sleeps uninterruptibly.
 */
void lt_overdue(struct lt_waiter *waiter)
{
	lt_wait_of(waiter)->sleep_state = TASK_UNINTERRUPTIBLE;
}

/**
 * lt_zalloc() - Allocate zeroed, aligned memory on the local node, without sleeping.
 * @bytes: The size.
 *
 * Return: The memory, or NULL.
 */
void *lt_zalloc(unsigned long bytes)
{
	/* kmalloc() aligns a size that is a power of two. */
	return kzalloc_node(roundup_pow_of_two(bytes), GFP_NOWAIT | __GFP_NOWARN, numa_mem_id());
}
