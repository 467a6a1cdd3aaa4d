/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Sums kernel lock contention by lock and call site, for locks.bpf.c and slow_paths.bpf.c.
 *
 * Those programs run inside spinlock slow paths, so they use no map that takes
 * a lock: only arrays, probed by hand. What does not fit is counted as lost.
 */
#ifndef LOCK_WAITS_H
#define LOCK_WAITS_H

#include "lock_identity.h"
#include "workload.h"

#define SITE_BITS	10
#define WAIT_BITS	14
#define QUEUE_BITS	14
#define CALLER_BITS	8
#define WAIT_BUCKETS	32

/* Naming costs more than all the rest, so one result serves up to this many waits for a lock. */
#define MIN_REUSE	16
#define MAX_REUSE	128
#define STACK_DEPTH	9
#define MODULE_FRAMES	7

/* The offset of the spinlock in which an rwlock's waiters queue, in the kernel's struct qrwlock. */
#define RWLOCK_WAIT_LOCK 4

/* The text of locktune's module. It is variable, because the module can come and go under top. */
VARIABLE(struct extent, module_text);

struct site_key {
	__u64 lock;	/* what identify() returns */
	__u64 caller;
	__u64 flags;
};

struct site {
	struct site_key key;
	__u64 count;	/* zero while the slot is free */
	__u64 wait_ns;
	__u64 max_wait_ns;
	__u64 depth_sum;
	__u64 max_depth;
	__u64 histogram[WAIT_BUCKETS];	/* by floor(log2(ns)) */
};

struct wait {
	__u64 owner;	/* a mix of the task and @lock or the stack pointer; zero while the slot is free */
	__u64 since_ns;
	__u64 depth;
	struct site_key key;
	__u64 lock;
	__u64 return_address;	/* only for a wait that a kprobe saw */
};

struct known_caller {
	__u64 lock;
	__u64 identity;
	__u64 caller;
	__u32 uses_left;
	__u32 reuse;
};

struct cpu_state {
	__u64 lost;
	__u64 busy;
	/* The rwlock that this CPU is waiting for, if any. */
	__u64 rwlock;
	struct known_caller callers[1 << CALLER_BITS];
};

struct site_marks {
	__u8 slots[1 << SITE_BITS];
};

MAP(sites, BPF_MAP_TYPE_PERCPU_ARRAY, 1 << SITE_BITS, __u32, struct site);
/* Reading a slot copies it from every CPU, so the reader skips those that none has used. */
VARIABLE(struct site_marks, used_sites);
MAP(cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct cpu_state);
/* The waits in progress. All CPUs share them, because a sleeper may wake on another CPU. */
MAP(waits, BPF_MAP_TYPE_ARRAY, 1 << WAIT_BITS, __u32, struct wait);
/* The number of waiters, by a hash of the lock. Two contended locks rarely collide. */
MAP(queues, BPF_MAP_TYPE_ARRAY, 1 << QUEUE_BITS, __u32, __u64);

static __always_inline bool is_lock_code(__u64 address)
{
	return within(layout.spinlock_text, address) || within(layout.debug_wrapper, address) ||
	       within(layout.sleeping_text, address) || within(module_text, address);
}

/* Returns the first frame after the tracer's that is in no lock function and not in locktune. */
static __always_inline __u64 unwind_caller(void *context)
{
	__u64 frames[STACK_DEPTH + MODULE_FRAMES] = {};
	bool seen_lock_code = STARTS_IN_LOCK_CODE;

	if (module_text.end)
		bpf_get_stack(context, frames, sizeof(frames), SKIPPED_FRAMES);
	else
		bpf_get_stack(context, frames, STACK_DEPTH * sizeof(*frames), SKIPPED_FRAMES);
	for (int i = 0; i < STACK_DEPTH + MODULE_FRAMES && frames[i]; i++) {
		if (is_lock_code(frames[i]))
			seen_lock_code = true;
		else if (seen_lock_code)
			return frames[i];
	}
	return 0;
}

static __always_inline void name_wait(void *context, struct cpu_state *cpu, struct wait *wait)
{
	__u64 lock = wait->lock, now = wait->since_ns;
	struct known_caller *known = &cpu->callers[mix(lock) >> (64 - CALLER_BITS)];

	if (known->lock != lock || !known->uses_left) {
		/* A busy lock gives enough samples at a lower rate. */
		if (known->lock != lock)
			known->reuse = MIN_REUSE;
		else if (known->reuse < MAX_REUSE)
			known->reuse += MIN_REUSE;
		/* A random count cannot fall in step with the workload's loop. */
		known->uses_left = 1 + (mix(now) >> 32) % known->reuse;
		known->lock = lock;
		known->identity = identify(running_task(), lock, wait->key.flags);
		known->caller = unwind_caller(context);
	}
	known->uses_left--;
	wait->key.lock = known->identity;
	wait->key.caller = known->caller;
}

