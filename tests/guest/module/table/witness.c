// SPDX-License-Identifier: GPL-2.0-only
/* Finds out which thread is running a section, and how it differs from the section's own. */
#include <linux/cred.h>

#include "table.h"

/* The compiler assumes that `current` never changes within a function. */
__whole struct task_struct *running_thread(void)
{
	return current;
}

/*
 * Returns whether the section is running on a thread other than its own, and records how
 * the two differ. Its own thread is then waiting, and so cannot change.
 */
bool note_thread(struct visit *visit)
{
	struct task_struct *thread = running_thread(), *owner = visit->owner;
	const struct cred *ours = rcu_access_pointer(owner->cred), *theirs = current_cred();

	if (thread == owner)
		return false;

	saw(visit, SAW_DELEGATION);
	if (!uid_eq(ours->uid, theirs->uid) || !uid_eq(ours->euid, theirs->euid) ||
	    !uid_eq(ours->fsuid, theirs->fsuid))
		saw(visit, SAW_OTHER_UID);
	if (ours != theirs)
		saw(visit, SAW_OTHER_CREDENTIALS);
	if (owner->files != thread->files)
		saw(visit, SAW_OTHER_FILES);
	if (owner->mm != thread->mm)
		saw(visit, SAW_OTHER_MM);
	if (owner->nsproxy != thread->nsproxy)
		saw(visit, SAW_OTHER_NAMESPACES);
	if (rcu_access_pointer(owner->cgroups) != rcu_access_pointer(thread->cgroups))
		saw(visit, SAW_OTHER_CGROUP);
	if (owner->mempolicy != thread->mempolicy)
		saw(visit, SAW_OTHER_MEMPOLICY);
	return true;
}

void expect_home(struct visit *visit)
{
	if (running_thread() != visit->owner)
		saw(visit, SAW_WRONG_THREAD);
}
