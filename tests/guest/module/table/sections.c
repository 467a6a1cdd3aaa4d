// SPDX-License-Identifier: GPL-2.0-only
/*
 * The patterns: the ways to take a table's lock. tests/guest/module/catalogue.toml
 * lists the functions called section_*, and so only those may be delegated.
 */
#include <linux/delay.h>
#include <linux/rcupdate.h>
#include <linux/smp.h>
#include <linux/string.h>

#include "table.h"

#define ROUNDS		8
#define FRAME_BYTES	64
#define SLEEPING	(MUTEX | RWSEM)
#define ANY		(SPINLOCK | SLEEPING)

static void update(struct visit *visit, struct table *table)
{
	begin_write(visit, table);
	end_write(visit, table);
}

static __always_inline void take_and_update(struct visit *visit, enum wait wait)
{
	if (!take_unless_signalled(visit, visit->table, wait))
		return;
	if (visit->planted_bug && note_thread(visit))
		visit->planted_bug();
	update(visit, visit->table);
	release(visit->table);
}

static __whole void section_plain(struct visit *visit)
{
	take_and_update(visit, WAIT_PLAIN);
}

static __whole void section_killable(struct visit *visit)
{
	take_and_update(visit, WAIT_KILLABLE);
}

static __whole void section_interruptible(struct visit *visit)
{
	take_and_update(visit, WAIT_INTERRUPTIBLE);
}

static __whole void not_in_catalogue(struct visit *visit)
{
	take_and_update(visit, WAIT_PLAIN);
}

static void update_slowly(struct visit *visit)
{
	begin_write(visit, visit->table);
	if (visit->table->kind & SLEEPING)
		usleep_range(20, 40);
	end_write(visit, visit->table);
}

static __whole void section_sleeping(struct visit *visit)
{
	take(visit, visit->table);
	update_slowly(visit);
	release(visit->table);
}

static __whole void section_nested(struct visit *visit)
{
	struct task_struct *outer_thread;

	take(visit, visit->table);
	begin_write(visit, visit->table);
	outer_thread = running_thread();

	take(visit, visit->inner);
	if (outer_thread != visit->owner && running_thread() != outer_thread)
		saw(visit, SAW_REDELEGATION);
	update(visit, visit->inner);
	release(visit->inner);

	if (running_thread() != outer_thread)
		saw(visit, SAW_WRONG_THREAD);
	end_write(visit, visit->table);
	release(visit->table);
}

/* The first lock's section ends with another lock held, and the second's releases one. */
static __always_inline void overlap(struct visit *visit)
{
	bool was_delegated;

	take(visit, visit->table);
	was_delegated = note_thread(visit);
	begin_write(visit, visit->table);

	take(visit, visit->inner);
	was_delegated |= note_thread(visit);
	begin_write(visit, visit->inner);
	end_write(visit, visit->table);
	release(visit->table);

	if (was_delegated && !note_thread(visit))
		saw(visit, SAW_SENT_HOME);
	end_write(visit, visit->inner);
	release(visit->inner);
}

static __whole void section_out_of_order(struct visit *visit)
{
	overlap(visit);
}

/* The catalogue does not mark this one out_of_order. */
static __whole void section_unmarked(struct visit *visit)
{
	overlap(visit);
}

static __whole void section_downgrade(struct visit *visit)
{
	struct table *table = visit->table;
	bool was_delegated;

	take(visit, table);
	was_delegated = note_thread(visit);
	update(visit, table);
	/* Count the reader first, so that a writer who slips in between is seen. */
	atomic_inc(&table->readers);
	downgrade_write(table->lock);
	expect_home(visit);
	if (was_delegated)
		saw(visit, SAW_SENT_HOME);
	finish_read(visit, table);
	up_read(table->lock);
}

static __whole void section_read(struct visit *visit)
{
	struct table *table = visit->table;

	if (table->kind == RWSEM)
		down_read(table->lock);
	expect_home(visit);
	atomic_inc(&table->readers);
	finish_read(visit, table);
	if (table->kind == RWSEM)
		up_read(table->lock);
}

/* The array gives this frame a stack canary, which one thread stores and another checks. */
static __whole void section_frame(struct visit *visit, bool taking)
{
	char frame[FRAME_BYTES];

	memset(frame, taking, sizeof(frame));
	if (taking)
		take(visit, visit->table);
	else
		release(visit->table);
	if (memchr_inv(frame, taking, sizeof(frame)))
		saw(visit, SAW_WRONG_CONTENTS);
}

