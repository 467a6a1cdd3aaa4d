// SPDX-License-Identifier: GPL-2.0-only
/*
 * The control file, through which the service drives the module. Everything that
 * it sets up ends when the file is closed, so if the service dies, every program
 * goes back to running natively.
 */
#include <linux/capability.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "bypass.h"

static struct pid *service;

static int control_open(struct inode *inode, struct file *file)
{
	/* Whoever may write an image may run anything in the kernel. */
	if (!capable(CAP_SYS_MODULE))
		return -EPERM;

	guard(mutex)(&ub_lock);
	if (service)
		return -EBUSY;
	service = get_pid(task_tgid(current));
	ub_callers_stop_recall();
	return nonseekable_open(inode, file);
}

static int control_release(struct inode *inode, struct file *file)
{
	struct ub_process *process;
	unsigned long id;

	guard(mutex)(&ub_lock);
	ub_hook_remove();
	xa_for_each(&ub_processes, id, process)
		ub_process_forget(process);
	/* Each chain has now come to its last call. */
	synchronize_rcu();
	ub_executables_clear();
	ub_callers_start_recall();

	put_pid(service);
	service = NULL;
	return 0;
}

union request {
	struct ub_add add;
	struct ub_report report;
	struct ub_read read;
	struct ub_load load;
	u64 id;
};

static int report(struct ub_report *report)
{
	unsigned long id = report->id;
	struct ub_process *process = xa_find(&ub_processes, &id, U32_MAX, XA_PRESENT);

	/* The hooks cannot patch code themselves, so it is done as each round of reports begins. */
	if (!report->id) {
		ub_hook_link();
		ub_seccomp_link();
	}
	if (!process)
		return -ESRCH;
	memset(report, 0, sizeof(*report));
	ub_process_report(process, report);
	return 0;
}

static int serve(unsigned int command, union request *request)
{
	struct ub_process *process;

	guard(mutex)(&ub_lock);
	if (command == UB_ADD)
		return ub_hook_is_installed() ? -EALREADY : ub_executable_add(&request->add);
	if (command == UB_ENABLE)
		return ub_hook_install();
	if (command == UB_REPORT)
		return report(&request->report);

	/* The other requests begin with an id. */
	process = xa_load(&ub_processes, request->id);
	if (!process)
		return -ESRCH;
	switch (command) {
	case UB_READ:
		return ub_cache_read(process, &request->read);
	case UB_LOAD:
		return ub_image_load(process, &request->load);
	case UB_FORGET:
		ub_process_forget(process);
		return 0;
	default:
		return -ENOTTY;
	}
}

static long control_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	union request *request __free(kvfree) = NULL;
	void __user *buffer = (void __user *)argument;
	size_t size = _IOC_SIZE(command);
	int err;

	if (_IOC_TYPE(command) != UB_IOCTL || size > sizeof(*request))
		return -ENOTTY;
	/* Check again, because the descriptor may have been passed to a less privileged process. */
	if (!capable(CAP_SYS_MODULE))
		return -EPERM;

	request = kvzalloc(sizeof(*request), GFP_KERNEL);
	if (!request)
		return -ENOMEM;
	if (copy_from_user(request, buffer, size))
		return -EFAULT;
	err = serve(command, request);
	if (!err && _IOC_DIR(command) & _IOC_READ && copy_to_user(buffer, request, size))
		return -EFAULT;
	return err;
}

const struct proc_ops ub_control_ops = {
	.proc_open = control_open,
	.proc_ioctl = control_ioctl,
	.proc_release = control_release,
};

/**
 * ub_show_service() - Print the service's process id, if there is a service.
 * @file: The stats file.
 *
 * Context: The caller holds ub_lock.
 */
void ub_show_service(struct seq_file *file)
{
	if (service)
		seq_printf(file, "service pid=%d\n", pid_vnr(service));
}
