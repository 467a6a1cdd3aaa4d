/* SPDX-License-Identifier: MIT */
#ifndef DRIVER_H
#define DRIVER_H

#include <stdbool.h>

#include "../../guest/module/table/abi.h"

#define MAX_TASKS 64
/* How long a race may take to reach its goal, since emulated CPUs can be very slow. */
#define PATIENCE_S 90
#define BIT(event) (1U << (event))

struct options {
	unsigned int until, never; /* events */
	const char *stranger;
	int delegations, gap_us, signal, linger;
	bool endless;
};

/* What locktune's module has counted for a lock. All is zero for a lock that no plan names. */
struct counters {
	long handovers, combined, batches, stopped;
	long timeouts, section, context, full; /* fallbacks to the stock lock, by cause */
};

int race(const struct options *options, int count, char **roles);
int scene(const struct options *options, int count, char **words);

/* Exits with the message and the names of @events, if there are any. */
void fail_on(unsigned int events, const char *message);

/* Reads the counters of the lock that the table module calls @lock. */
struct counters read_counters(const char *lock);
/* Returns how far they have grown since @before. */
struct counters counted_since(const char *lock, struct counters before);
/* Exits with the message and the counters. */
_Noreturn void fail_with_counters(const char *message, struct counters counted);
/* Exits if the module refused to queue a wait for a cause that no slow CPU could explain. */
void fail_on_refusals(struct counters counted);

int open_table(void);
void copy_name(char name[TABLE_NAME_BYTES], const char *text);
double now_s(void);
/* Zeroed, and shared with child processes. */
void *shared_memory(unsigned long bytes);
bool pin_to(int cpu);
/* Makes the calling thread, and those that it starts, differ from the others in one respect. */
void become_stranger(const char *respect);

#endif
