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
bool has_stores[CPUS];

c_code {
	static void take_step(int cpu, int commits_store)
	{
		now.holds = model_step(cpu, commits_store);
		for (int i = 0; i < sizeof(now.blocked); i++) {
			now.blocked[i] = !model_can_step(i);
			now.in_round[i] = !model_is_idle(i);
			now.has_stores[i] = !!model_has_stores(i);
		}
	}
}

active [CPUS] proctype cpu()
{
	do
	:: d_step { !blocked[_pid]; c_code { take_step(Pcpu->_pid, 0); }; assert(holds) }
	:: d_step { has_stores[_pid]; c_code { take_step(Pcpu->_pid, 1); }; assert(holds) }
	:: !in_round[_pid] && !has_stores[_pid] -> break
	od
}
