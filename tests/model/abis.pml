/* SPDX-License-Identifier: MIT */
/*
 * One PTE under ABIS, on two CPUs that walk the page table, evict and switch away at any time, and
 * keep their entries while away, as with PCIDs. Each also runs kernel operations. The verdicts come
 * from the series' own abis_state.h; the steps around them follow track.c, flush.c and insert.c.
 *
 * Each value that the PTE is given has a higher number. Once an operation that replaced value N has
 * returned, no CPU may use N or anything older.
 */
c_decl {
	\#include <stdbool.h>
	typedef unsigned short u16;
	typedef unsigned long long u64;
	\#include "abis_state.h"
}

#define NOBODY 2
#define ANYBODY 3
#define NONE 0
#define QUIET 0
#define ONE 1
#define PAGE 2
#define FULL 3

/* The value that a PROT_NONE entry replaced, while the PTE is such an entry. */
byte revoked;
byte value = 1, newest = 1, oldest_allowed = 1;
bool accessed, tracked = true;
byte owner = NOBODY, version;
byte generation, swept, gathers;
bool batched, locked;
byte tlb[2], walking[2], caught_up[2];
bool must_mark[2], running[2] = true;
byte operations = OPERATIONS;

#define lock() atomic { !locked -> locked = true }
#define untouched (value != NONE && tracked && !accessed)

inline drop(cpu) { tlb[cpu] = NONE; walking[cpu] = NONE; must_mark[cpu] = false }

inline catch_up(cpu) { drop(cpu); caught_up[cpu] = generation }

active [2] proctype hardware()
{
end:	do
	:: d_step { running[_pid] && value != NONE && tlb[_pid] == NONE && walking[_pid] == NONE ->
		walking[_pid] = value; must_mark[_pid] = !accessed }
	/* Setting the bit is atomic, and fails if the PTE has changed. */
	:: d_step { must_mark[_pid] -> must_mark[_pid] = false;
		if :: value == walking[_pid] -> accessed = true :: else -> walking[_pid] = NONE fi }
	:: d_step { walking[_pid] != NONE && !must_mark[_pid] ->
		tlb[_pid] = walking[_pid]; walking[_pid] = NONE }
	:: d_step { running[_pid] && tlb[_pid] != NONE ->
		assert(tlb[_pid] >= oldest_allowed); tlb[_pid] = NONE }
	:: d_step { running[_pid] && walking[_pid] == NONE -> running[_pid] = false }
	:: d_step { !running[_pid] -> running[_pid] = true;
		if :: caught_up[_pid] < generation -> catch_up(_pid) :: else fi }
	od
}

/* flush_tlb_func(). A partial flush of another page leaves ours alone. */
inline interrupt(cpu, spares_page)
{
	d_step {
		if
		:: !running[cpu] || goal <= caught_up[cpu]
		:: else ->
			if
			:: spares_page && goal == generation && goal == caught_up[cpu] + 1 -> caught_up[cpu] = goal
			:: else -> catch_up(cpu)
			fi
		fi
	}
}

inline raise() { d_step { generation++; goal = generation } }

inline credit() { swept = (goal > swept -> goal : swept) }

inline sweep() { raise(); interrupt(0, false); interrupt(1, false); d_step { credit(); goal = 0 } }

inline flush()
{
	if
	:: reach == QUIET
	:: reach == ONE ->
		if
		:: d_step { target == me && running[me] -> drop(me) }
		:: !(target == me && running[me]) ->
#if FAULT == 1
			goal = generation + 1; d_step { if :: running[target] -> drop(target) :: else fi }
#else
			raise(); interrupt(target, false)
#endif
		fi
	:: reach == PAGE -> raise(); interrupt(0, false); interrupt(1, false)
	:: reach == FULL -> sweep()
	fi
}

/* The software PTE is dead, and its last value would only multiply the states. */
inline forget() { owner = NOBODY; version = 0 }

