// SPDX-License-Identifier: MIT
/* Finds the busiest cache lines, and the code at which the lock's holder waits for memory. */
#include <stdio.h>

#include "internal.h"

#define SHOWN 10
#define MAX_SITES 1024

static struct site {
	void *code;
	long stalled_ps;
} sites[MAX_SITES];

void profile_holding(bool holding)
{
	running->holding = holding;
}

void profile_request(struct line *line, void *code)
{
	if (!line->votes)
		line->code = code;
	line->votes += line->code == code ? 1 : -1;
}

void profile_stall(long ps)
{
	struct site *site = sites;

	if (!running->holding)
		return;
	while (site->code && site->code != running->code && site < &sites[MAX_SITES - 1])
		site++;
	site->code = running->code;
	site->stalled_ps += ps;
}

void profile_reset(void)
{
	for (struct line *line = newest_line; line; line = line->older)
		line->busy_ps = line->transfers = 0;
	for (struct site *site = sites; site < &sites[MAX_SITES]; site++)
		site->stalled_ps = 0;
}

static struct line *busiest_line(void)
{
	struct line *busiest = newest_line;

	for (struct line *line = newest_line; line; line = line->older)
		if (line->busy_ps > busiest->busy_ps)
			busiest = line;
	return busiest;
}

static int longest_first(const void *a, const void *b)
{
	const struct site *first = a, *second = b;

	return (first->stalled_ps < second->stalled_ps) - (first->stalled_ps > second->stalled_ps);
}

/* A return address is printed less one, so that it lies within its call. */
void profile_print(unsigned long sections, double span_ns)
{
	struct line *line;
	size_t offset;

	printf("\"hot_lines\": [");
	for (int rank = 0; rank < SHOWN && (line = busiest_line())->busy_ps; rank++) {
		const char *name = arena_name_of(line->address, &offset);

		printf("%s{\"memory\": \"%s\", \"offset\": %zu, \"code\": \"%p\", ", rank ? ", " : "", name,
		       offset, (char *)line->code - 1);
		printf("\"transfers_per_section\": %.2f, \"busy_share\": %.2f}",
		       (double)line->transfers / sections, line->busy_ps / 1000.0 / span_ns);
		line->busy_ps = 0;
	}

	qsort(sites, MAX_SITES, sizeof(*sites), longest_first);
	printf("], \"holder_stalls\": [");
	for (int rank = 0; rank < SHOWN && sites[rank].stalled_ps; rank++)
		printf("%s{\"code\": \"%p\", \"ns_per_section\": %.1f}", rank ? ", " : "",
		       (char *)sites[rank].code - 1, sites[rank].stalled_ps / 1000.0 / sections);
	printf("]");
}
