/* SPDX-License-Identifier: MIT */
/*
 * What rules out delegation in a whole process. A hazard is given as its reason, or NULL.
 * docs/transparency.md lists a thread's state, and what is done about each part.
 */
#ifndef HAZARDS_H
#define HAZARDS_H

#include "filter.h"
#include "thread.h"

#define RUNS_FIBERS "the program switches between stacks of its own"

struct link_map;

void hazards_init(const struct process_status *status);
void hazards_check_object(const struct link_map *object);

/* What keeps every thread from lending or hosting. */
const char *delegation_hazard(void);
/* Also lets the thread trap its guests' system calls, the first time. Its window must be open. */
const char *hosting_hazard(struct thread *thread);

/* No further section will be delegated. Those that are under way may finish where they are. */
void note_hazard(const char *reason);
/* Also waits until no section is delegated, and gives the program its signal handlers back. */
void forbid_delegation(const char *reason);
/* Tells locktune of the hazard, if there is one and this process has met contention. */
void publish_hazard(void);

#endif
