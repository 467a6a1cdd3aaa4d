/* SPDX-License-Identifier: MIT */
/* What the files of the engine share. Times here are in picoseconds. */
#ifndef INTERNAL_H
#define INTERNAL_H

#include <err.h>
#include <stdlib.h>

#include "engine.h"

#define STORE_BUFFER_ENTRIES 64
#define SPUN_LINES 4

struct cpu_set {
	uint64_t words[MAX_CPUS / 64];
};

/* One CPU's request for a cache line. */
struct request {
	struct request *next;
	struct line *line;
	unsigned int cpu;
	bool for_write;
	/* No other request for the line is served meanwhile. */
	bool alone;
};

struct line {
	/* The CPU that may write to it, or -1 if it is shared. */
	int owner;
	bool closed;
	unsigned int in_flight;
	struct request *first, *last;
	struct cpu_set holders, spinners, asked[2];

	/* The rest is for the profile. */
	const void *address;
	struct line *older;
	long busy_since, busy_ps, transfers;
	/* The code that has asked for it most often, found by a majority vote. */
	void *code;
	long votes;
};

struct buffered_store {
	struct line *line;
	void *address;
	/* This is 0 for a plain store, whose value is in memory at once. Only its time is modelled. */
	size_t bytes;
	uint64_t value;
};

struct cpu {
	void *stack;
	long now;
	/* An event that was meant to end an earlier wait has a lower number. */
	long resumptions;
	uint64_t random;
	bool asleep, holding;
	/* The instruction that is accessing memory. */
	void *code;

	unsigned int misses;
	/* What a blocked CPU waits for: one line, any line, or an empty store buffer. */
	struct line *awaited;
	bool awaits_any, draining;

	unsigned int oldest_store, stores;
	struct buffered_store store_buffer[STORE_BUFFER_ENTRIES];

	/* The last lines that this turn of a spin loop has loaded. */
	struct line *spun[SPUN_LINES];
	unsigned int loads;
	bool read_clock;
	long spinning_since;
};

enum event_kind { EVENT_RESUME, EVENT_SNOOP, EVENT_ARRIVAL };

extern struct cpu cpus[MAX_CPUS], *running;
extern long clock_ps;

static inline bool cpu_set_has(const struct cpu_set *set, unsigned int cpu)
{
	return set->words[cpu / 64] >> cpu % 64 & 1;
}

static inline void cpu_set_put(struct cpu_set *set, unsigned int cpu, bool member)
{
	set->words[cpu / 64] = (set->words[cpu / 64] & ~(1UL << cpu % 64)) | (uint64_t)member << cpu % 64;
}

static inline bool line_is_usable(const struct line *line, unsigned int cpu, bool for_write)
{
	return for_write ? line->owner == (int)cpu : cpu_set_has(&line->holders, cpu);
}

/* cpus.c */
void schedule_transfer(long time, enum event_kind kind, struct request *request);
void schedule_resume(unsigned int cpu, long time);
void resume(unsigned int cpu);
void block(void);
double uniform_of(struct cpu *cpu);

/* coherence.c */
void line_ask(struct line *line, unsigned int cpu, bool for_write);
void line_snoop(struct request *request);
void line_arrive(struct request *request);

/* memory.c */
void memory_drain(unsigned int cpu);
void memory_plain_read(const void *address);
void memory_plain_write(void *address);

/* arena.c */
extern struct line *newest_line;
/* A line starts out in the cache of the first CPU that uses it. */
struct line *line_of(const void *address);
const char *arena_name_of(const void *address, size_t *offset);

/* profile.c */
void profile_request(struct line *line, void *code);
void profile_stall(long ps);

#endif
