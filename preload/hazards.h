/* SPDX-License-Identifier: MIT */
/* What rules out delegation in a whole process. A hazard is given as its reason, or NULL. */
#ifndef HAZARDS_H
#define HAZARDS_H

#include "thread.h"

void hazards_init(void);
/* Also makes signals safe, the first time. */
const char *delegation_hazard(void);
/* Also lets the thread trap its guests' system calls, the first time. */
const char *hosting_hazard(struct thread *thread);
/* Returns once no section is delegated, and none will be again. */
void forbid_delegation(const char *reason);

#endif
