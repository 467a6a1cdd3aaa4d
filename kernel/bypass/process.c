// SPDX-License-Identifier: GPL-2.0-only
/*
 * The table of processes that run a planned executable. A process is identified by
 * its mm, so a child of fork and a program after exec each start with nothing.
 */
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/pid.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "bypass.h"

/* The processes by id. Its lock also protects by_mm, nr_processes and next_id. */
DEFINE_XARRAY_ALLOC1(ub_processes);
static DEFINE_HASHTABLE(by_mm, 10);
static unsigned int nr_processes;
static u32 next_id;

/**
 * ub_process_find() - Look up a process by its address space.
 * @mm: The address space.
 *
 * Context: Under RCU.
 * Return: The process, or NULL.
 */
struct ub_process *ub_process_find(struct mm_struct *mm)
{
	struct ub_process *process;

	hash_for_each_possible_rcu(by_mm, process, by_mm, (unsigned long)mm) {
		if (process->mm == mm)
			return process;
	}
	return NULL;
}

static void free_process(struct ub_process *process)
{
	unsigned int i;

	for (i = 0; i < UB_SITES; i++) {
		free_percpu(process->sites[i].counters);
		kfree(process->sites[i].name);
	}
	put_pid(process->pid);
	mmdrop(process->mm);
	kfree(process);
}

/**
 * ub_process_add() - Add the current process to the table.
 * @executable: The plan's entry for its executable.
 *
 * Context: Under RCU. It does not sleep.
 * Return: The process, which another of its threads may have added first, or NULL if the
 * table is full or memory is short.
 */
struct ub_process *ub_process_add(const struct ub_executable *executable)
{
	/* In Linux 6.1, GFP_NOWAIT alone logs each failure. */
	const gfp_t gfp = GFP_NOWAIT | __GFP_NOWARN;
	struct ub_process *process, *found;

	if (READ_ONCE(nr_processes) >= UB_MAX_PROCESSES)
		return NULL;
	process = kzalloc(sizeof(*process), gfp);
	if (!process)
		return NULL;
	/* The reference keeps the mm's address from being used again. */
	mmgrab(current->mm);
	process->mm = current->mm;
	process->pid = get_pid(task_tgid(current));
	process->executable = executable;

	xa_lock(&ub_processes);
	found = ub_process_find(process->mm);
	if (!found && __xa_alloc_cyclic(&ub_processes, &process->id, process, xa_limit_31b,
					&next_id, gfp) >= 0) {
		hash_add_rcu(by_mm, &process->by_mm, (unsigned long)process->mm);
		WRITE_ONCE(nr_processes, nr_processes + 1);
		found = process;
	}
	xa_unlock(&ub_processes);

	if (found != process)
		free_process(process);
	return found;
}

static void free_later(struct work_struct *work)
{
	free_process(container_of(to_rcu_work(work), struct ub_process, free));
}

/**
 * ub_process_forget() - Remove a process from the table, and free it after a grace period.
 * @process: The process.
 *
 * Context: The caller holds ub_lock.
 */
void ub_process_forget(struct ub_process *process)
{
	xa_lock(&ub_processes);
	__xa_erase(&ub_processes, process->id);
	hash_del_rcu(&process->by_mm);
	WRITE_ONCE(nr_processes, nr_processes - 1);
	xa_unlock(&ub_processes);

	ub_cache_discard(process);
	INIT_RCU_WORK(&process->free, free_later);
	queue_rcu_work(ub_workqueue, &process->free);
}

/**
 * ub_site_claim() - Find a site, or give it a slot, which it keeps for the life of the
 * process.
 * @process: The process.
 * @address: The address after the syscall instruction.
 *
 * Return: The site, or NULL if every slot belongs to another.
 */
struct ub_site *ub_site_claim(struct ub_process *process, unsigned long address)
{
	unsigned int first = hash_long(address, ilog2(UB_SITES)), i;

	for (i = 0; i < UB_SITES; i++) {
		struct ub_site *site = &process->sites[(first + i) % UB_SITES];
		unsigned long owner = READ_ONCE(site->address);

		if (!owner)
			owner = cmpxchg(&site->address, 0, address) ?: address;
		if (owner == address)
			return site;
	}
	return NULL;
}

static void report_site(struct ub_site *site, struct ub_site_report *report)
{
	struct ub_counters sum;

	report->address = READ_ONCE(site->address);
	if (READ_ONCE(site->heat))
		report->heat = xchg(&site->heat, 0);
	if (!site->counters)
		return;
	ub_counters_sum(&sum, site->counters);
	report->hits = sum.hits;
	memcpy(report->exits, sum.exits, sizeof(sum.exits));
}

static void update_user(struct ub_process *process)
{
	struct task_struct *task;

	guard(rcu)();
	task = pid_task(process->pid, PIDTYPE_TGID);
	if (task)
		process->user = __task_cred(task)->euid;
}

/**
 * ub_process_report() - Describe a process to the service.
 * @process: The process. Its sites' heat and its lessons are reset, and its cache is
 *   discarded if the process has exited or its code has changed.
 * @report: A zeroed report to fill in.
 *
 * Context: The caller holds ub_lock.
 */
void ub_process_report(struct ub_process *process, struct ub_report *report)
{
	struct ub_cache *cache = ub_cache_of(process);
	unsigned int i;

	report->exited = ub_has_exited(process);
	if (report->exited) {
		ub_cache_discard(process);
	} else if (cache && !ub_cache_is_fresh(cache)) {
		ub_cache_discard(process);
		process->drops++;
		this_cpu_inc(ub_totals.drops);
	}

	update_user(process);
	report->id = process->id;
	report->user = from_kuid(&init_user_ns, process->user);
	report->executable = process->executable->index;
	report->pid = pid_vnr(process->pid);
	report->drops = process->drops;
	report->native = READ_ONCE(process->native);
	for (i = 0; i < UB_SITES; i++)
		report_site(&process->sites[i], &report->sites[i]);
	for (i = 0; i < UB_LESSONS; i++) {
		struct ub_lesson *lesson = &process->lessons[i];

		if (READ_ONCE(lesson->exit)) {
			report->lessons[i].target = READ_ONCE(lesson->target);
			report->lessons[i].exit = xchg(&lesson->exit, 0);
		}
	}
}
