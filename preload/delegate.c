/* SPDX-License-Identifier: MIT */
#include "delegate.h"

#include <sys/prctl.h>

#include "hazards.h"
#include "scheduling.h"
#include "signals.h"

/*
 * Sending a guest home earns its lock strikes, by what that costs in sections, and each section
 * served takes one off. At the limit delegation is evidently losing.
 */
#define STRIKE_LIMIT 2048
#define OVERDUE_CPU_NS 1000000

static const struct {
	unsigned int strikes;
	const char *reason;
} causes[] = {
	[CAUSE_SYSCALL] = { 32, "its sections make system calls" },
	[CAUSE_CONDITION] = { 4, "its sections wait on condition variables" },
	[CAUSE_INNER_LOCK] = { 32, "its sections wait long for other locks" },
	[CAUSE_FAULT] = { 32, "its sections raise faults" },
	[CAUSE_SIGNAL] = { 8, "its sections keep signals waiting" },
	[CAUSE_OVERDUE] = { 256, "its sections run too long, or wait for their host" },
	[CAUSE_CPU_NUMBER] = { 32, "its sections ask which CPU they run on" },
};

/*
 * A lender may signal a host only through the host's door, and the host does not leave its
 * batch before such a signal has arrived. A late one could interrupt a call of the program's.
 */
#define DOOR_OPEN 1UL
#define DOOR_KNOCKED 2UL
#define DOOR_KNOCKING 4UL

struct batch {
	struct tclock_batch tclock;
	struct thread *thread;
	struct lock_class *class;
};

static struct batch *batch_of(struct tclock_delegation *delegation)
{
	return (struct batch *)delegation->batch;
}

/* Runs on the ephemeral stack, while the task and its TLS may be in use elsewhere. */
static void await_verdict(void *delegation)
{
	struct thread *thread = delegation;
	struct lt_waiter *waiter = &thread->delegation.waiter;

	thread->verdict = tclock_wait(thread->awaited_queue, room_seats, waiter);
}

/* Opens the window of the thread that runs @self, if both may take part in delegation now. */
static bool begin_delegating(struct thread *self, struct lock_class *class)
{
	const char *hazard = delegation_hazard();

	if (unlikely(!hazard && !stack_has_room(&self->stack)))
		hazard = is_on_stack(&self->stack) ? "its threads have under 128 KiB of stack left" : RUNS_FIBERS;
	if (unlikely(hazard)) {
		class_fall_back(class, hazard);
		return false;
	}
	return thread_prepare_to_delegate(self->carrier) && signals_protect() &&
	       thread_open_window(self->carrier);
}

enum verdict delegate_lend(const struct wait *wait, struct tclock *queue)
{
	struct thread *self = wait->self, *thread = self->carrier;

	if (!begin_delegating(self, wait->class))
		return VERDICT_FALL_BACK;

	thread->awaited_queue = queue;
	thread->watched_host = NULL;
	if (!tclock_delegate(&self->task, &thread->delegation, thread_ephemeral_stack(thread),
			 await_verdict)) {
		thread_close_window(thread);
		return thread->verdict;
	}
	self->carrier = batch_of(&thread->delegation)->thread;
	wait->type->adopt(wait->lock);
	return VERDICT_SERVED;
}

static void return_loan(struct thread *self, bool keep_lock)
{
	struct thread *lender = thread_of(&self->task.delegation->waiter);
	struct lock_class *class = batch_of(self->task.delegation)->class;

	tclock_return(&self->task, keep_lock);
	self->carrier = lender;
	thread_close_window(lender);
	if (lender->delegation.waiter.parked && lender->delegation.waiter.may_sleep)
		count(class, current_place(), COUNT_PARKS, 1);
}

bool delegate_finish(struct thread *self, void *lock)
{
	struct tclock_delegation *delegation = tclock_delegation_for(&self->task, lock);

	if (!delegation)
		return false;
	while (self->task.delegation != delegation)
		return_loan(self, true);
	return_loan(self, false);
	return true;
}

void delegate_go_home(struct thread *self, enum cause cause)
{
	while (is_guest(self)) {
		struct lock_class *class = batch_of(self->task.delegation)->class;

		return_loan(self, true);
		count(class, current_place(), COUNT_SENT_HOME, 1);
		if (__sync_add_and_fetch(&class->strikes, causes[cause].strikes) > STRIKE_LIMIT)
			class_fall_back(class, causes[cause].reason);
	}
}

void delegate_come_home(enum cause cause)
{
	struct thread *self = thread_if_known();

	if (!self || !is_guest(self) || self->in_library)
		return;
	set_in_library(self, true);
	delegate_go_home(self, cause);
	set_in_library(self, false);
	signals_release(self);
}

