/* SPDX-License-Identifier: MIT */
/* Start-up. Locks taken before it, or after it has failed, are glibc's alone. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "queues.h"
#include "hazards.h"
#include "signals.h"

static const char *start(const char *path)
{
	const char *problem = segment_attach(path);
	long offset = glibc_tid_offset();

	if (problem)
		return problem;
	if (!offset)
		return "this C library is not a glibc that locktune knows";
	if (!gates_init() || !threads_init() || !signals_init())
		return "there is no memory for the queues";
	queues_init();
	hazards_init();
	__sync_fetch_and_add(&segment->settings.attached, 1);
	__atomic_store_n(&tid_offset, offset, __ATOMIC_RELEASE);
	return NULL;
}

__attribute__((constructor)) static void init(void)
{
	const char *path = secure_getenv(SEGMENT_VARIABLE);
	int saved_errno = errno;
	const char *problem = path ? start(path) : SEGMENT_VARIABLE " is not set";

	if (problem)
		dprintf(2, "locktune: a program keeps stock locks: %s\n", problem);
	errno = saved_errno;
}
