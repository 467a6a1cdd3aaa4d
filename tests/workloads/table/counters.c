// SPDX-License-Identifier: MIT
/* Reads locktune's own counters, to tell a slow emulator from a fault in the lock module. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define STATS "/proc/locktune_locks/stats"

/* Returns the number after @key. A list of numbers is added up. */
static long value_of(const char *line, const char *key)
{
	char *rest = strstr(line, key);
	long sum = 0;

	if (!rest)
		errx(2, STATS " has no '%s' in: %s", key, line);
	for (rest += strlen(key); *rest >= '0' && *rest <= '9'; rest += *rest == ',')
		sum += strtol(rest, &rest, 10);
	return sum;
}

struct counters read_counters(const char *lock)
{
	struct counters counters = {};
	FILE *file = fopen(STATS, "r");
	char start[64], line[1024];

	if (!file)
		return counters;
	snprintf(start, sizeof(start), "lock name=table_%s ", lock);
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, start, strlen(start)))
			continue;
		counters = (struct counters){
			.handovers = value_of(line, " handovers="),
			.combined = value_of(line, " combined="),
			.batches = value_of(line, " batches="),
			.stopped = value_of(line, " stopped="),
			.timeouts = value_of(line, "timeout:"),
			.section = value_of(line, "section:"),
			.context = value_of(line, "context:"),
			.full = value_of(line, "full:"),
		};
	}
	fclose(file);
	return counters;
}

struct counters counted_since(const char *lock, struct counters before)
{
	struct counters now = read_counters(lock);

	now.handovers -= before.handovers;
	now.combined -= before.combined;
	now.batches -= before.batches;
	now.timeouts -= before.timeouts;
	now.section -= before.section;
	now.context -= before.context;
	now.full -= before.full;
	return now;
}

void fail_with_counters(const char *message, struct counters counted)
{
	errx(1, "%s: handovers=%ld combined=%ld batches=%ld stopped=%ld timeout=%ld section=%ld context=%ld full=%ld",
	     message, counted.handovers, counted.combined, counted.batches, counted.stopped,
	     counted.timeouts, counted.section, counted.context, counted.full);
}

void fail_on_refusals(struct counters counted)
{
	if (counted.stopped || counted.section > 0 || counted.context > 0 || counted.full > 0)
		fail_with_counters("the module left waits to the stock lock", counted);
}
