/* SPDX-License-Identifier: MIT */
/* What spin sees of the model: one block of state, and a way to advance it. */
#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>

#ifndef MODEL_STATE_BYTES
#define MODEL_STATE_BYTES 512
#endif

extern uint32_t model_state[MODEL_STATE_BYTES / 4];

int model_can_step(int cpu);
int model_is_idle(int cpu);
int model_has_stores(int cpu);
/*
 * Performs one of the CPU's accesses to shared memory, or else moves its oldest buffered store to
 * memory. Returns 0 if a property failed.
 */
int model_step(int cpu, int commits_store);

#endif
