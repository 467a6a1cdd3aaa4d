// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shows chained calls to a task's seccomp filters, through the function that the
 * kernel's entry code uses. Each action is therefore the kernel's own.
 *
 * That function is not exported, so a hook takes its address from the next call
 * that any task makes under a filter, and is then removed.
 */
#include <linux/ftrace.h>
#include <linux/seccomp.h>
#include <linux/static_call.h>

#include "bypass.h"
#include "compat.h"

#ifdef HAVE_PERMIT_SYSCALL
#define FILTER_FUNCTION		"__seccomp_permit_syscall"
#define is_permit(verdict)	((u8)(verdict))
#else
#define FILTER_FUNCTION		"__secure_computing"
#define is_permit(verdict)	(!(int)(verdict))
#endif

/* The ftrace site of the filter function, or 0. */
static unsigned long filter_site __read_mostly;

/* Where the function has an argument, NULL makes it take the call from the task's registers. */
static long resume_filter(void *data)
{
	return ub_resume(data, 0, READ_ONCE(filter_site));
}

DEFINE_STATIC_CALL(ub_run_filter, resume_filter);

static void filter_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			struct ftrace_regs *fregs)
{
	if (!READ_ONCE(filter_site))
		WRITE_ONCE(filter_site, ip);
}

/*
 * SECCOMP_RET_KILL_THREAD goes straight to do_exit(), and never returns to the chain.
 * It first gives the task a mode of its own, which the kernel's headers do not name.
 */
static void exit_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
		      struct ftrace_regs *fregs)
{
	if (seccomp_mode(&current->seccomp) > SECCOMP_MODE_FILTER)
		ub_caller_abandon();
}

struct watcher {
	struct ftrace_ops ops;
	char function[32];
	bool installed;		/* protected by ub_lock */
};

static struct watcher filter_watcher = {
	.ops = { .func = filter_hook, .flags = FTRACE_OPS_FL_PERMANENT },
	.function = FILTER_FUNCTION,
};

static struct watcher exit_watcher = {
	.ops = { .func = exit_hook, .flags = FTRACE_OPS_FL_PERMANENT },
	.function = "do_exit",
};

static int install(struct watcher *watcher)
{
	int err;

	if (watcher->installed)
		return 0;
	if (ftrace_set_filter(&watcher->ops, watcher->function, strlen(watcher->function), 1))
		return -ENOENT;
	err = register_ftrace_function(&watcher->ops);
	watcher->installed = !err;
	if (err)
		ftrace_free_filter(&watcher->ops);
	return err;
}

static void remove(struct watcher *watcher)
{
	if (!watcher->installed)
		return;
	unregister_ftrace_function(&watcher->ops);
	ftrace_free_filter(&watcher->ops);
	watcher->installed = false;
}

/**
 * ub_seccomp_start() - Prepare to chain calls under seccomp filters.
 *
 * Context: The caller holds ub_lock.
 * Return: 0, -ENOENT if ftrace cannot find the functions, or ftrace's error.
 */
int ub_seccomp_start(void)
{
	return install(&exit_watcher) ?: READ_ONCE(filter_site) ? 0 : install(&filter_watcher);
}

/**
 * ub_seccomp_link() - Stop looking for the filter function, if it has been found.
 *
 * Context: The caller holds ub_lock.
 */
void ub_seccomp_link(void)
{
	typeof(&resume_filter) site = (void *)READ_ONCE(filter_site);

	if (!site)
		return;
	remove(&filter_watcher);
	if (ub_may_link())
		static_call_update(ub_run_filter, site);
}

/**
 * ub_seccomp_stop() - Undo ub_seccomp_start(), as the module unloads.
 *
 * Context: No caller is left, so none can be killed in a chain any more.
 */
void ub_seccomp_stop(void)
{
	remove(&filter_watcher);
	remove(&exit_watcher);
}

/**
 * ub_seccomp_work() - Find out whether a chain may run the current task's filters.
 * @executable: The task's executable.
 *
 * Return: SYSCALL_WORK_SECCOMP if it may, whether or not the task has a filter yet, or else 0.
 */
unsigned long ub_seccomp_work(const struct ub_executable *executable)
{
	int mode = seccomp_mode(&current->seccomp);

	if (!executable->seccomp || !READ_ONCE(filter_site))
		return 0;
	return mode == SECCOMP_MODE_FILTER || mode == SECCOMP_MODE_DISABLED ? SYSCALL_WORK_SECCOMP : 0;
}

/**
 * ub_seccomp_permits() - Run the current task's filters on the call in its registers.
 * @caller: The task's record.
 *
 * Context: It may sleep until a supervisor answers, or never return.
 * Return: True if the call is to be made. Otherwise its outcome is already in the registers, or
 * is a pending signal.
 */
bool ub_seccomp_permits(struct ub_caller *caller)
{
	long verdict;

	WRITE_ONCE(caller->in_filter, true);
	verdict = static_call(ub_run_filter)(NULL);
	WRITE_ONCE(caller->in_filter, false);
	return is_permit(verdict);
}
