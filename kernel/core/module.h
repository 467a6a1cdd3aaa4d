/* SPDX-License-Identifier: GPL-2.0-only */
/* A configuration, which is one applied plan, and its counters. All the policies share these. */
#ifndef LOCKTUNE_MODULE_H
#define LOCKTUNE_MODULE_H

#include <linux/list.h>
#include <linux/percpu.h>
#include <linux/rcupdate.h>
#include <linux/seq_file.h>
#include <linux/timer.h>

#include "compat.h"
#include "contest.h"
#include "parameters.h"
#include "tracing.h"

/* The locktune command reads these limits, to refuse a plan before it loads the module. */
#define LT_MAX_LOCKS		64
#define LT_MAX_RANGES		256
#define LT_MAX_SHAPES		32
#define LT_MAX_SHAPE_LOADS	4
#define LT_MAX_NAME		127
#define LT_MAX_WAIT_MS		600000
#define LT_MAX_CONFIG_BYTES	131072

/* The default bound on a wait is half of what the kernel reports as a soft lockup. */
#define LT_DEFAULT_WAIT_MS	10000

/* In a guest, spinlocks return to stock once this share of a second is lost to the host. */
#define LT_MAX_LOST_PERCENT	2
/* In a guest, a spinlock's waiter leaves its RON queue after this long, as a stock one would halt. */
#define LT_GUEST_SPIN_NS	1000000

#define LT_NO_POSITION		UINT_MAX
/* Each CPU keeps handover costs for this many predecessors. Larger rings get a sample. */
#define LT_PAIR_SLOTS		128
/* Each CPU remembers the shapes of 2^LT_KNOWN_LOCK_BITS locks. */
#define LT_KNOWN_LOCK_BITS	4
/* Batch sizes are counted in buckets of 1, 2, 3-4, and so on up to 33-64 sections. */
#define LT_BATCH_BUCKETS	7

/* The index of each policy in lt_policies[]. */
enum lt_policy {
	LT_RON,
	LT_CST,
	LT_TCLOCK,
	LT_POLICIES
};

enum lt_kind {
	LT_SPINLOCK,
	LT_MUTEX,
	LT_RWSEM,
	LT_KINDS
};

/* The locks that a plan can name as a field of the running task. */
enum lt_task_lock {
	LT_TASK_FILES,
	LT_TASK_SIGHAND,
	LT_TASK_PAGE_TABLE,
	LT_TASK_MMAP,
	LT_TASK_LOCKS
};

/* What a delegated section can see of the task that runs it. */
enum lt_share {
	LT_SHARE_CREDENTIALS,
	LT_SHARE_FILES,
	LT_SHARE_MM,
	LT_SHARE_NAMESPACES,
	LT_SHARE_CGROUP,
	LT_SHARE_ALLOCATOR,
	LT_SHARES
};

/* Why a wait on a planned lock was left to the stock path. */
enum lt_fallback {
	LT_FALLBACK_SECTION,
	LT_FALLBACK_CONTEXT,
	LT_FALLBACK_FULL,
	LT_FALLBACK_TIMEOUT,
	LT_FALLBACK_SIGNAL,
	LT_FALLBACK_IDENTITY,
	LT_FALLBACK_ASIDE,
	LT_FALLBACK_PREEMPTED,
	LT_FALLBACKS
};

/* Why a lock went back to stock. The locktune command reads these numbers. */
enum lt_stop {
	LT_STOP_NONE,
	LT_STOP_CONTEXT,	/* a delegated section broke the rules */
	LT_STOP_OVERDUE,
	LT_STOP_LEASE,
	LT_STOP_HOST,		/* the guest lost too much time to its host */
};

/* A wait that the watchdog checks. The deadline is in jiffies, or 0 while there is no wait. */
struct lt_watch {
	unsigned long deadline;
	struct lt_named_lock *named;
};

struct lt_cost {
	u64 samples;
	u64 total_ns;
};

/* One CPU's counters for one lock. Every member must be a u64: they are summed as an array. */
struct lt_counters {
	u64 handovers;	/* contended acquisitions that came through a queue */
	u64 ordered;	/* those whose turn the ring decided */
	u64 collisions;	/* waits that fell back because the queue served another lock */
	struct lt_cost cost;
	u64 combined;	/* sections that another thread started */
	u64 local;	/* turns that stayed on their node */
	u64 parks;	/* times that a waiter went to sleep */
	u64 sent_home;	/* combined sections that finished on their own thread */
	u64 batches[LT_BATCH_BUCKETS];
	u64 fallbacks[LT_FALLBACKS];
};

/* The cost of the handovers that one CPU received from @from_cpu. */
struct lt_pair {
	unsigned int from_cpu;
	struct lt_cost cost;
};

/* A lock whose shape has been looked at. @named is NULL if the plan has no such shape. */
struct lt_known_lock {
	const void *lock;
	struct lt_named_lock *named;
	int uses_left;
};

struct lt_cpu_stats {
	long inside;	/* references to the configuration taken here, less those dropped */
	u64 nested;	/* spinlock waits left alone: this CPU was already queued, or in NMI */
	struct lt_counters locks[LT_MAX_LOCKS];
	int untimed_waits[LT_MAX_LOCKS];	/* before the next wait that is timed */
	struct lt_pair pairs[LT_PAIR_SLOTS];
	struct lt_known_lock known_locks[1 << LT_KNOWN_LOCK_BITS];
};