/* A host that has merely been preempted is not at fault, and a recall would not speed it up. */
static bool has_been_running(struct thread *lender, struct thread *combiner)
{
	const int thread_cpu_clock = 6;
	struct timespec used;

	if (sys(clock_gettime, ~(unsigned int)combiner->tid << 3 | thread_cpu_clock, &used))
		return true;

	long ns = used.tv_sec * 1000000000L + used.tv_nsec;

	if (lender->watched_host != combiner) {
		lender->watched_host = combiner;
		lender->watched_host_ns = ns;
	}
	return ns - lender->watched_host_ns > OVERDUE_CPU_NS;
}

void lt_overdue(struct lt_waiter *waiter)
{
	struct thread *lender = thread_of(waiter);

	if (!lender->window)
		return;

	/* If the task has been lent on, this is the thread at the far end. */
	struct thread *combiner = load(thread_of_task(lender->delegation.task)->carrier);
	bool in_a_hurry = thread_must_hurry(lender);

	if (!in_a_hurry && !has_been_running(lender, combiner))
		return;

	unsigned long door = lt_read(&combiner->door) & ~DOOR_KNOCKING;

	if (door & DOOR_OPEN &&
	    lt_cmpxchg(&combiner->door, door, door | DOOR_KNOCKED | DOOR_KNOCKING) == door) {
		signals_recall(combiner, in_a_hurry ? CAUSE_SIGNAL : CAUSE_OVERDUE);
		lt_fetch_sub(&combiner->door, DOOR_KNOCKING);
	}
}

static void begin_hosting(struct thread *thread, const struct batch *batch)
{
	if (thread->hosting++)
		return;
	/* Without a handler a fault is fatal, whether its signal is blocked or not. */
	mask_admit(thread, handled_signals & FAULT_SIGNALS, batch);
	thread->faulted = false;
	store(thread->dispatch, SYSCALL_DISPATCH_FILTER_BLOCK);
	lt_write_release(&thread->door, DOOR_OPEN);
}

static void end_hosting(struct thread *thread)
{
	if (--thread->hosting)
		return;
	if (lt_fetch_sub(&thread->door, DOOR_OPEN) != DOOR_OPEN) {
		while (lt_read(&thread->door) & DOOR_KNOCKING)
			sys(sched_yield);
		/* The signal is taken on the way back from any call. */
		sys(getpid);
	}
	mask_restore(thread);
	store(thread->dispatch, SYSCALL_DISPATCH_FILTER_ALLOW);
}

static void count_batch(struct lock_class *class, struct place place, unsigned int served)
{
	uint64_t strikes = load(class->strikes);
	unsigned int bucket = served > 1 ? 32 - __builtin_clz(served - 1) : 0;

	count(class, place, COUNT_BATCHES, 1);
	count(class, place, COUNT_BATCH_SIZES + at_most(bucket, BATCH_BUCKETS - 1), 1);
	count(class, place, COUNT_COMBINED, served);
	count(class, place, COUNT_HANDOVERS, served);
	count(class, place, COUNT_ORDERED, served);
	if (strikes)
		store(class->strikes, strikes > served ? strikes - served : 0);
}

/* glibc's unlock can be a system call, and the caller can itself be a guest. */
static void release_untrapped(struct thread *thread, void *lock, const struct lock_type *type)
{
	store(thread->dispatch, SYSCALL_DISPATCH_FILTER_ALLOW);
	type->release(lock);
	store(thread->dispatch, SYSCALL_DISPATCH_FILTER_BLOCK);
}

bool delegate_host(struct thread *self, struct gate *gate, void *lock, const struct lock_type *type)
{
	struct thread *thread = self->carrier;
	struct place place = current_place();
	struct lock_class *class = load(gate->class);
	struct batch batch = {
		.tclock = {
			.queue = made_already(&gate->tclock),
			.lock = lock,
			.combiner = &self->task,
			.size = room_seats,
			.slot = seat_at(place),
			.parameters = class->parameters,
			.keep_combiner = load(gate->heavy),
		},
		.thread = thread,
		.class = class,
	};

	if ((!is_guest(self) && thread_is_real_time(self)) || !begin_delegating(self, class))
		return false;

	const char *hazard = hosting_hazard(thread);
	struct tclock_delegation *first = hazard ? NULL : tclock_next(&batch.tclock);

	if (unlikely(hazard))
		class_fall_back(class, hazard);
	if (first) {
		begin_hosting(thread, &batch);
		tclock_combine(&batch.tclock, first);
		if (!batch.tclock.lock_given_away)
			release_untrapped(thread, lock, type);
		tclock_release_waiter(&batch.tclock);
		end_hosting(thread);
		count_batch(class, place, batch.tclock.served);
	}
	thread_close_window(thread);
	return first;
}
