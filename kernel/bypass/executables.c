// SPDX-License-Identifier: GPL-2.0-only
/*
 * The planned executables, and whose tasks each of them covers.
 *
 * Nothing is remembered about a task. It is judged at each call and again
 * before each path, so a change of its user or cgroup counts at once.
 */
#include <linux/cgroup.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/user_namespace.h>

#include "bypass.h"

#define ESCAPED " \t\n\\"

/* These change under ub_lock, and only while the hook is not installed. */
static struct ub_executable *executables[UB_MAX_EXECUTABLES] __read_mostly;
static struct inode *inodes[UB_MAX_EXECUTABLES] __read_mostly;
static unsigned int nr_executables __read_mostly;

#ifdef CONFIG_CGROUPS
/* A path starts at the root of the service's cgroup namespace, as it does in /proc/PID/cgroup. */
static int get_cgroup_root(struct ub_executable *executable)
{
	executable->cgroup_root = cgroup_get_from_path("/");
	return PTR_ERR_OR_ZERO(executable->cgroup_root);
}

static void put_cgroup_root(struct ub_executable *executable)
{
	cgroup_put(executable->cgroup_root);
}

/*
 * This compares names, not cgroups: a service's cgroup is made anew at each
 * restart, and at boot it may not exist yet. Version 2 has no renaming, so the
 * names of the task's cgroup and its ancestors are stable under RCU.
 */
static bool is_in_cgroup(const struct ub_executable *executable)
{
	struct cgroup *own = task_dfl_cgroup(current);
	int level = executable->cgroup_root->level;
	const char *rest = executable->cgroup;

	if (!cgroup_is_descendant(own, executable->cgroup_root))
		return false;

	while (rest[0] == '/' && rest[1]) {
		size_t length;

		if (++level > own->level)
			return false;
		length = str_has_prefix(rest + 1, own->ancestors[level]->kn->name);
		if (!length)
			return false;
		rest += 1 + length;
	}
	/* Anything else that is left is the end of a longer name. */
	return rest[0] == '/' || !rest[0];
}
#else
static int get_cgroup_root(struct ub_executable *executable) { return -EOPNOTSUPP; }
static void put_cgroup_root(struct ub_executable *executable) { }
static bool is_in_cgroup(const struct ub_executable *executable) { return false; }
#endif

static bool is_listed(const struct ub_executable *executable, const struct cred *cred, kuid_t user)
{
	unsigned int i;

	/* Root enters a user namespace to give up its power over the machine. */
	if (uid_eq(user, GLOBAL_ROOT_UID) && cred->user_ns != &init_user_ns)
		return false;

	for (i = 0; i < executable->nr_users; i++) {
		if (uid_eq(executable->users[i], user))
			return true;
	}
	return false;
}

/*
 * Each of the task's ids must be listed. With another real id it is someone
 * else's setuid program, and with another effective, saved or file system id it
 * works for someone else, or can at any time.
 */
static bool runs_as_listed_users(const struct ub_executable *executable)
{
	const struct cred *cred = current_cred();

	return is_listed(executable, cred, cred->uid) && is_listed(executable, cred, cred->euid) &&
	       is_listed(executable, cred, cred->suid) && is_listed(executable, cred, cred->fsuid);
}

/**
 * ub_covers_current() - Test whether the plan lets the current task run translated code.
 * @executable: The task's executable.
 *
 * Context: Under RCU.
 * Return: True if the task's users and cgroup are those that the plan names for
 * @executable.
 */
bool ub_covers_current(const struct ub_executable *executable)
{
	return (!executable->nr_users || runs_as_listed_users(executable)) &&
	       (!executable->cgroup[0] || is_in_cgroup(executable));
}

/**
 * ub_executable_of() - Look up an address space's executable in the plan.
 * @mm: The address space.
 *
 * Context: Under RCU.
 * Return: The plan's entry, or NULL if it has none for that file.
 */
const struct ub_executable *ub_executable_of(struct mm_struct *mm)
{
	struct file *file = rcu_dereference(mm->exe_file);
	unsigned int i;

	for (i = 0; file && i < nr_executables; i++) {
		if (inodes[i] == file_inode(file))
			return executables[i];
	}
	return NULL;
}

static bool is_valid(const struct ub_add *request)
{
	if (request->nr_users > UB_MAX_USERS || !memchr(request->cgroup, 0, UB_CGROUP_BYTES))
		return false;
	/* A request that says nothing must not cover everyone. */
	return request->cgroup[0] ? request->cgroup[0] == '/' : request->nr_users > 0;
}

/**
 * ub_executable_add() - Add an executable to the plan.
 * @request: The file, and the users and cgroup to cover.
 *
 * Context: The caller holds ub_lock, and the hook is not installed.
 * Return: 0, -EINVAL if @request is malformed or the plan is full, or another negative
 * error.
 */
int ub_executable_add(const struct ub_add *request)
{
	struct ub_executable *executable __free(kvfree) = NULL;
	struct file *file;
	unsigned int i;
	int err;

	if (nr_executables == UB_MAX_EXECUTABLES || !is_valid(request))
		return -EINVAL;
	err = request->seccomp ? ub_seccomp_start() : 0;
	if (err)
		return err;
	executable = kzalloc(sizeof(*executable), GFP_KERNEL);
	if (!executable)
		return -ENOMEM;

	executable->index = nr_executables;
	executable->seccomp = request->seccomp;
	executable->nr_users = request->nr_users;
	for (i = 0; i < request->nr_users; i++)
		executable->users[i] = KUIDT_INIT(request->users[i]);
	strscpy(executable->cgroup, request->cgroup, UB_CGROUP_BYTES);

	file = fget(request->descriptor);
	if (!file)
		return -EBADF;
	err = executable->cgroup[0] ? get_cgroup_root(executable) : 0;
	if (!err) {
		/* The reference keeps the inode's address from being used again. */
		executable->path = file->f_path;
		path_get(&executable->path);
		inodes[nr_executables] = file_inode(file);
		executables[nr_executables++] = no_free_ptr(executable);
	}
	fput(file);
	return err;
}

/**
 * ub_executables_clear() - Remove every executable from the plan.
 *
 * Context: The caller holds ub_lock. A grace period has passed since the hook was removed
 * and the last process was forgotten.
 */
void ub_executables_clear(void)
{
	while (nr_executables) {
		struct ub_executable *executable = executables[--nr_executables];

		if (executable->cgroup[0])
			put_cgroup_root(executable);
		path_put(&executable->path);
		kfree(executable);
	}
}

/**
 * ub_show_executables() - Print a line for each executable in the plan.
 * @file: The stats file.
 *
 * Context: The caller holds ub_lock.
 */
void ub_show_executables(struct seq_file *file)
{
	unsigned int i, user;

	for (i = 0; i < nr_executables; i++) {
		const struct ub_executable *executable = executables[i];

		seq_printf(file, "executable index=%u", i);
		for (user = 0; user < executable->nr_users; user++)
			seq_printf(file, "%s%u", user ? "," : " users=",
				   __kuid_val(executable->users[user]));
		if (executable->cgroup[0]) {
			seq_puts(file, " cgroup=");
			seq_escape(file, executable->cgroup, ESCAPED);
		}
		if (executable->seccomp)
			seq_puts(file, " seccomp=1");
		seq_puts(file, " path=");
		seq_path(file, &executable->path, ESCAPED);
		seq_putc(file, '\n');
	}
}
