// SPDX-License-Identifier: GPL-2.0-only
/*
 * Picks the calls of planned executables out of all the machine's system
 * calls. x64_sys_call() runs after seccomp, audit and ptrace have seen a call.
 */
#include <linux/file.h>
#include <linux/ftrace.h>
#include <linux/path.h>

#include "bypass.h"
#include "compat.h"

/* Fixed while the hook is installed. The references keep the inodes from being used again. */
static struct path executables[UB_MAX_EXECUTABLES];
static struct inode *inodes[UB_MAX_EXECUTABLES] __read_mostly;
static unsigned int nr_executables __read_mostly;

static int planned_executable(struct mm_struct *mm)
{
	struct file *file = rcu_dereference(mm->exe_file);
	unsigned int i;

	for (i = 0; file && i < nr_executables; i++) {
		if (inodes[i] == file_inode(file))
			return i;
	}
	return -ENOENT;
}

static bool should_chain(struct pt_regs *regs, unsigned int executable)
{
	struct ub_process *process = ub_process_find(current->mm) ?: ub_process_add(executable);
	enum ub_native native = process ? ub_why_native(regs) : UB_NATIVE_FULL;
	struct ub_site *site;

	__this_cpu_inc(ub_totals.calls);
	if (process && READ_ONCE(process->native) != native)
		WRITE_ONCE(process->native, native);
	if (native) {
		__this_cpu_inc(ub_totals.native[native]);
		return false;
	}

	site = ub_site_claim(process, regs->ip);
	return site && ub_entry(process, site);
}

static void syscall_hook(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			 struct ftrace_regs *fregs)
{
	struct pt_regs *regs = (struct pt_regs *)ftrace_regs_get_argument(fregs, 0);
	unsigned int nr = ftrace_regs_get_argument(fregs, 1);
	int executable;

	if (!ub_is_chainable(nr))
		return;

	guard(rcu)();
	guard(preempt)();
	executable = planned_executable(current->mm);
	if (executable < 0 || !should_chain(regs, executable))
		return;

	if (!READ_ONCE(ub_dispatch_body))
		WRITE_ONCE(ub_dispatch_body, ip + MCOUNT_INSN_SIZE);
	ftrace_regs_set_instruction_pointer(fregs, (unsigned long)ub_chain);
}

static struct ftrace_ops hook_ops = {
	.func = syscall_hook,
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

static void put_executables(void)
{
	while (nr_executables)
		path_put(&executables[--nr_executables]);
}

static int get_executables(const struct ub_enable *request)
{
	if (!request->count || request->count > UB_MAX_EXECUTABLES)
		return -EINVAL;

	while (nr_executables < request->count) {
		struct file *file = fget(request->descriptors[nr_executables]);

		if (!file)
			return -EBADF;
		path_get(&file->f_path);
		executables[nr_executables] = file->f_path;
		inodes[nr_executables++] = file_inode(file);
		fput(file);
	}
	return 0;
}

int ub_hook_install(const struct ub_enable *request)
{
	char name[] = "x64_sys_call";
	int err;

	if (nr_executables)
		return -EALREADY;
	if (ftrace_set_filter(&hook_ops, name, strlen(name), 1))
		return -ENOENT;

	err = get_executables(request) ?: register_ftrace_function(&hook_ops);
	if (err)
		put_executables();
	return err;
}

/* Waits for RCU Tasks, so whoever was sent to ub_chain() is a caller by now. */
void ub_hook_remove(void)
{
	if (nr_executables)
		unregister_ftrace_function(&hook_ops);
	put_executables();
}

void ub_hook_free(void)
{
	ftrace_free_filter(&hook_ops);
}

void ub_show_executables(struct seq_file *file)
{
	unsigned int i;

	for (i = 0; i < nr_executables; i++) {
		seq_printf(file, "executable index=%u path=", i);
		seq_path(file, &executables[i], " \t\n\\");
		seq_putc(file, '\n');
	}
}
