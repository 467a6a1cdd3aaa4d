// SPDX-License-Identifier: MIT
/*
 * Moves cache lines between CPUs. Each line serves its requests in their order:
 *
 *   asked -- served --> on its way -- snoop: the other copies are given up --> arrived
 *
 * Writes go one at a time, as do reads of a line that another CPU owns. Reads of a shared line
 * overlap. A read comes from the nearest copy, and a write waits for the farthest.
 */
#include <limits.h>

#include "internal.h"

#define for_each_member(cpu, set)                                                 \
	for (unsigned int word = 0, cpu; word * 64 < machine.cpus; word++)        \
		for (uint64_t bits = (set)->words[word];                          \
		     bits && (cpu = word * 64 + __builtin_ctzl(bits), true); bits &= bits - 1)

static struct request *spare_requests;

static int transfer_ps(const struct request *request)
{
	int nearest = INT_MAX, farthest = 0;

	if (line_is_usable(request->line, request->cpu, request->for_write))
		return 0;
	for_each_member(holder, &request->line->holders) {
		int ps = machine.latency_ps[holder][request->cpu];

		if (holder != request->cpu && ps < nearest)
			nearest = ps;
		if (holder != request->cpu && ps > farthest)
			farthest = ps;
	}
	return request->for_write || !farthest ? farthest : nearest;
}

static void serve(struct line *line)
{
	while (line->first && !line->closed && !(line->first->for_write && line->in_flight)) {
		struct request *request = line->first;
		int ps = transfer_ps(request);

		line->first = request->next;
		line->closed = request->alone = request->for_write || line->owner >= 0;
		if (!line->in_flight++)
			line->busy_since = clock_ps;
		line->transfers += ps > 0;
		if (request->alone)
			schedule_transfer(clock_ps + (long)(costs.kept_share * ps), EVENT_SNOOP, request);
		schedule_transfer(clock_ps + ps, EVENT_ARRIVAL, request);
	}
}

void line_ask(struct line *line, unsigned int cpu, bool for_write)
{
	struct request *request = spare_requests;

	if (cpu_set_has(&line->asked[true], cpu) || cpu_set_has(&line->asked[for_write], cpu))
		return;
	if (request)
		spare_requests = request->next;
	else if (!(request = malloc(sizeof(*request))))
		err(1, "a request");

	*request = (struct request){ .line = line, .cpu = cpu, .for_write = for_write };
	cpu_set_put(&line->asked[for_write], cpu, true);
	cpus[cpu].misses++;
	profile_request(line, cpus[cpu].code);
	*(line->first ? &line->last->next : &line->first) = request;
	line->last = request;
	serve(line);
}

void line_snoop(struct request *request)
{
	struct line *line = request->line;

	if (line->owner != (int)request->cpu)
		line->owner = -1;
	if (!request->for_write)
		return;
	for_each_member(holder, &line->holders) {
		if (holder == request->cpu)
			continue;
		cpu_set_put(&line->holders, holder, false);
		if (cpu_set_has(&line->spinners, holder))
			schedule_resume(holder, clock_ps + (long)(1000 * costs.pause_ns * uniform_of(&cpus[holder])));
	}
}

void line_arrive(struct request *request)
{
	struct line *line = request->line;
	unsigned int index = request->cpu;
	struct cpu *cpu = &cpus[index];

	cpu_set_put(&line->holders, index, true);
	cpu_set_put(&line->asked[request->for_write], index, false);
	cpu->misses--;
	if (request->for_write)
		line->owner = index;
	if (request->alone)
		line->closed = false;
	if (!--line->in_flight)
		line->busy_ps += clock_ps - line->busy_since;
	request->next = spare_requests;
	spare_requests = request;

	/* The CPU gets at least one access in before the line can leave again. */
	memory_drain(index);
	serve(line);
	if (cpu->awaited == line || cpu->awaits_any || (cpu->draining && !cpu->stores))
		resume(index);
}
