/* SPDX-License-Identifier: MIT */
#pragma once
#include <sched.h>

#include "must.h"

static inline void pin(long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	must(sched_setaffinity(0, sizeof(set), &set), "sched_setaffinity");
}
