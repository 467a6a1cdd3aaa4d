// SPDX-License-Identifier: GPL-2.0-only
/*
 * A scene is a staged queue: one task holds a lock, the others ask for it one by
 * one, and the holder releases it. The tasks are timed in the kernel because the
 * waits under test last only milliseconds. Each task needs a CPU of its own.
 */
#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "table.h"

#define SIGNAL_PATIENCE (10 * HZ)

struct scene {
	atomic_t gathered, cue, places, finished;
	struct task_struct *last_waiter;
	struct completion last_wait_ended, all_finished;
};

bool table_lingers;

struct scene *scene_alloc(void)
{
	struct scene *scene = kzalloc(sizeof(*scene), GFP_KERNEL);

	if (scene) {
		init_completion(&scene->last_wait_ended);
		init_completion(&scene->all_finished);
	}
	return scene;
}

static void await_cue(struct scene *scene, const struct table_part *part, unsigned int cue)
{
	while (atomic_read_acquire(&scene->cue) != cue)
		cpu_relax();
	udelay(part->gap_us);
}

static void linger(void)
{
	WRITE_ONCE(table_lingers, true);
	while (READ_ONCE(table_lingers))
		msleep(20);
}

static void play_holder(struct scene *scene, struct table_part *part, struct visit *visit)
{
	take(visit, visit->table);
	atomic_inc(&scene->cue);
	await_cue(scene, part, part->nr_tasks);
	part->ended_ns = ktime_get_ns();
	if (part->signal) {
		send_sig(part->signal, scene->last_waiter, 1);
		wait_for_completion_timeout(&scene->last_wait_ended, SIGNAL_PATIENCE);
	}
	if (part->linger == LINGER_AS_HOLDER)
		linger();
	part->place = atomic_fetch_inc(&scene->places);
	release(visit->table);
}

static __whole void section_staged(struct scene *scene, struct table_part *part,
				   struct visit *visit)
{
	bool is_last = part->turn == part->nr_tasks - 1, taken;
	enum wait wait = WAIT_PLAIN;

	if (is_last) {
		scene->last_waiter = visit->owner;
		if (part->signal)
			wait = part->signal == SIGKILL ? WAIT_KILLABLE : WAIT_INTERRUPTIBLE;
	}
	await_cue(scene, part, part->turn);
	part->began_ns = ktime_get_ns();
	atomic_set_release(&scene->cue, part->turn + 1);

	taken = take_unless_signalled(visit, visit->table, wait);
	part->ended_ns = ktime_get_ns();
	part->place = atomic_fetch_inc(&scene->places);
	part->thread = running_thread()->pid;
	if (is_last && part->linger == LINGER_DELEGATED && note_thread(visit))
		linger();
	if (taken)
		release(visit->table);
	if (is_last)
		complete(&scene->last_wait_ended);
}

int scene_play(struct scene *scene, struct table_part *part)
{
	struct visit visit = { .table = table_named(part->lock), .owner = running_thread() };

	if (!visit.table || part->nr_tasks < 2 || part->turn >= part->nr_tasks ||
	    (visit.table->kind == SPINLOCK && (part->signal || part->linger)))
		return -EINVAL;

	atomic_inc(&scene->gathered);
	while (atomic_read(&scene->gathered) < part->nr_tasks) {
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
		cpu_relax();
	}

	if (part->turn)
		section_staged(scene, part, &visit);
	else
		play_holder(scene, part, &visit);
	expect_home(&visit);
	part->seen = visit.seen;

	/* A task that left early would use emulator time while the others still wait. */
	if (atomic_inc_return(&scene->finished) == part->nr_tasks)
		complete_all(&scene->all_finished);
	wait_for_completion(&scene->all_finished);
	return 0;
}
