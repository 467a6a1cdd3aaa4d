/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The ioctls of locktune_table/ioctl in debugfs, which tests/workloads/table/ makes. */
#ifndef TABLE_ABI_H
#define TABLE_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define TABLE_NAME_BYTES 16

/* What a section saw, as bit numbers. The caller decides which are wrong. */
enum table_event {
	SAW_CONTENTION,
	SAW_DELEGATION,
	SAW_LENT_ON,		/* delegated, and moved again by an inner lock */
	SAW_HOMECOMING,		/* delegated, and back home with a lock still held */
	SAW_SIGNAL,
	/* How the thread that ran it differed from its own. */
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
	SAW_ASTRAY,		/* on another thread where it had to be on its own */
	TABLE_EVENTS
};

/* Runs a pattern of sections.c a few times. */
struct table_run {
	char pattern[TABLE_NAME_BYTES];
	char lock[TABLE_NAME_BYTES];
	char inner[TABLE_NAME_BYTES];
	__u32 seen;
};

enum table_linger { LINGER_NOWHERE, LINGER_AS_HOLDER, LINGER_AS_GUEST };

/* One task's part in the scene of an open file. Turn 0 holds the lock while the others queue. */
struct table_part {
	char lock[TABLE_NAME_BYTES];
	__u32 turn;
	__u32 cast;
	__u32 gap_us;		/* between two arrivals */
	__u32 signal;		/* which the holder sends to the last waiter */
	__u32 linger;		/* where to sleep, until the file "lingers" is cleared */
	/* Results */
	__u32 seen;
	__u32 place;		/* in the order in which the waits ended */
	__s32 thread;		/* that ran the section */
	__u64 waited_ns;
};

#define TABLE_RUN	_IOWR('t', 1, struct table_run)
#define TABLE_PLAY	_IOWR('t', 2, struct table_part)

#endif /* TABLE_ABI_H */
