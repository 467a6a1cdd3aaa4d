/* SPDX-License-Identifier: MIT */
#include "contention.h"

#include "delegate.h"
#include "hazards.h"
#include "measure.h"
#include "signals.h"

/* Unlocks of watched locks between looks at whether one still needs it. */
#define REVIEW_EVERY 8

#define BRIEF_WAIT_NS 16384
#define BRIEF_WAIT_STRIDE 16

/* This runs with the lock held and writes a shared line, so brief waits are only sampled. */
static void note_wait(const struct wait *wait, long rough)
{
	unsigned long ns = rough > 0 ? true_ns(rough, segment->settings.tick_ps) : 0;

	if (ns >= BRIEF_WAIT_NS)
		count_wait(wait->class, wait->place, ns, 1);
	else if (++wait->self->brief_waits % BRIEF_WAIT_STRIDE == 0)
		count_wait(wait->class, wait->place, ns, BRIEF_WAIT_STRIDE);
}

static inline int wait_for(struct thread *self, void *lock, const struct lock_type *type,
			   unsigned long site, bool exclusive)
{
	struct wait wait = { .self = self, .lock = lock, .type = type, .site = site };
	bool locked = false;

	set_in_library(self, true);
	wait.place = current_place();
	wait.class = gate_class(lock, type->kind, site);
	tally(&wait, COUNT_CONTENDED);
	/* Under every policy, so that `probe` learns of it too. */
	if (unlikely(!is_on_stack(&self->stack)))
		note_hazard(RUNS_FIBERS);

	enum policy policy = class_policy(wait.class);
	unsigned long started = rough_ns();

	if (policy != POLICY_STOCK) {
		wait.gate = may_queue(&wait, policy) ? gate_bind(lock, wait.class, site) : NULL;
		if (!wait.gate)
			tally(&wait, COUNT_BYPASSED);
		else if (exclusive)
			locked = queue_for_lock(&wait, policy);
		else
			locked = queue_for_reading(&wait, policy);
	}
	if (!locked && is_guest(self) && !(locked = spin_as_guest(&wait)))
		delegate_go_home(self, CAUSE_INNER_LOCK);
	if (locked && exclusive && !is_guest(self))
		pace_enter(&self->pace);
	set_in_library(self, false);
	signals_release(self);

	if (unlikely(segment->settings.measuring))
		return measure_wait(&wait, exclusive);

	int error = locked ? 0 : type->wait(lock);

	note_wait(&wait, ns_since(started));
	return error;
}

int contended_lock(void *lock, const struct lock_type *type, unsigned long site)
{
	struct thread *self = thread_current();

	if (unlikely(!self || self->in_library))
		return type->wait(lock);
	if (unlikely(segment->settings.measuring))
		measure_arrival(&self->meter, lock);

	struct gate *gate = gate_of(lock);

	pace_arrive(&self->pace);
	/* A lock that is not watched has just been tried. */
	if (is_watched(lock) &&
	    (!gate || may_pass_queue(self, gate, class_policy(gate->class))) &&
	    type->try_lock(lock)) {
		if (unlikely(segment->settings.measuring) && gate)
			measure_hold_begins(&self->meter, gate);
		return 0;
	}
	return wait_for(self, lock, type, site, true);
}

int contended_read_lock(void *lock, const struct lock_type *reading, unsigned long site)
{
	struct thread *self = thread_current();

	if (unlikely(!self || self->in_library))
		return reading->wait(lock);
	return wait_for(self, lock, reading, site, false);
}

static bool needs_watching(struct thread *self, struct gate *gate)
{
	return pace_is_timing(&self->pace) ||
	       !may_pass_queue(self, gate, class_policy(gate->class)) ||
	       (!pace_is_hasty(&self->pace) && ns_since(load(gate->watched_ns)) < LULL_NS);
}

/* Returns whether the caller still has to release the lock. */
static inline bool before_release(struct thread *self, struct gate *gate, void *lock,
				  const struct lock_type *type)
{
	struct tclock *queue = gate ? made_already(&gate->tclock) : NULL;

	if (is_guest(self) && delegate_finish(self, lock))
		return false;
	if (queue && !wait_set_is_empty(&queue->wait_set, room_seats) &&
	    class_policy(gate->class) == POLICY_TCLOCK)
		return !delegate_host(self, gate, lock, type);
	if (unlikely(++self->unlocks % REVIEW_EVERY == 0) && !(gate && needs_watching(self, gate)))
		unwatch(lock);
	return true;
}

static void measured_unlock(struct thread *self, struct gate *gate, void *lock,
			    const struct lock_type *type)
{
	if (++self->unlocks % REVIEW_EVERY == 0 && ns_since(load(gate->stirred_ns)) >= ABANDONED_NS)
		unwatch(lock);
	measure_hold_ends(&self->meter, gate, lock, type);
}

void contended_unlock(void *lock, const struct lock_type *type)
{
	struct thread *self = thread_current();
	struct gate *gate = gate_of(lock);

	type->disown(lock);
	if (unlikely(!self || self->in_library)) {
		type->release(lock);
		return;
	}
	if (unlikely(segment->settings.measuring) && gate) {
		measured_unlock(self, gate, lock, type);
		return;
	}

	set_in_library(self, true);

	bool was_guest = is_guest(self);
	bool still_held = before_release(self, gate, lock, type);

	/* Releasing can be a system call of glibc's, which must be able to send a guest home. */
	set_in_library(self, false);
	if (still_held)
		type->release(lock);
	signals_release(self);

	unsigned long section_ns = pace_leave(&self->pace);

	if (was_guest)
		pace_discount(&self->pace, LENDING_NS / 2);
	if (section_ns && gate && self->pace.waits % TIMED_EVERY == 0)
		gate_weigh_section(gate, section_ns, self->pace.gap_ns);
}

void before_condition_wait(pthread_mutex_t *mutex)
{
	struct gate *gate = is_watched(mutex) ? gate_of(mutex) : NULL;
	struct thread *self = thread_if_known();

	if (self && gate && segment->settings.measuring)
		measure_hold_ends(&self->meter, gate, mutex, NULL);
	delegate_come_home(CAUSE_CONDITION);
}
