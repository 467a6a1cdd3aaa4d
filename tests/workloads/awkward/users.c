// SPDX-License-Identifier: MIT
/* A hot loop of root's takes on another user, in each of its ids in turn, and comes back each time. */
#include "awkward.h"

#include <sched.h>
#include <sys/fsuid.h>

#define STRANGER 65534

static void seek_as(const char *name, uid_t real, uid_t effective, uid_t saved, uid_t for_files)
{
	must(setresuid(real, effective, saved), "setresuid");
	setfsuid(for_files);
	seek_through_phase(name);
	must(setresuid(0, 0, 0), "setresuid");
	setfsuid(0);
	seek_through_phase("root again");
}

CASE(change_user)
{
	seek_through_phase("root");
	seek_as("real", STRANGER, 0, 0, 0);
	seek_as("effective", 0, STRANGER, 0, 0);
	seek_as("saved", 0, 0, STRANGER, 0);
	seek_as("file system", 0, 0, 0, STRANGER);
}

CASE(change_user_namespace)
{
	seek_through_phase("outside");
	must(unshare(CLONE_NEWUSER), "unshare");
	seek_through_phase("inside");
}
