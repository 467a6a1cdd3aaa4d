/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The ioctls of locktune_table/ioctl in debugfs, which tests/workloads/table/ makes. */
#ifndef TABLE_ABI_H
#define TABLE_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define TABLE_NAME_BYTES 16

/* The events that a section can observe, as bit numbers. The caller decides which are faults. */
enum table_event {
	SAW_CONTENTION,
	SAW_DELEGATION,
	SAW_REDELEGATION,		/* delegated, then moved to a third thread by an inner lock */
	SAW_SENT_HOME,		/* delegated, then back on its own thread with a lock held */
	SAW_SIGNAL,
	/* The ways in which the thread that ran the section differed from the section's own. */
	SAW_OTHER_UID,
	SAW_OTHER_CREDENTIALS,
	SAW_OTHER_FILES,
	SAW_OTHER_MM,
	SAW_OTHER_NAMESPACES,
	SAW_OTHER_CGROUP,
	SAW_OTHER_MEMPOLICY,
	SAW_TWO_WRITERS,
	SAW_READER_WITH_WRITER,
	SAW_WRONG_CONTENTS,
	SAW_WRONG_THREAD,		/* ran on another thread where it had to be on its own */
	TABLE_EVENTS
};

/* A request to run one pattern of sections.c a few times. */
struct table_run {
	char pattern[TABLE_NAME_BYTES];
	char lock[TABLE_NAME_BYTES];
	char inner[TABLE_NAME_BYTES];
	__u32 seen;
};

enum table_linger { LINGER_NOWHERE, LINGER_AS_HOLDER, LINGER_DELEGATED };

/*
 * One task's part in a scene, which is a staged queue. All tasks of a scene share one open
 * file. The task with turn 0 holds the lock while the others queue for it.
 */
struct table_part {
	char lock[TABLE_NAME_BYTES];
	__u32 turn;
	__u32 nr_tasks;
	__u32 gap_us;		/* the time between two arrivals */
	__u32 signal;		/* a signal for the holder to send to the last waiter */
	__u32 linger;		/* where to sleep, until the file "lingers" is cleared */
	/* Results */
	__u32 seen;		/* bits of enum table_event */
	__u32 place;		/* its rank in the order in which the waits ended */
	__s32 thread;		/* the id of the thread that ran the section */
	__u64 began_ns;		/* when a waiter asked for the lock */
	__u64 ended_ns;		/* when its wait ended, or the holder saw that all had asked */
};

#define TABLE_RUN	_IOWR('t', 1, struct table_run)
#define TABLE_PLAY	_IOWR('t', 2, struct table_part)

#endif /* TABLE_ABI_H */
