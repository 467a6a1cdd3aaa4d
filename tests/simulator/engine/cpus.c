// SPDX-License-Identifier: MIT
/* Runs the CPUs as coroutines, and everything that happens between them in the order of time. */
#include "internal.h"

/* A real task has the frames of a system call above those of the lock's caller. */
#define OUTER_FRAMES_BYTES 1024

struct event {
	long time;
	/* Of two events at one time, the one that was scheduled first comes first. */
	long serial;
	enum event_kind kind;
	unsigned int cpu;
	union {
		long resumptions;
		struct request *request;
	};
};

struct machine machine;
struct costs costs;
struct cpu cpus[MAX_CPUS], *running;
unsigned int this_cpu;
long clock_ps;

static struct event *heap;
static size_t events, capacity;
static long serial;
static void *scheduler;
static bool stopped;

__asm__(".macro save\n"
	"	push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"	mov %rsp, (%rdi)\n"
	".endm\n"
	".text\n"
	".globl call_on_stack, switch_stacks\n"
	"call_on_stack: save\n"
	"	mov %rdi, %rbx; mov %rsi, %rsp; mov %rcx, %rdi\n"
	"	call *%rdx\n"
	"	mov %rbx, %rsi; jmp 1f\n"
	"switch_stacks: save\n"
	"1:	mov (%rsi), %rsp\n"
	"	pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

static bool precedes(const struct event *a, const struct event *b)
{
	return a->time != b->time ? a->time < b->time : a->serial < b->serial;
}

static void push(struct event event)
{
	size_t at = events++;

	if (events > capacity) {
		capacity = 2 * events;
		heap = reallocarray(heap, capacity, sizeof(*heap));
		if (!heap)
			err(1, "the list of events");
	}
	event.serial = serial++;
	for (; at && precedes(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = event;
}

static struct event pop(void)
{
	struct event first = heap[0], last = heap[--events];
	size_t at = 0, child;

	for (; (child = 2 * at + 1) < events; at = child) {
		child += child + 1 < events && precedes(&heap[child + 1], &heap[child]);
		if (!precedes(&heap[child], &last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

void schedule_transfer(long time, enum event_kind kind, struct request *request)
{
	push((struct event){ .time = time, .kind = kind, .request = request });
}

void schedule_resume(unsigned int cpu, long time)
{
	push((struct event){ .time = time, .cpu = cpu, .resumptions = cpus[cpu].resumptions });
}

void resume(unsigned int cpu)
{
	this_cpu = cpu;
	running = &cpus[cpu];
	running->resumptions++;
	if (running->now < clock_ps)
		running->now = clock_ps;
	switch_stacks(&scheduler, &running->stack);
}

void block(void)
{
	switch_stacks(&running->stack, &scheduler);
}

void catch_up(void)
{
	if (events && heap[0].time < running->now) {
		schedule_resume(this_cpu, running->now);
		block();
	}
	clock_ps = running->now;
}

double now_ns(void)
{
	return (running ? running->now : clock_ps) / 1000.0;
}

void spend_ns(double ns)
{
	running->now += (long)(ns * 1000);
}

/* This is SplitMix64. */
double uniform_of(struct cpu *cpu)
{
	uint64_t bits = cpu->random += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return ((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

double uniform(void)
{
	return uniform_of(running);
}

void cpu_sleep(double at_most_ns)
{
	running->asleep = true;
	schedule_resume(this_cpu, running->now + (long)(at_most_ns * 1000));
	block();
	running->asleep = false;
}

void cpu_wake(unsigned int cpu)
{
	if (cpus[cpu].asleep)
		schedule_resume(cpu, running->now + (long)(costs.wake_up_ns * 1000));
	spend_ns(costs.waker_ns);
}

/* The first switch pops six zeros, and enters @body with the stack aligned as by a call. */
void cpu_start(unsigned int cpu, void *stack, void (*body)(void), uint64_t seed)
{
	void **top = (void **)((char *)stack + STACK_BYTES - OUTER_FRAMES_BYTES);

	top[-2] = body;
	cpus[cpu].stack = top - 8;
	cpus[cpu].random = (cpu + 1) * 0x632be59bd9b4e019 + seed * 0xd1342543de82ef95;
	schedule_resume(cpu, 0);
}

void cpus_stop(void)
{
	stopped = true;
	block();
}

void cpus_run(void)
{
	while (events && !stopped) {
		struct event event = pop();

		clock_ps = event.time;
		if (event.kind == EVENT_SNOOP)
			line_snoop(event.request);
		else if (event.kind == EVENT_ARRIVAL)
			line_arrive(event.request);
		else if (event.resumptions == cpus[event.cpu].resumptions)
			resume(event.cpu);
	}
	running = NULL;
}