/* The atomic removal, and abis_judge(). ABIS may be off for any one operation. */
inline remove(own_gathers)
{
	d_step { old = value; reach = (untouched -> QUIET : PAGE); value = NONE; accessed = false; tracked = false };
	if
	:: d_step { reach = PAGE; forget() }
	:: reach == QUIET ->
		goal = swept;
		d_step {
			pending = FAULT != 2 && gathers > own_gathers || FAULT != 3 && goal != generation && batched;
			c_code {
				u16 cpus[] = { 0, 1, ABIS_NOBODY, ABIS_ANYBODY };
				struct abis_spte spte = { cpus[now.owner], now.version };
				enum abis_reason reason = abis_reason_of(spte, Pkernel->goal, now.generation, Pkernel->pending);

				Pkernel->reach = reason < ABIS_PRIVATE ? QUIET : reason == ABIS_PRIVATE ? ONE :
						 reason == ABIS_RECENT ? FULL : PAGE;
			};
			target = (reach == ONE -> owner : 0); goal = 0; pending = false; forget()
		}
	fi
}

/* set_uncached_ptes(), or set_ptes(). */
inline install()
{
	if
	:: d_step { revoked = 0; newest++; value = newest; tracked = true; owner = NOBODY; version = generation }
	:: d_step { revoked = 0; newest++; value = newest; accessed = true }
	fi
}

inline finish()
{
	d_step { oldest_allowed = (old >= oldest_allowed -> old + 1 : oldest_allowed); old = 0; reach = 0; target = 0; goal = 0 }
}

inline age()
{
#if FAULT == 4
	goal = generation; d_step { accessed = false; tracked = true }; d_step { owner = ANYBODY; version = goal; goal = 0 }
#elif FAULT == 5
	accessed = false
#else
	if
	:: d_step { !untouched -> accessed = false; tracked = true }; d_step { owner = ANYBODY; version = generation }
	/* ABIS is off. */
	:: d_step { tracked = untouched; accessed = false }
	fi
#endif
}

/* munmap, madvise and mprotect. */
inline gather()
{
	gathers++; lock();
	if :: batched -> sweep(); batched = false :: else fi;
	if
	:: value != NONE -> remove(1); if :: install() :: revoked = old :: true fi
	:: d_step { revoked -> old = revoked; revoked = 0; reach = (gathers > 1 -> PAGE : QUIET) }
	:: else
	fi;
	locked = false;
	/* tlb_finish_mmu() */
	if :: gathers > 1 -> sweep() :: else -> flush() fi;
	finish(); gathers--
}

/* Reclaim and migration. */
inline batch()
{
	remove(0);
	if
	:: reach == QUIET -> locked = false
	:: d_step { reach == ONE && target == me && running[me] -> drop(me); locked = false }
	:: reach != QUIET -> raise(); batched = true; locked = false;
		interrupt(0, false); interrupt(1, false); credit()
	fi;
	finish()
}

active [2] proctype kernel()
{
	byte me = _pid - 2, old, reach, target, goal;
	bool pending;

	/* The CPUs are alike, so CPU 0 may as well begin. */
end:	do
	:: d_step { operations > 0 && (me == 0 || operations < OPERATIONS) -> operations-- };
		if
		:: gather()
		:: sweep()
		:: raise(); interrupt(0, true); interrupt(1, true); goal = 0
		:: lock();
			if
			:: value == NONE -> install(); locked = false
			:: value != NONE -> age(); locked = false
			/* Copy-on-write and write-back. */
			:: value != NONE -> remove(0); flush(); install(); finish(); locked = false
			:: value != NONE -> batch()
			:: d_step { revoked -> old = revoked; revoked = 0; reach = (gathers && FAULT != 7 -> PAGE : QUIET) };
				flush(); finish(); locked = false
			/* Direct insertion. */
			:: d_step { untouched && running[me] && (owner == NOBODY || owner == me) ->
					tlb[me] = (tlb[me] == NONE -> value : tlb[me]) };
				d_step { owner = (FAULT == 6 -> owner : me); version = generation; locked = false }
			fi
		fi
	od
}