static void in_protected_frames(struct visit *visit)
{
	section_frame(visit, true);
	/* A context switch reloads the canary. */
	update_slowly(visit);
	section_frame(visit, false);
}

static __whole void section_irqsave(struct visit *visit)
{
	unsigned long flags;

	note_contention(visit, visit->table);
	spin_lock_irqsave(visit->table->lock, flags);
	note_thread(visit);
	update(visit, visit->table);
	spin_unlock_irqrestore(visit->table->lock, flags);
}

static __whole void section_bh(struct visit *visit)
{
	note_contention(visit, visit->table);
	spin_lock_bh(visit->table->lock);
	note_thread(visit);
	update(visit, visit->table);
	spin_unlock_bh(visit->table->lock);
}

static void under_rcu(struct visit *visit)
{
	rcu_read_lock();
	section_plain(visit);
	rcu_read_unlock();
}

static void on_interrupt(void *argument)
{
	struct visit *sender = argument;
	struct visit visit = { .table = sender->table, .owner = running_thread() };
	unsigned int event;

	section_plain(&visit);
	for_each_set_bit(event, &visit.seen, TABLE_EVENTS)
		saw(sender, event);
}

/* The interrupts arrive in whatever the other CPUs run: a delegated section, or a wait. */
static void in_interrupts(struct visit *visit)
{
	on_each_cpu(on_interrupt, visit, true);
	/* Back to back, they would leave those CPUs no time for anything else. */
	usleep_range(200, 400);
}

/* A planted fault: the section claims to be another thread's. */
static void as_impostor(struct visit *visit)
{
	visit->owner = current->group_leader;
	not_in_catalogue(visit);
}

static void with_inversion(struct visit *visit)
{
	visit->planted_bug = invert_lock_order;
	section_plain(visit);
}

static void with_use_after_free(struct visit *visit)
{
	visit->planted_bug = use_after_free;
	section_plain(visit);
}

static const struct pattern {
	const char *name;
	void (*run)(struct visit *visit);
	unsigned int kinds;
	bool nests;
} patterns[] = {
	{ "plain", section_plain, ANY | BROKEN },
	{ "killable", section_killable, SLEEPING },
	{ "interruptible", section_interruptible, MUTEX },
	{ "unlisted", not_in_catalogue, ANY },
	{ "sleeping", section_sleeping, SLEEPING },
	{ "nested", section_nested, ANY, true },
	{ "out_of_order", section_out_of_order, ANY, true },
	{ "unmarked", section_unmarked, ANY, true },
	{ "downgrade", section_downgrade, RWSEM },
	{ "read", section_read, RWSEM | BROKEN },
	{ "frames", in_protected_frames, ANY },
	{ "irqsave", section_irqsave, SPINLOCK },
	{ "bh", section_bh, SPINLOCK },
	{ "rcu", under_rcu, SPINLOCK },
	{ "interrupt", in_interrupts, SPINLOCK },
	{ "impostor", as_impostor, ANY },
	{ "inversion", with_inversion, MUTEX },
	{ "use_after_free", with_use_after_free, ANY },
};

static bool is_legal(const struct pattern *pattern, const struct visit *visit)
{
	const struct table *table = visit->table, *inner = visit->inner;

	if (!table || !(table->kind & pattern->kinds))
		return false;
	if (!pattern->nests)
		return true;
	return inner > table && (table->kind & SLEEPING || inner->kind == SPINLOCK);
}

int table_run(struct table_run *run)
{
	struct visit visit = {
		.table = table_named(run->lock),
		.inner = table_named(run->inner),
		.owner = running_thread(),
	};
	const struct pattern *pattern = patterns;
	unsigned int round;

	while (strncmp(pattern->name, run->pattern, TABLE_NAME_BYTES)) {
		if (++pattern == patterns + ARRAY_SIZE(patterns))
			return -EINVAL;
	}
	if (!is_legal(pattern, &visit))
		return -EINVAL;

	for (round = 0; round < ROUNDS; round++) {
		pattern->run(&visit);
		expect_home(&visit);
	}
	run->seen = visit.seen;
	return 0;
}
