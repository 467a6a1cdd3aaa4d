// SPDX-License-Identifier: GPL-2.0-only
/* Decides from timed waits whether a lock's policy is used. This runs on the lock paths. */
#include <linux/moduleparam.h>

#include "aside.h"
#include "policy.h"

/* A random number of waits, of this many bits, lies between two that a CPU times. */
#define GAP_BITS 6
#define WINDOW_SAMPLES 32
/* The low bits of a window that hold its count. Every CPU may add to a full window once. */
#define COUNT_BITS 16
/* The windows for which a policy that keeps winning is used, before stock is timed again. */
#define TERM 256
/* For this many windows, a loss is put down to the policy, and not to a change in the load. */
#define PROBATION 4
#define MAX_REST 256

static bool step_aside __read_mostly = true;
module_param(step_aside, bool, 0644);
MODULE_PARM_DESC(step_aside, "Leave a lock to the stock path while its policy does not shorten the waits");

/*
 * About a quarter of those who ask for a busy stock mutex or rwsem get it at once, and no hook
 * sees that they had no wait. A batch leaves no such chances, and so has to do that much better.
 */
static u64 wait_to_beat(const struct lt_named_lock *named, u64 stock_ns)
{
	bool ends_barging = lt_policies[named->policy].delegates && named->kinds != BIT(LT_SPINLOCK);

	return ends_barging ? stock_ns - stock_ns / 4 : stock_ns;
}

static void judge_stock(const struct lt_named_lock *named, struct lt_contest *contest, u64 mean_ns)
{
	if (contest->windows_left) {
		contest->windows_left--;
	} else if (mean_ns >= LT_LONG_WAIT_NS) {
		contest->stock_wait_ns = wait_to_beat(named, mean_ns);
		contest->windows_left = TERM;
		WRITE_ONCE(contest->aside, false);
	}
}

static void judge_policy(struct lt_contest *contest, u64 mean_ns)
{
	u64 stock_ns = contest->stock_wait_ns, rest = 0;

	if (mean_ns < stock_ns && --contest->windows_left)
		return;
	/* It rests for one window for each percent that it has lost. */
	if (contest->windows_left > TERM - PROBATION)
		rest = 100 * (mean_ns - stock_ns) / (stock_ns + 1);
	contest->windows_left = min_t(u64, rest, MAX_REST);
	WRITE_ONCE(contest->aside, true);
}

static void close_window(const struct lt_named_lock *named, struct lt_contest *contest, u64 mean_ns)
{
	if (!READ_ONCE(step_aside) || named->never_aside) {
		contest->stock_wait_ns = 0;
		contest->windows_left = 0;
		WRITE_ONCE(contest->aside, false);
	} else if (contest->aside) {
		judge_stock(named, contest, mean_ns);
	} else {
		judge_policy(contest, mean_ns);
	}
}

/**
 * lt_judge_wait() - Finish timing a wait, and decide about its lock if that fills a window.
 * @named: The plan's entry for the lock.
 * @lock: The lock. It may have been freed, since only its address is used.
 * @started_ns: What lt_time_wait() returned, which was not 0.
 *
 * Context: Preemption is off. A race with another CPU can lose a sample, but only one CPU at
 * a time finds the window full.
 */
void lt_judge_wait(const struct lt_named_lock *named, const void *lock, u64 started_ns)
{
	struct lt_contest *contest = lt_contest_of(named, lock);
	u64 now = local_clock(), ns = now - started_ns, window, total_ns, mean_ns;
	bool was_aside;

	/* With a fixed gap, CPUs that are served in laps would all time the same lap. */
	this_cpu_write(*named->untimed_waits, hash_long(now, GAP_BITS));
	/* The wait may have begun on the other side, or on a CPU whose clock is ahead. */
	if (started_ns < READ_ONCE(contest->settled_ns) || now < started_ns)
		return;

	if (ns > READ_ONCE(contest->longest_ns))
		WRITE_ONCE(contest->longest_ns, ns);
	window = (ns << COUNT_BITS) + 1;
	window += atomic_long_fetch_add(window, &contest->window);
	if (window % BIT(COUNT_BITS) != WINDOW_SAMPLES)
		return;

	/* An interrupt can make any one wait long, so the longest is left out. */
	total_ns = window >> COUNT_BITS;
	total_ns -= min(total_ns, READ_ONCE(contest->longest_ns));
	mean_ns = total_ns / (WINDOW_SAMPLES - 1);
	was_aside = contest->aside;
	close_window(named, contest, mean_ns);
	WRITE_ONCE(contest->longest_ns, 0);
	/* For a lap or two after a change, waiters still meet those of the other side. */
	if (contest->aside != was_aside)
		WRITE_ONCE(contest->settled_ns, now + 2 * mean_ns);
	/* Pairs with the addition that fills the next window. */
	atomic_long_set_release(&contest->window, 0);
}
