/* SPDX-License-Identifier: GPL-2.0-only */
/* One applied plan, and its counters: what all the policies share. */
#ifndef LOCKTUNE_MODULE_H
#define LOCKTUNE_MODULE_H

#include <linux/list.h>
#include <linux/percpu.h>
#include <linux/rcupdate.h>
#include <linux/seq_file.h>
#include <linux/timer.h>

#include "parameters.h"
#include "tracing.h"

/* src/apply states the same limits, to refuse a plan before loading. */
#define LT_MAX_LOCKS		64
#define LT_MAX_RANGES		256
#define LT_MAX_NAME		127
#define LT_MAX_WAIT_MS		600000
#define LT_MAX_CONFIG_BYTES	(128 * 1024)

/* Half of what the kernel calls a soft lockup. */
#define LT_DEFAULT_WAIT_MS	10000

#define LT_NO_POSITION		UINT_MAX
/* Predecessors that each CPU keeps costs for; larger rings get a sample. */
#define LT_PAIR_SLOTS		128
/* Batches of 1, 2, 3-4, and so on up to 33-64 sections. */
#define LT_BATCH_BUCKETS	7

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
	LT_KINDS,
	/* Shares a hook with LT_SPINLOCK, but not its locks. */
	LT_GATED_SPINLOCK = LT_KINDS,
};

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
	LT_FALLBACKS
};

/* Why a lock went back to stock. src/apply/counters.rs reads these numbers. */
enum lt_stop {
	LT_STOP_NONE,
	LT_STOP_CONTEXT,	/* a delegated section broke the rules */
	LT_STOP_OVERDUE,
	LT_STOP_LEASE,
};

/* A wait that is under way, unless the deadline is 0. */
struct lt_watch {
	unsigned long deadline;
	struct lt_named_lock *named;
};

struct lt_cost {
	u64 samples;
	u64 total_ns;
};

/* Nothing but u64s: they are summed as an array. */
struct lt_counters {
	u64 handovers;	/* contended acquisitions that came through a queue */
	u64 ordered;	/* those whose turn the ring decided */
	u64 collisions;	/* sent to the stock path: the queue served another lock */
	struct lt_cost cost;
	u64 combined;	/* sections that another thread started */
	u64 local;	/* turns that stayed on their node */
	u64 parks;
	u64 sent_home;	/* combined sections that finished on their own thread */
	u64 batches[LT_BATCH_BUCKETS];
	u64 fallbacks[LT_FALLBACKS];
};

struct lt_pair {
	unsigned int from_cpu;
	struct lt_cost cost;
};

struct lt_cpu_stats {
	long inside;	/* tasks that entered CST or TCLocks here, less those that left here */
	u64 nested;	/* slow paths left alone: this CPU was in a gate, or in NMI */
	struct lt_watch gated;	/* this CPU's wait in a RON gate */
	struct lt_counters locks[LT_MAX_LOCKS];
	struct lt_pair pairs[LT_PAIR_SLOTS];
};

struct lt_named_lock {
	struct lt_config *config;
	struct lt_counters __percpu *counters;
	enum lt_policy policy;
	unsigned int kinds;	/* bits of enum lt_kind */
	unsigned int shares;	/* bits of enum lt_share */
	struct lt_parameters parameters;
	unsigned int max_wait_ms;
	unsigned long max_wait_jiffies;
	enum lt_stop stopped;
	bool announced;		/* the log has said why it stopped */
	bool gone;		/* the module that it lived in was unloaded */
	char name[LT_MAX_NAME + 1];
};

struct lt_range {
	unsigned long start;
	unsigned long end;
	struct lt_named_lock *named;
	bool out_of_order;	/* of a section: it overlaps another lock without nesting */
};

struct lt_ranges {
	unsigned int count;
	unsigned int kinds;	/* of all the locks that they select */
	struct lt_range entries[LT_MAX_RANGES];
};

/* It is replaced as a whole. */
struct lt_config {
	struct lt_cpu_stats __percpu *stats;
	/* Each policy's queues; NULL unless a lock has that policy. */
	struct ron_gates *ron;
	struct cst_queues *cst;
	struct tclock_queues *tclock;

	unsigned int ring_size;
	unsigned int *cpu_at;		/* by ring position */
	unsigned int *position_of;	/* by CPU */

	struct lt_named_lock *task_locks[LT_TASK_LOCKS];
	struct lt_ranges addresses;
	struct lt_ranges callers;
	struct lt_ranges sections;

	unsigned int nr_locks;
	struct lt_named_lock locks[LT_MAX_LOCKS];
	unsigned long hooks;		/* bits of enum lt_hook */
	char *text;			/* as it was written */
	struct timer_list watchdog;
	struct list_head retired;
};

/* Readers run with preemption off, which is all that RCU asks of them. */
extern struct lt_config __rcu *lt_active;

/* Keeps @config, and its hooks, past the end of the caller's RCU section. */
static inline void lt_config_get(struct lt_config *config)
{
	this_cpu_inc(config->stats->inside);
}

/* The caller must not sleep before it has left the module's code. */
static inline void lt_config_put(struct lt_config *config)
{
	barrier();
	this_cpu_dec(config->stats->inside);
}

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
extern const char * const lt_policy_names[LT_POLICIES];
struct lt_config *lt_config_parse(const char *text);
void lt_config_free(struct lt_config *config);
void lt_config_forget_module(struct lt_config *config, const struct module *mod);

/* match.c */
struct lt_named_lock *lt_match_lock(const struct lt_config *config, enum lt_kind kind,
				    const void *lock);
struct lt_named_lock *lt_match_range(const struct lt_ranges *ranges, enum lt_kind kind,
				     unsigned long address);
const struct lt_range *lt_match_section(const struct lt_named_lock *named, unsigned long caller);

/* stats.c */
u64 lt_sample_clock(void);
s64 lt_record_cost(const struct lt_named_lock *named, u64 started_ns);
void lt_show_locks(struct seq_file *file, const struct lt_config *config);
void lt_show_pairs(struct seq_file *file, const struct lt_config *config);

#endif /* LOCKTUNE_MODULE_H */
