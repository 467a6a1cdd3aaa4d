/* SPDX-License-Identifier: MIT */
#include "contention.h"

#include "delegate.h"
#include "handover.h"
#include "hazards.h"
#include "measure.h"
#include "signals.h"

/* Once in this many unlocks, a thread checks whether the lock still needs watching. */
#define REVIEW_EVERY 8

/* A wait is brief below this, plus a turn for each CPU that may be ahead. */
#define BRIEF_WAIT_NS 16384
#define BRIEF_WAIT_NS_PER_CPU 2000
#define BRIEF_WAIT_STRIDE 16

/* A glance at a lock is a few looks, with pauses between them that double within these limits. */
#define FIRST_PAUSES 4
#define LAST_PAUSES 64

/* This runs with the lock held and writes a shared line, so brief waits are only sampled. */
static void note_wait(const struct wait *wait, long rough)
{
	unsigned long ns = rough > 0 ? true_ns(rough, segment->settings.tick_ps) : 0;
	bool is_brief = ns < BRIEF_WAIT_NS + BRIEF_WAIT_NS_PER_CPU * ring_size;

	if (is_brief && ++wait->self->brief_waits % BRIEF_WAIT_STRIDE)
		return;
	count_wait(wait->class, wait->place, ns, is_brief ? BRIEF_WAIT_STRIDE : 1);
	if (ns >= BRIEF_WAIT_NS)
		note_recent_lock(wait->class, wait->lock);
}

/*
 * In MODE_SPINNING most waits are shorter than the time that wait_for() takes to set one up. So a
 * wait begins here, unless it is the one in BRIEF_WAIT_STRIDE that is timed. Returns whether the
 * lock was taken.
 */
static inline bool take_at_a_glance(struct thread *self, void *lock, const struct lock_type *type)
{
	struct queue_entry *entry = entry_in_mode(lock, MODE_SPINNING);

	if (!entry || is_watched(lock) || (self->brief_waits + 1) % BRIEF_WAIT_STRIDE == 0)
		return false;
	for (unsigned int pauses = FIRST_PAUSES; pauses <= LAST_PAUSES; pauses *= 2) {
		for (unsigned int pause = 0; pause < pauses; pause++)
			cpu_relax();
		if (type->is_free(lock) && type->try_lock(lock)) {
			count(load(entry->class), current_place(), COUNT_CONTENDED, 1);
			self->brief_waits++;
			self->unreported.glances++;
			return true;
		}
	}
	return false;
}

/* Returns whether the lock was taken. If not, glibc must do the rest of the waiting. */
static bool wait_under(const struct policy_ops *policy, struct wait *wait)
{
	wait->entry = may_queue(wait, policy) ? entry_bind(wait->lock, wait->class, wait->site) : NULL;
	if (!wait->entry) {
		count_event(wait, COUNT_FELL_BACK);
		return false;
	}
	if (policy->conduct)
		return policy->conduct(wait);
	return wait->is_exclusive ? queue_for_lock(wait, policy) : queue_for_reading(wait, policy);
}

static inline int wait_for(struct thread *self, void *lock, const struct lock_type *type,
			   unsigned long site, bool exclusive)
{
	struct wait wait = { .self = self, .lock = lock, .type = type, .site = site, .is_exclusive = exclusive };

	set_in_library(self, true);
	slice_extend_for_none();
	wait.place = current_place();
	wait.class = entry_class(lock, type->kind, site);
	count_event(&wait, COUNT_CONTENDED);
	/* Check for fibers under every policy, so that `probe` learns of it too. */
	if (unlikely(!is_on_stack(&self->stack)))
		note_hazard(RUNS_FIBERS);

	const struct policy_ops *policy = class_ops(wait.class);

	wait.began_ns = rough_ns();
	if (exclusive && likely(!segment->settings.measuring))
		handover_consider_timing(&wait);

	bool locked = !is_stock(policy) && wait_under(policy, &wait);

	if (!locked && is_delegated(self) && !(locked = spin_before_going_home(&wait)))
		delegate_go_home(self, CAUSE_INNER_LOCK);
	if (locked && exclusive && !is_delegated(self))
		pace_enter(&self->pace);
	set_in_library(self, false);
	signals_release(self);

	if (unlikely(segment->settings.measuring))
		return measure_wait(&wait, exclusive);

	long own_ns = ns_since(wait.began_ns), ns = own_ns;
	int error = 0;

	if (!locked) {
		error = type->wait(lock);
		ns = ns_since(wait.began_ns);
	}
	if (!error)
		handover_ends(&wait);
	note_wait(&wait, ns);
	if (policy->note_wait && wait.entry && ns > 0)
		policy->note_wait(&wait, ns, own_ns > wait.slept_ns ? own_ns - wait.slept_ns : 0);
	return error;
}