static __always_inline __u64 wait_owner(__u64 address)
{
	return mix(mix(bpf_get_current_task()) ^ address) | 1;
}

static __always_inline struct wait *find_wait(__u64 owner)
{
	for (__u32 step = 0; step < PROBES; step++) {
		struct wait *wait = slot(&waits, owner, step, WAIT_BITS);

		if (wait && wait->owner == owner)
			return wait;
	}
	return NULL;
}

/* Takes a slot for a new wait. The first usually serves, and each further one is a cache miss. */
static __always_inline struct wait *claim_wait(__u64 owner, __u64 *queue)
{
	for (__u32 step = 0; step < PROBES; step++) {
		struct wait *wait = slot(&waits, owner, step, WAIT_BITS);
		__u64 found;

		if (!wait)
			break;
		found = claim_word(&wait->owner, owner);
		if (!found)
			wait->depth = count_up(queue);
		/* A slot that we own already is from a missed end, and is still counted. */
		if (!found || found == owner)
			return wait;
	}
	return NULL;
}

static __always_inline struct site *find_site(const struct site_key *key)
{
	__u64 hash = mix(mix(key->lock + key->flags) ^ key->caller);

	for (__u32 step = 0; step < PROBES; step++) {
		struct site *site = slot(&sites, hash, step, SITE_BITS);

		if (!site)
			break;
		if (!site->count) {
			site->key = *key;
			used_sites.slots[index_of(hash, step, SITE_BITS)] = 1;
		}
		if (site->key.lock == key->lock && site->key.caller == key->caller &&
		    site->key.flags == key->flags)
			return site;
	}
	return NULL;
}

static __always_inline __u64 bucket_of(__u64 ns)
{
	__u64 bucket = 0;

	for (__u32 shift = WAIT_BUCKETS / 2; shift; shift /= 2) {
		if (ns >> shift) {
			ns >>= shift;
			bucket += shift;
		}
	}
	return bucket;
}

/* Returns the wait, or NULL if it is not to be timed. */
static __always_inline struct wait *begin_wait(void *context, __u64 owner, __u64 lock, __u64 flags)
{
	__u64 *queue = slot(&queues, mix(lock), 0, QUEUE_BITS);
	struct cpu_state *cpu = only_entry(&cpu_states);
	struct wait *wait;

	/* A wait in an rwlock's inner queue is a part of the wait for the rwlock. */
	if (!cpu || !queue || (cpu->rwlock && lock == cpu->rwlock + RWLOCK_WAIT_LOCK))
		return NULL;
	if (!may_sleep(flags) && flags & (LCB_F_READ | LCB_F_WRITE))
		cpu->rwlock = lock;

	/* Inside an interrupted end_wait(), this wait's end would be missed. */
	wait = cpu->busy ? NULL : claim_wait(owner, queue);
	if (!wait) {
		cpu->lost++;
		return NULL;
	}

	wait->since_ns = bpf_ktime_get_ns();
	wait->lock = lock;
	wait->key.flags = flags;
	name_wait(context, cpu, wait);
	return wait;
}

static __always_inline bool record_wait(const struct wait *wait)
{
	__u64 ns = bpf_ktime_get_ns() - wait->since_ns;
	struct site *site = find_site(&wait->key);

	if (!site)
		return false;

	site->wait_ns += ns;
	site->depth_sum += wait->depth;
	if (ns > site->max_wait_ns)
		site->max_wait_ns = ns;
	if (wait->depth > site->max_depth)
		site->max_depth = wait->depth;
	site->histogram[bucket_of(ns)]++;
	site->count++;
	return true;
}

/* @owner is that of the wait, which may not have been seen to begin. */
static __always_inline void end_wait(__u64 owner, bool was_timed)
{
	struct cpu_state *cpu = only_entry(&cpu_states);
	struct wait *wait = find_wait(owner);
	__u64 *queue = wait ? slot(&queues, mix(wait->lock), 0, QUEUE_BITS) : NULL;

	if (!cpu || !wait || !queue)
		return;

	/* The kernel does not re-enter a program, so sites has one writer. */
	cpu->busy++;
	if (!was_timed || !record_wait(wait))
		cpu->lost++;
	__sync_fetch_and_add(queue, -1);
	release_word(&wait->owner, owner);
	cpu->busy--;
}

#endif /* LOCK_WAITS_H */