/* One lock of the plan. It may stand for many instances, such as every task's file_lock. */
struct lt_named_lock {
	struct lt_config *config;
	struct lt_counters __percpu *counters;
	int __percpu *untimed_waits;
	enum lt_policy policy;
	unsigned int kinds;	/* bits of enum lt_kind */
	unsigned long hooks;	/* bits of enum lt_hook */
	unsigned int shares;	/* bits of enum lt_share */
	struct lt_parameters parameters;
	unsigned int max_wait_ms;
	unsigned long max_wait_jiffies;
	enum lt_stop stopped;
	bool announced;		/* the log has said why it stopped */
	bool never_aside;	/* its policy is used even where that loses */
	bool gone;		/* the module that it lived in was unloaded */
	char name[LT_MAX_NAME + 1];
};

/* A range of addresses, of locks or of code, that belongs to @named. The end is excluded. */
struct lt_range {
	unsigned long start;
	unsigned long end;
	unsigned long reach;	/* the highest end of this range and those before it */
	struct lt_named_lock *named;
	bool out_of_order;	/* this section overlaps another lock without nesting */
};

/* Ranges in the order of their starts. They may overlap. */
struct lt_ranges {
	unsigned int count;
	unsigned int kinds;	/* those of all the locks that the entries belong to */
	/* The entries' starts again, for a binary search. The unused ones are ULONG_MAX. */
	unsigned long starts[LT_MAX_RANGES];
	struct lt_range entries[LT_MAX_RANGES];
};

/* Leads from a lock to an address: @loads times add an offset and load, and then add one more. */
struct lt_path {
	unsigned int loads;
	int offsets[LT_MAX_SHAPE_LOADS + 1];
};

/* A lock is a field of some type if two paths lead from it to the same address. */
struct lt_shape {
	struct lt_path paths[2];
	struct lt_named_lock *named;
};

/* The time that a guest's CPUs had lost in all, and when that was. */
struct lt_lost_time {
	u64 ns;
	unsigned long at_jiffies;
};

/* One applied plan. A new plan replaces the whole of it, under RCU. */
struct lt_config {
	struct lt_cpu_stats __percpu *stats;
	void *queues[LT_POLICIES];	/* each policy's state, or NULL if no lock uses it */

	bool in_guest;			/* the host may preempt a spinlock's waiter */
	unsigned int shape_kinds;	/* those of all the locks that @shapes belong to */
	unsigned int ring_size;
	unsigned int *cpu_at;		/* by ring position */
	unsigned int *position_of;	/* by CPU */

	struct lt_named_lock *task_locks[LT_TASK_LOCKS];
	struct lt_ranges addresses;
	struct lt_ranges callers;
	struct lt_ranges sections;
	unsigned int nr_shapes;
	struct lt_shape shapes[LT_MAX_SHAPES];

	unsigned int nr_locks;
	struct lt_named_lock locks[LT_MAX_LOCKS];
	unsigned long hooks;		/* bits of enum lt_hook */
	char *text;			/* the configuration as it was written */
	struct timer_list watchdog;
	struct lt_lost_time lost;
	struct list_head retired;

	struct lt_contest contests[1 << LT_CONTEST_BITS];
};

/* The active configuration, or NULL. Readers protect it by keeping preemption off. */
extern struct lt_config __rcu *lt_active;

/**
 * lt_config_get() - Keep a configuration, and its hooks, past the end of an RCU section.
 * @config: The configuration that the caller has just read from lt_active.
 */
static inline void lt_config_get(struct lt_config *config)
{
	this_cpu_inc(config->stats->inside);
}

/**
 * lt_config_put() - Drop the reference that lt_config_get() took.
 * @config: The configuration.
 *
 * Context: The caller must not sleep until it has left the module's code, because only an
 * RCU Tasks grace period now keeps the module loaded.
 */
static inline void lt_config_put(struct lt_config *config)
{
	barrier();
	this_cpu_dec(config->stats->inside);
}

/**
 * lt_range_holds() - Test whether an address is in a range.
 * @range: The range, which is emptied if its module is unloaded.
 * @address: The address.
 *
 * Return: True if it is.
 */
static inline bool lt_range_holds(const struct lt_range *range, unsigned long address)
{
	return address >= range->start && address < READ_ONCE(range->end);
}

/* active.c */
int lt_activate(struct lt_config *config);
void lt_deactivate(void);
void lt_forget_module(const struct module *mod);
void lt_show(struct seq_file *file, void (*show)(struct seq_file *, const struct lt_config *));
void lt_show_hooks_and_draining(struct seq_file *file);

/* config.c */
extern const char * const lt_kind_names[LT_KINDS];
struct lt_config *lt_config_parse(const char *text);
void lt_config_free(struct lt_config *config);
void lt_config_forget_module(struct lt_config *config, const struct module *mod);

/* host.c */
void lt_host_watch_begin(struct lt_config *config);
void lt_host_watch_check(struct lt_config *config);

/* shapes.c */
struct lt_named_lock *lt_match_shape(const struct lt_config *config, enum lt_kind kind, const void *lock);

/* stats.c */
void lt_show_locks(struct seq_file *file, const struct lt_config *config);
void lt_show_pairs(struct seq_file *file, const struct lt_config *config);

#endif /* LOCKTUNE_MODULE_H */
