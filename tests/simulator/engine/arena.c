// SPDX-License-Identifier: MIT
/*
 * The simulated machine's memory, and the record of each cache line in it. The program is not
 * position-independent, so its variables and this arena have the same low addresses in every run.
 */
#include "internal.h"

#define ARENA_BYTES (384UL << 20)
#define ADDRESS_LIMIT (2 * ARENA_BYTES)
#define MAX_REGIONS (16 * MAX_CPUS)

static _Alignas(4096) char arena[ARENA_BYTES];
static size_t used;

static struct region {
	const char *name;
	const char *start;
} regions[MAX_REGIONS];
static unsigned int region_count;

static struct line *lines[ADDRESS_LIMIT / LINE_BYTES];
struct line *newest_line;

void *arena_alloc(const char *name, size_t bytes)
{
	char *start = arena + used;

	used += (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
	if (used > ARENA_BYTES || region_count == MAX_REGIONS)
		errx(1, "the simulated machine has no memory left for %s", name);
	regions[region_count++] = (struct region){ name, start };
	return start;
}

const char *arena_name_of(const void *address, size_t *offset)
{
	bool is_inside = (uintptr_t)address - (uintptr_t)arena < used;

	for (unsigned int i = region_count; is_inside && i--;) {
		*offset = (const char *)address - regions[i].start;
		if ((const char *)address >= regions[i].start)
			return regions[i].name;
	}
	*offset = 0;
	return "a static variable";
}

struct line *line_of(const void *address)
{
	uintptr_t index = (uintptr_t)address / LINE_BYTES;
	struct line *line;

	if ((uintptr_t)address >= ADDRESS_LIMIT)
		errx(1, "%p is outside the simulated memory", address);
	if (lines[index])
		return lines[index];

	line = calloc(1, sizeof(*line));
	if (!line)
		err(1, "a cache line");
	line->address = (const void *)(index * LINE_BYTES);
	line->owner = this_cpu;
	cpu_set_put(&line->holders, this_cpu, true);
	line->older = newest_line;
	return lines[index] = newest_line = line;
}
