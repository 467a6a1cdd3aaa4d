/* SPDX-License-Identifier: MIT */
#include "queues.h"

#include <time.h>

#include "cst.h"
#include "delegate.h"
#include "hazards.h"
#include "ron_threads.h"
#include "scheduling.h"

/* About what sleeping and being woken costs, plus a turn for each CPU that may be ahead. */
#define SPIN_NS 12000
#define SPIN_NS_PER_CPU 500

/* Address space for queues. A lock that finds it used up waits in glibc. */
#define MAX_ARENA_BYTES (32UL << 20)

#define RETIME_EVERY (4 * TIMED_EVERY)
#define RETIME_SPIN_NS 2000

_Static_assert(MAX_NODES <= CST_MAX_NODES, "a place's node indexes a CST lock");

unsigned int room_seats;
unsigned int ring_size;
static unsigned int node_count;
static unsigned long default_spin_ns;

bool queues_init(void)
{
	ring_size = segment->settings.ring_size;
	node_count = segment->settings.node_count;
	default_spin_ns = SPIN_NS + SPIN_NS_PER_CPU * ring_size;
	room_seats = at_most(RON_WORDS(2 * ring_size) * LT_WORD_BITS, WAIT_SET_MAX_SLOTS);

	unsigned long gate_bytes = ron_ring_bytes(ring_size) + sizeof(struct tclock) +
				   sizeof(struct cst_lock) + node_count * sizeof(struct cst_node);

	return arena_init(at_most(gate_bytes << GATE_BITS, MAX_ARENA_BYTES));
}

static unsigned long spin_ns(const struct wait *wait)
{
	return load(wait->class->parameters.spin_ns) ?: default_spin_ns;
}

static bool is_strict(enum policy policy)
{
	return policy == POLICY_RON_TICKET || policy == POLICY_RON_PLOCK;
}

static bool needs_optional_calls(enum policy policy)
{
	return policy == POLICY_TCLOCK || is_strict(policy);
}

bool may_queue(const struct wait *wait, enum policy policy)
{
	if (likely(!needs_optional_calls(policy) && !load(uses_real_time)))
		return true;

	const char *obstacle = policy == POLICY_TCLOCK ? delegation_hazard() : optional_calls_obstacle();

	if (unlikely(obstacle)) {
		/* Telling a real-time thread from the others takes an optional call too. */
		class_fall_back(wait->class, needs_optional_calls(policy) ? obstacle :
					     "the program has real-time threads");
		return false;
	}
	return is_guest(wait->self) || !thread_is_real_time(wait->self);
}

bool may_pass_queue(struct thread *self, struct gate *gate, enum policy policy)
{
	void *queue;

	switch (policy) {
	case POLICY_STOCK:
		return true;
	case POLICY_TCLOCK:
		queue = made_already(&gate->tclock);
		return !queue || !tclock_is_busy(queue, &self->task) ||
		       (load(gate->open) && tclock_has_head(queue));
	case POLICY_CST:
		queue = made_already(&gate->cst);
		return !queue || !cst_is_busy(queue) || load(gate->open);
	default:
		queue = made_already(&gate->ring);
		return !queue || !ron_ring_is_busy(queue, ring_size) ||
		       (load(gate->open) && !is_strict(policy));
	}
}

static void set_open(struct gate *gate, bool open)
{
	if (load(gate->open) != open)
		store(gate->open, open);
}

static bool spin_for_lock(const struct wait *wait, long ns)
{
	for (unsigned long started = rough_ns(); ns_since(started) < ns; cpu_relax())
		if (wait->type->is_free(wait->lock) && wait->type->try_lock(wait->lock))
			return true;
	return false;
}

bool spin_as_guest(const struct wait *wait)
{
	return spin_for_lock(wait, spin_ns(wait));
}

/*
 * A sleep with a time-out goes on by restart_syscall() after the program has been stopped, and a
 * filter may forbid that. A spinlock's waiter rests by yielding, which is an optional call.
 */