int contended_lock(void *lock, const struct lock_type *type, unsigned long site)
{
	struct thread *self = thread_current();

	if (unlikely(!self || self->in_library))
		return type->wait(lock);
	if (unlikely(segment->settings.measuring))
		measure_arrival(&self->meter, lock);

	struct queue_entry *entry = entry_of(lock);

	pace_arrive(&self->pace);
	/* A lock that is not watched has just been tried. */
	if (is_watched(lock) &&
	    (!entry || class_ops(entry->class)->may_pass(self, entry)) &&
	    type->try_lock(lock)) {
		if (unlikely(segment->settings.measuring) && entry)
			measure_hold_begins(&self->meter, entry);
		return 0;
	}
	return take_at_a_glance(self, lock, type) ? 0 : wait_for(self, lock, type, site, true);
}

int contended_read_lock(void *lock, const struct lock_type *reading, unsigned long site)
{
	struct thread *self = thread_current();

	if (unlikely(!self || self->in_library))
		return reading->wait(lock);
	return take_at_a_glance(self, lock, reading) ? 0 : wait_for(self, lock, reading, site, false);
}

/* Returns whether the entry has to keep the lock's tally. */
static bool is_tallied_in_entry(struct queue_entry *entry, const struct lock_type *type)
{
	return !type->tally && class_policy(entry->class) == POLICY_AUTO;
}

static bool needs_watching(struct thread *self, struct queue_entry *entry, const struct lock_type *type)
{
	return pace_is_timing(&self->pace) ||
	       (is_tallied_in_entry(entry, type) && ns_since(load(entry->watched_ns)) < PARK_NS) ||
	       !class_ops(entry->class)->may_pass(self, entry) ||
	       (!pace_has_short_gaps(&self->pace) && ns_since(load(entry->watched_ns)) < IDLE_NS);
}

/* Returns whether the caller still has to release the lock. */
static inline bool before_release(struct thread *self, struct queue_entry *entry, void *lock,
				  const struct lock_type *type)
{
	bool is_timed = handover_begins(lock);

	if (entry && is_tallied_in_entry(entry, type))
		raise_tally(&entry->adaptation.tally, 1);
	if (is_delegated(self) && delegate_finish(self, lock))
		return false;

	const struct policy_ops *policy = entry ? class_ops(entry->class) : &stock_ops;

	if (policy->before_release && policy->before_release(self, entry, lock, type))
		return false;
	if (unlikely(++self->unlocks % REVIEW_EVERY == 0) && !is_timed &&
	    !(entry && needs_watching(self, entry, type)))
		unwatch(lock);
	return true;
}

static void measured_unlock(struct thread *self, struct queue_entry *entry, void *lock,
			    const struct lock_type *type)
{
	if (++self->unlocks % REVIEW_EVERY == 0 && ns_since(load(entry->active_ns)) >= ABANDONED_NS)
		unwatch(lock);
	measure_hold_ends(&self->meter, entry, lock, type);
}

void contended_unlock(void *lock, const struct lock_type *type)
{
	struct thread *self = thread_current();
	struct queue_entry *entry = entry_of(lock);

	type->disown(lock);
	if (unlikely(!self || self->in_library)) {
		type->release(lock);
		return;
	}
	if (unlikely(segment->settings.measuring) && entry) {
		measured_unlock(self, entry, lock, type);
		return;
	}

	set_in_library(self, true);

	bool was_delegated = is_delegated(self);
	bool still_held = before_release(self, entry, lock, type);

	/* Releasing can be a system call of glibc's, which must be able to send a section home. */
	set_in_library(self, false);
	if (still_held)
		type->release(lock);
	signals_release(self);

	unsigned long section_ns = pace_leave(&self->pace);

	if (was_delegated)
		pace_discount(&self->pace, DELEGATION_NS / 2);
	if (section_ns && entry && self->pace.waits % TIMED_EVERY == 0)
		entry_weigh_section(entry, section_ns, self->pace.gap_ns);
}

void before_condition_wait(pthread_mutex_t *mutex)
{
	struct queue_entry *entry = is_watched(mutex) ? entry_of(mutex) : NULL;
	struct thread *self = thread_if_known();

	if (self && entry && segment->settings.measuring)
		measure_hold_ends(&self->meter, entry, mutex, NULL);
	handover_abandon(mutex);
	delegate_come_home(CAUSE_CONDITION);
	slice_after_unlock(mutex);
}
