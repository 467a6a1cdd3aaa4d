/* SPDX-License-Identifier: MIT */
/*
 * The file that locktune shares with a program and all its descendants.
 * src/preload/layout.rs mirrors it. locktune writes the settings, the places
 * and the rules; the program writes the classes and the files, which start as zeros.
 *
 * Each process holds a shared flock() on the file for as long as it maps it.
 */
#ifndef SEGMENT_H
#define SEGMENT_H

#include <stdint.h>

#include "parameters.h"

#define SEGMENT_VARIABLE "LOCKTUNE_SEGMENT" /* holds the file's path */
#define SEGMENT_MAGIC 0x454e55544b434f4cULL /* "LOCKTUNE" */
#define SEGMENT_VERSION 4

#define MAX_CPUS 8192
#define MAX_NODES 64
#define MAX_RULES 512
#define MAX_CLASSES 512
#define NAME_BYTES 192 /* with the closing NUL */
#define MAX_FILES 512
#define PATH_BYTES 484
#define SHARDS 16
#define COUNTERS 32 /* whole cache lines */
#define WAIT_BUCKETS 36
#define BATCH_BUCKETS 7 /* 1, 2, 3-4 and so on */

enum policy {
	POLICY_STOCK,
	POLICY_RON,
	POLICY_RON_TICKET,
	POLICY_RON_PLOCK,
	POLICY_TCLOCK,
	POLICY_CST,
	POLICIES
};

enum kind { KIND_MUTEX, KIND_SPINLOCK, KIND_RWLOCK };

/* What the seccomp filter under which locktune ran does with the library's optional calls. */
enum filter_verdict { FILTER_UNTRIED, FILTER_ALLOWS, FILTER_REFUSES };

enum counter {
	COUNT_CONTENDED, /* acquisitions that had to wait, under any policy */
	COUNT_HANDOVERS, /* those that came through the policy's queue */
	COUNT_ORDERED,   /* those whose turn a predecessor chose */
	COUNT_LOCAL,     /* CST: those chosen on the predecessor's node */
	COUNT_COMBINED,  /* sections started by another thread */
	COUNT_BATCHES,   /* unlocks that ran at least one such section */
	COUNT_SENT_HOME, /* such sections that had to finish on their own thread */
	COUNT_PARKS,     /* waits that slept */
	COUNT_BYPASSED,  /* waits left to glibc: queue full, in other use or too slow */
	COUNT_WAIT_NS,   /* unless measuring, this and `waits` have brief ones scaled up from samples */
	COUNT_BATCH_SIZES,
	/* The rest are kept only while measuring. */
	COUNT_DEPTH_SAMPLES = COUNT_BATCH_SIZES + BATCH_BUCKETS,
	COUNT_DEPTH_SUM, /* waiters that a newcomer found, itself included */
	/* The waits under way: their number in the low 16 bits, and above those the sum of their starts in µs. */
	COUNT_UNFINISHED,
	/* And these are scaled up from samples. */
	COUNT_HOLDS, /* exclusive ones */
	COUNT_HOLD_NS,
	COUNT_RELEASE_NS,
	COUNT_MOVED_HOLDS, /* brief ones whose predecessor was on another CPU */
	COUNT_MOVED_HOLD_NS,
	COUNT_WARM_HOLDS, /* the other brief ones */
	COUNT_WARM_HOLD_NS,
	COUNT_GAPS, /* from a thread's unlock to its next lock of the class, if that came soon */
	COUNT_GAP_NS,
};

struct settings {
	uint64_t magic;
	uint32_t version;
	uint32_t bytes; /* of the whole segment */
	uint32_t pid;
	uint32_t measuring;
	uint64_t started; /* field 22 of /proc/PID/stat, which tells a reused pid apart */
	/* Notices go to descriptor 2 only while it is still this file. Zeros: never. */
	uint64_t stderr_device;
	uint64_t stderr_inode;
	uint32_t ring_size;
	uint32_t node_count;
	/* Starts at 1, and is raised after any change to the policy or the rules. */
	uint32_t generation;
	uint32_t policy; /* for locks that no rule names */
	uint32_t rule_count;
	uint32_t attached; /* raised by each program that loads the library */
	uint32_t filters; /* how many seccomp filters locktune itself ran under */
	/* locktune has read the program's code, which cannot install a filter without the library seeing. */
	uint32_t filters_are_visible;
	uint32_t clock_needs_call; /* this machine's precise clock cannot be read without a system call */
	uint32_t tick_ps; /* how long a tick of the time stamp counter lasts */
	/* The program writes the next three. */
	uint32_t filter_verdict;
	uint32_t has_unlisted_files; /* a process that met contention has code that `files` lacks */
	uint32_t name_warnings;
	char command[156];
};

/* By CPU id. Both are dense: below ring_size and node_count. */
struct place {
	uint16_t position;
	uint16_t node;
};

/* Names a class in full or, failing that, up to its last '+'. */
struct rule {
	uint32_t policy;
	struct lt_parameters parameters;
	uint64_t build; /* as in the class from which the plan was made, or 0 */
	char name[NAME_BYTES];
};

/* All the locks of one name and kind. Class 0 takes those that have no name or found no room. */
struct lock_class {
	uint64_t hash;
	uint32_t ready; /* the name and kind are complete */
	uint32_t kind;
	uint32_t choice; /* generation << 8 | policy: the library's cache of the rules */
	/* The generation in which it fell back to stock. A later one tries again. */
	uint32_t fallen_back;
	struct lt_parameters parameters; /* cached with the choice */
	uint32_t reserved[5];
	uint64_t build; /* the start of the GNU build id of the file that the name is from, or 0 */
	char name[NAME_BYTES];
	char fallback_reason[NAME_BYTES];
	uint64_t max_wait_ns;
	uint64_t max_hold_ns;
	uint64_t max_depth;
	uint64_t strikes; /* weighs the sections sent home against those that were not */
	uint64_t waits[WAIT_BUCKETS]; /* [i]: waits of 2^i ns and up to twice that */
	uint64_t counters[SHARDS][COUNTERS]; /* a total is the sum over the shards */
};

/* A reason, as a clause. It is written once, and is complete when the state says so. */
enum note_state { NOTE_EMPTY, NOTE_CLAIMED, NOTE_READY };

struct note {
	uint32_t state;
	char text[252];
};

/* A program or library that some process has loaded. */
struct listed_file {
	uint64_t hash;
	uint64_t inode; /* with the size, this tells whether the path still leads to the same file */
	uint64_t size;
	uint32_t is_in_use; /* by a process that has met contention */
	char path[PATH_BYTES];
};

struct segment {
	struct settings settings;
	struct note code_hazard; /* what locktune found in the code that rules out delegation */
	struct note hazard;	 /* what rules it out in a process that has met contention */
	struct note unseen;	 /* why some process's waits are neither counted nor tuned */
	struct place places[MAX_CPUS];
	struct rule rules[MAX_RULES];
	struct lock_class classes[MAX_CLASSES];
	struct listed_file files[MAX_FILES];
};

_Static_assert(sizeof(struct settings) == 256, "settings");
_Static_assert(sizeof(struct lock_class) == 4864, "shards must start on a cache line");
_Static_assert(sizeof(struct segment) == 2896896, "raise SEGMENT_VERSION, and change layout.rs");

#endif