static bool may_rest(const struct wait *wait)
{
	return wait->type->kind == KIND_SPINLOCK ? !optional_calls_obstacle() : !is_filtered();
}

static struct lt_waiter *prepare_waiter(const struct wait *wait)
{
	struct thread *thread = wait->self->carrier;
	struct lt_waiter *waiter = &thread->delegation.waiter;

	thread->awaited = wait->type;
	waiter->lock = wait->lock;
	waiter->slot = waiter->position = seat_at(wait->place);
	waiter->spin_ns = spin_ns(wait);
	/* A guest's host may itself hold the lock, so a guest never waits long. */
	waiter->park_ns = is_guest(wait->self) || !may_rest(wait) ? 0 : REST_NS;
	waiter->may_sleep = wait->type->kind != KIND_SPINLOCK;
	waiter->parked = false;
	return waiter;
}

/* Even a head leaves in time, so that a thread which waits long is nothing but glibc's waiter. */
static bool rest_on_lock(const struct wait *wait)
{
	const long second = 1000000000;
	struct timespec deadline;

	if (!wait->type->wait_until)
		return spin_for_lock(wait, REST_NS);
	if (!may_rest(wait))
		return false;
	/* The coarse clock is up to a tick behind, but never needs a system call. */
	clock_gettime(CLOCK_MONOTONIC_COARSE, &deadline);
	deadline.tv_nsec += REST_NS + REST_NS / 2;
	deadline.tv_sec += deadline.tv_nsec / second;
	deadline.tv_nsec %= second;
	return !wait->type->wait_until(wait->lock, &deadline);
}

static void give_up(const struct wait *wait)
{
	tally(wait, COUNT_BYPASSED);
	if (!wait->type->is_free(wait->lock))
		return;
	set_open(wait->gate, true);
	/* Cancellation or a jump out of a signal handler can take a head away for good. */
	if (gate_note_stall(wait->gate))
		class_fall_back(wait->class, "its queue has stopped moving");
}

/* What a waiter does on leaving a queue. Fails where glibc must do the rest of the waiting. */
static bool take_turn(const struct wait *wait, struct lt_waiter *waiter, enum verdict verdict)
{
	bool locked = false, parked = waiter->parked;

	if (verdict == VERDICT_FALL_BACK) {
		give_up(wait);
	} else {
		tally(wait, COUNT_HANDOVERS);
		if (verdict == VERDICT_CHOSEN)
			tally(wait, COUNT_ORDERED);
		gate_watch(wait->gate, wait->lock);
		locked = spin_for_lock(wait, spin_ns(wait));
		if (!locked && !is_guest(wait->self) && !signals_are_held(wait->self)) {
			set_open(wait->gate, true);
			locked = rest_on_lock(wait);
			parked |= may_rest(wait);
		}
		set_open(wait->gate, false);
		if (load(wait->gate->stalls))
			store(wait->gate->stalls, 0);
	}
	if (parked && waiter->may_sleep)
		tally(wait, COUNT_PARKS);
	return locked;
}

static bool through_ring(const struct wait *wait, enum ron_form form)
{
	struct ron_turn turn = {
		.ring = made_on_demand(&wait->gate->ring, ron_ring_bytes(ring_size)),
		.size = ring_size,
		.position = wait->place.position,
		.form = form,
	};
	struct lt_waiter *waiter = prepare_waiter(wait);
	enum verdict verdict = turn.ring ? ron_ring_enter(&turn, waiter) : VERDICT_FALL_BACK;
	bool locked = take_turn(wait, waiter, verdict);

	if (verdict != VERDICT_FALL_BACK)
		ron_ring_leave(&turn);
	return locked;
}

