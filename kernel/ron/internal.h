/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LOCKTUNE_RON_INTERNAL_H
#define LOCKTUNE_RON_INTERNAL_H

#include <linux/cache.h>
#include <linux/percpu.h>
#include <linux/rcupdate.h>
#include <linux/seq_file.h>

#include "binding.h"
#include "ron.h"

/* src/apply/ron.rs states the same limits, to refuse a plan before loading. */
#define RON_MAX_LOCKS		64
#define RON_MAX_RANGES		256
#define RON_MAX_NAME		127
#define RON_MAX_CONFIG_BYTES	(128 * 1024)

#define RON_GATE_BITS		10
/* Predecessors that each CPU keeps costs for; larger rings get a sample. */
#define RON_PAIR_SLOTS		128

/* An index into ron_config.locks, or this. */
#define RON_NO_LOCK		(-1)

enum ron_task_lock {
	RON_TASK_FILES,
	RON_TASK_SIGHAND,
	RON_TASK_PAGE_TABLE,
	RON_TASK_LOCKS
};

struct ron_cost {
	u64 samples;
	u64 total_ns;
};

struct ron_counters {
	u64 handovers;	/* contended acquisitions that came through a gate */
	u64 ordered;	/* those whose turn the ring decided */
	u64 collisions;	/* sent to the stock queue: the gate served another lock */
	struct ron_cost cost;
};

struct ron_pair {
	unsigned int from_cpu;
	struct ron_cost cost;
};

/* Written by its own CPU only, and by one context at a time. */
struct ron_cpu_stats {
	u64 nested;	/* slow paths left alone: this CPU was in a gate, or in NMI */
	struct ron_counters locks[RON_MAX_LOCKS];
	struct ron_pair pairs[RON_PAIR_SLOTS];
};

struct ron_range {
	unsigned long start;
	unsigned long end;
	int lock;
};

struct ron_ranges {
	unsigned int count;
	struct ron_range entries[RON_MAX_RANGES];
};

struct ron_named_lock {
	char name[RON_MAX_NAME + 1];
	bool gone;	/* the module that it lived in was unloaded */
};

struct ron_gate {
	struct binding binding;
	int lock;	/* whose counters a joining waiter uses */
	struct ron_lock queue;
};

/* One applied plan. It is replaced as a whole, under RCU. */
struct ron_config {
	void *gates;
	size_t gate_size;
	struct ron_cpu_stats __percpu *stats;

	unsigned int ring_size;
	unsigned int *cpu_at;		/* by ring position */
	unsigned int *position_of;	/* by CPU */

	int task_locks[RON_TASK_LOCKS];
	struct ron_ranges addresses;
	struct ron_ranges callers;

	unsigned int nr_locks;
	struct ron_named_lock locks[RON_MAX_LOCKS];
	char *text;			/* as it was written */
};

/* Readers run with preemption off, which is all that RCU asks of them. */
extern struct ron_config __rcu *ron_active;

struct qspinlock;

/* config.c */
struct ron_config *ron_config_parse(const char *text);
void ron_config_free(struct ron_config *config);
void ron_config_forget_module(struct ron_config *config, const struct module *mod);

/* gate.c */
int ron_gate_install(void);
void ron_gate_remove(void);

/* match.c */
int ron_match(const struct ron_config *config, struct qspinlock *lock,
	      unsigned long return_address, bool must_queue);

/* stats.c */
void ron_show_locks(struct seq_file *file, const struct ron_config *config);
void ron_show_pairs(struct seq_file *file, const struct ron_config *config);

#endif /* LOCKTUNE_RON_INTERNAL_H */
