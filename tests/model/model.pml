/* SPDX-License-Identifier: MIT */
/*
 * Lets spin try every interleaving of the CPUs in a model. Any CPU may stop
 * between rounds, so a waiter left stranded shows as an invalid end state.
 */
c_decl {
\#include "model.h"
}
c_track "model_state" "MODEL_STATE_BYTES"

bool holds = true;
bool blocked[CPUS];
bool in_round[CPUS];

active [CPUS] proctype cpu()
{
	do
	:: d_step {
		!blocked[_pid];
		c_code {
			now.holds = model_step(Pcpu->_pid);
			for (int i = 0; i < sizeof(now.blocked); i++) {
				now.blocked[i] = !model_can_step(i);
				now.in_round[i] = !model_is_idle(i);
			}
		};
		assert(holds)
	}
	:: !in_round[_pid] -> break
	od
}
