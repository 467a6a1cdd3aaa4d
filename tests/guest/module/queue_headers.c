// SPDX-License-Identifier: GPL-2.0-only
/* Makes the compiler emit every entry point of the queue headers, with the kernel's platform. */
#include "cst.h"
#include "ron_threads.h"
#include "tclock.h"

extern void *const queue_entry_points[];

void *const queue_entry_points[] = {
	cst_enter, cst_leave, readers_enter, readers_admit, ron_ring_enter, ron_ring_leave,
	tclock_wait, tclock_step_down, tclock_lend, tclock_return, tclock_combine,
};
