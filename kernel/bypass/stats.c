// SPDX-License-Identifier: GPL-2.0-only
/* The counters, as key=value records. They hold no addresses. */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/pid.h>

#include "bypass.h"
#include "counters.h"

DEFINE_PER_CPU(struct ub_totals, ub_totals);

static const char *const exit_names[UB_EXITS] = {
	[UB_EXIT_UNTRANSLATED] = "untranslated",
	[UB_EXIT_TARGET] = "target",
	[UB_EXIT_INSTRUCTION] = "instruction",
	[UB_EXIT_CODE] = "code",
	[UB_EXIT_FAULT] = "fault",
	[UB_EXIT_BUDGET] = "budget",
	[UB_EXIT_SYSCALL] = "syscall",
	[UB_EXIT_PENDING] = "pending",
};

static const char *const native_names[UB_NATIVES] = {
	[UB_NATIVE_NONE] = "none",
	[UB_NATIVE_SECCOMP] = "seccomp",
	[UB_NATIVE_AUDIT] = "audit",
	[UB_NATIVE_PTRACE] = "ptrace",
	[UB_NATIVE_TRACING] = "tracing",
	[UB_NATIVE_DISPATCH] = "dispatch",
	[UB_NATIVE_DEBUG] = "debug",
	[UB_NATIVE_SHADOW_STACK] = "shadow_stack",
	[UB_NATIVE_RSEQ_FENCE] = "rseq_fence",
	[UB_NATIVE_TSC] = "tsc",
	[UB_NATIVE_STATE] = "state",
	[UB_NATIVE_FULL] = "full",
	[UB_NATIVE_UNCOVERED] = "uncovered",
};

/**
 * ub_counters_sum() - Add up a site's counters over all CPUs.
 * @sum: Receives the totals.
 * @counters: The per-CPU counters.
 */
void ub_counters_sum(struct ub_counters *sum, const struct ub_counters __percpu *counters)
{
	sum_over_cpus(sum, counters, sizeof(*sum));
}

static void show_counters(struct seq_file *file, const struct ub_counters *counters)
{
	unsigned int i;
	u64 misses = 0;

	for (i = 0; i < UB_EXITS; i++)
		misses += counters->exits[i];
	seq_printf(file, " hits=%llu misses=%llu chains=%llu", counters->hits, misses,
		   counters->chains);
	show_list(file, "exits", exit_names, counters->exits, UB_EXITS);
}

static void show_totals(struct seq_file *file)
{
	struct ub_totals totals;

	sum_over_cpus(&totals, &ub_totals, sizeof(totals));
	seq_printf(file, "total calls=%llu", totals.calls);
	show_counters(file, &totals.paths);
	show_list(file, "native", native_names + 1, totals.native + 1, UB_NATIVES - 1);
	seq_printf(file, "\ncache used=%zu size=%u loads=%llu drops=%llu\n", ub_arena_used(),
		   UB_ARENA_BYTES, totals.loads, totals.drops);
	seq_printf(file, "inside tasks=%u\n", ub_callers_count());
}

static void show_process(struct seq_file *file, struct ub_process *process)
{
	struct ub_cache *cache = ub_cache_of(process);
	struct ub_image *image = NULL;
	struct ub_counters sum;
	struct ub_site *site;

	if (cache)
		image = rcu_dereference_protected(cache->image, lockdep_is_held(&ub_lock));
	seq_printf(file, "process id=%u pid=%d executable=%u exited=%d", process->id,
		   pid_vnr(process->pid), process->executable->index, ub_has_exited(process));
	seq_printf(file, " native=%s cache_bytes=%lu drops=%u\n",
		   native_names[READ_ONCE(process->native)],
		   image ? image->text->pages * PAGE_SIZE : 0, process->drops);

	for (site = process->sites; site < process->sites + UB_SITES; site++) {
		if (!site->name)
			continue;
		ub_counters_sum(&sum, site->counters);
		seq_printf(file, "site process=%u name=%s state=%s", process->id, site->name,
			   site->retired ? "retired" : "active");
		show_counters(file, &sum);
		seq_putc(file, '\n');
	}
}

/**
 * ub_stats_show() - Print /proc/locktune_bypass/stats.
 * @file: The file. Only a reader with CAP_SYS_ADMIN gets the lines for single processes.
 * @unused: Required by seq_file.
 *
 * Return: 0, or -EINTR if the reader was killed while it waited for ub_lock.
 */
int ub_stats_show(struct seq_file *file, void *unused)
{
	struct ub_process *process;
	unsigned long id;

	if (mutex_lock_killable(&ub_lock))
		return -EINTR;
	ub_show_service(file);
	ub_show_executables(file);
	show_totals(file);
	/* One process's counts would show when its user types. */
	if (file_ns_capable(file->file, &init_user_ns, CAP_SYS_ADMIN)) {
		xa_for_each(&ub_processes, id, process)
			show_process(file, process);
	}
	mutex_unlock(&ub_lock);
	return 0;
}