static bool through_cst(const struct wait *wait)
{
	struct cst_lock *queue = made_on_demand(&wait->gate->cst, sizeof(*queue));
	struct lt_waiter *waiter = prepare_waiter(wait);
	unsigned int node = wait->place.node;
	struct cst_shape shape = { node_count, room_seats, load(wait->class->parameters.batch) };
	enum verdict verdict = queue ? cst_enter(queue, shape, node, waiter) : VERDICT_FALL_BACK;
	bool locked = take_turn(wait, waiter, verdict);

	if (verdict != VERDICT_FALL_BACK && cst_leave(queue, shape, node, waiter))
		tally(wait, COUNT_LOCAL);
	return locked;
}

static bool through_tclock(const struct wait *wait)
{
	struct tclock *queue = made_on_demand(&wait->gate->tclock, sizeof(*queue));
	struct lt_waiter *waiter = prepare_waiter(wait);
	enum verdict verdict = queue ? delegate_lend(wait, queue) : VERDICT_FALL_BACK;

	if (verdict == VERDICT_SERVED)
		return true;

	bool locked = take_turn(wait, waiter, verdict);

	if (verdict == VERDICT_HEAD)
		tclock_step_down(queue, room_seats, waiter->slot);
	return locked;
}

/* Only a section that its own thread runs shows what moving the data costs. */
static bool take_without_lending(const struct wait *wait)
{
	if (wait->self->pace.waits % RETIME_EVERY == 0)
		return spin_for_lock(wait, RETIME_SPIN_NS);
	return !load(wait->gate->heavy) && !pace_is_hasty(&wait->self->pace) &&
	       spin_for_lock(wait, LENDING_NS);
}

bool queue_for_lock(const struct wait *wait, enum policy policy)
{
	struct thread *self = wait->self;

	if (is_guest(self)) {
		gate_watch(wait->gate, wait->lock);
		if (policy == POLICY_TCLOCK ? through_tclock(wait) : spin_as_guest(wait))
			return true;
		delegate_go_home(self, CAUSE_INNER_LOCK);
	}

	bool timed = pace_begin_wait(&self->pace);

	/* With nobody ahead, a light section is over before a queue could be joined. */
	if (!timed && !is_strict(policy) && !load(wait->gate->heavy) &&
	    may_pass_queue(self, wait->gate, policy) && spin_for_lock(wait, LENDING_NS))
		return true;
	if (!is_strict(policy))
		pace_stand_back(&self->pace);

	gate_watch(wait->gate, wait->lock);
	switch (policy) {
	case POLICY_TCLOCK:
		return (timed && take_without_lending(wait)) || through_tclock(wait);
	case POLICY_CST:
		return through_cst(wait);
	case POLICY_RON_TICKET:
		return through_ring(wait, RON_TICKET);
	case POLICY_RON_PLOCK:
		return through_ring(wait, RON_PLOCK);
	default:
		return through_ring(wait, RON_PLAIN);
	}
}

bool queue_for_reading(const struct wait *wait, enum policy policy)
{
	struct readers *readers = NULL;

	if (policy == POLICY_TCLOCK) {
		struct tclock *queue = made_on_demand(&wait->gate->tclock, sizeof(*queue));

		readers = queue ? &queue->readers : NULL;
	} else if (policy == POLICY_CST) {
		struct cst_lock *queue = made_on_demand(&wait->gate->cst, sizeof(*queue));
		struct cst_node *node = queue ? cst_node(queue, wait->place.node) : NULL;

		readers = node ? &node->readers : NULL;
	}
	if (!readers || is_guest(wait->self))
		return spin_for_lock(wait, spin_ns(wait));

	struct lt_waiter *waiter = prepare_waiter(wait);
	enum verdict verdict = readers_enter(readers, room_seats, waiter);

	tally(wait, verdict == VERDICT_FALL_BACK ? COUNT_BYPASSED : COUNT_HANDOVERS);
	if (waiter->parked)
		tally(wait, COUNT_PARKS);

	bool locked = spin_for_lock(wait, spin_ns(wait)) ||
		      (verdict == VERDICT_HEAD && rest_on_lock(wait));

	if (verdict == VERDICT_HEAD)
		readers_admit(readers, room_seats);
	return locked;
}
