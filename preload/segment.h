/* SPDX-License-Identifier: MIT */
/*
 * The segment is the file that locktune shares with a program and all its descendants. The
 * locktune command mirrors this layout. It writes the settings, the places and the rules; the
 * program writes the classes and the files, which start as zeros.
 *
 * Each process holds a shared flock() on the file for as long as it maps it.
 */
#ifndef SEGMENT_H
#define SEGMENT_H

#include <stdint.h>

#include "parameters.h"

#define SEGMENT_VARIABLE "LOCKTUNE_SEGMENT" /* This variable holds the file's path. */
#define SEGMENT_MAGIC 0x454e55544b434f4cULL /* "LOCKTUNE" */
#define SEGMENT_VERSION 7

/* A service's filters are systemd's. The first process that has any puts their number in place of this. */
#define FILTERS_UNCOUNTED UINT32_MAX

#define MAX_CPUS 8192
#define MAX_NODES 64
#define MAX_RULES 512
#define MAX_CLASSES 512
#define NAME_BYTES 576 /* This includes the closing NUL. */
#define REASON_BYTES 192
#define RECENT_LOCKS 16
#define MAX_FILES 512
#define PATH_BYTES 484
#define SHARDS 16
#define COUNTERS 32 /* A shard's counters fill whole cache lines. */
#define WAIT_BUCKETS 36
#define BATCH_BUCKETS 7 /* The buckets count batches of 1, 2, 3-4 sections and so on. */

enum policy {
	POLICY_STOCK,
	POLICY_RON,
	POLICY_RON_TICKET,
	POLICY_RON_PLOCK,
	POLICY_TCLOCK,
	POLICY_CST,
	POLICY_AUTO,
	POLICIES
};

/* The ways in which a lock's threads wait under auto. */
enum mode {
	MODE_SPINNING,
	MODE_STANDING_BACK,
	MODE_RING,
	MODE_NODES,
	MODE_COMBINING,
	MODE_PARKING,
	MODES
};

enum choice_reason {
	CHOSEN_AS_QUIET,    /* Threads wait too little for another mode to be worth trying. */
	CHOSEN_AS_UNBEATEN, /* No other mode has been faster. */
	CHOSEN_AS_CROWDED,  /* Too many threads wait for spinning to be fair. */
	CHOSEN_AS_FASTER,   /* It was faster than the mode that it replaced. */
};

/* A lock's mode and the reason for it, in one word so that they are read together. */
union choice {
	uint64_t bits;
	struct {
		uint8_t is_set, mode, reason;
		uint8_t beaten; /* This is the mode that it replaced. */
		uint32_t gain_percent;
	};
};

enum kind { KIND_MUTEX, KIND_SPINLOCK, KIND_RWLOCK };

/* What the seccomp filter under which locktune ran does with the library's optional calls. */
enum filter_verdict { FILTER_UNTRIED, FILTER_ALLOWS, FILTER_REFUSES };

enum counter {
	COUNT_CONTENDED, /* acquisitions that had to wait, under any policy */
	COUNT_HANDOVERS, /* acquisitions that came through the policy's queue */
	COUNT_ORDERED,   /* acquisitions whose turn a predecessor chose */
	COUNT_LOCAL,     /* under CST, acquisitions chosen on the predecessor's node */
	COUNT_COMBINED,  /* sections started by another thread */
	COUNT_BATCHES,   /* unlocks that ran at least one other thread's section */
	COUNT_SENT_HOME, /* delegated sections that had to finish on their own thread */
	COUNT_PARKS,     /* waits that slept */
	COUNT_FELL_BACK,  /* waits left to glibc, as the queue was full, in other use or too slow */
	/*
	 * The time spent waiting. Unless the library is measuring, it only samples brief waits,
	 * and scales them up both here and in a class's `waits`.
	 */
	COUNT_WAIT_NS,
	COUNT_BATCH_SIZES,
	/* The rest are kept only while measuring. */
	COUNT_DEPTH_SAMPLES = COUNT_BATCH_SIZES + BATCH_BUCKETS,
	COUNT_DEPTH_SUM, /* waiters that a newcomer found, itself included */
	/*
	 * The low 16 bits count the waits under way. The bits above hold the sum of their start
	 * times, in µs.
	 */
	COUNT_UNFINISHED,
	/* The rest are also scaled up from samples. */
	COUNT_HOLDS, /* exclusive holds */
	COUNT_HOLD_NS,
	COUNT_RELEASE_NS,
	COUNT_MOVED_HOLDS, /* brief holds whose predecessor was on another CPU */
	COUNT_MOVED_HOLD_NS,
	COUNT_WARM_HOLDS, /* the other brief holds */
	COUNT_WARM_HOLD_NS,
	/* A gap lasts from a thread's unlock to its next lock of the class, if that came soon. */
	COUNT_GAPS,
	COUNT_GAP_NS,
	/* These are kept at all times. */
	COUNT_READERS_SPREAD,	 /* times that an rwlock's readers got slots of their own */
	COUNT_READERS_WITHDRAWN, /* times that they were taken away again */
};

struct settings {
	uint64_t magic;
	uint32_t version;
	uint32_t bytes; /* This is the size of the whole segment. */
	uint32_t pid; /* This is 0 in the segment of a service, whose `command` is its unit. */
	uint32_t measuring;
	uint64_t started; /* This is field 22 of /proc/PID/stat, which tells a reused pid apart. */
	/*
	 * Notices go to descriptor 2 only while it is still this file. If both are 0, there are
	 * no notices.
	 */
	uint64_t stderr_device;
	uint64_t stderr_inode;
	uint32_t ring_size;
	uint32_t node_count;
	/* This starts at 1, and is raised after any change to the policy or the rules. */
	uint32_t generation;
	uint32_t policy; /* The policy of the locks that no rule names. */
	uint32_t rule_count;
	uint32_t attached; /* Each program that loads the library raises this. */
	uint32_t filters; /* This many seccomp filters are known to let the library start. */
	/* locktune has read the program's code, which cannot install a filter without the library seeing. */
	uint32_t filters_are_visible;
	/* This machine's precise clock cannot be read without a system call. */
	uint32_t clock_needs_call;
	uint32_t tick_ps; /* A tick of the time stamp counter lasts this many picoseconds. */
	uint32_t usable_cpus; /* The program was started with this many CPUs to run on. */
	uint32_t quota_millicpus; /* This is its cgroup's CPU quota, or 0 if that cannot bind. */
	/* The program writes the next three. */
	uint32_t filter_verdict;
	/* A process that met contention has code that `files` lacks. */
	uint32_t has_unlisted_files;
	uint32_t name_warnings;
	char command[148];
};

/* A CPU's place in the ring, and its node. Both are dense: below ring_size and node_count. */
struct place {
	uint16_t position;
	uint16_t node;
};

/* A rule gives the classes that it selects their policy. See selectors.h. */
struct rule {
	uint32_t policy;
	struct lt_parameters parameters;
	uint64_t build; /* This is the build of the class from which the plan was made, or 0. */
	char name[NAME_BYTES]; /* This is the name as the user gave it. */
	char selector[NAME_BYTES];
};

/* The mode of a class's busiest lock under auto. */
struct shown_mode {
	uint64_t choice; /* This is a union choice. */
	/* The library alone uses the rest. */
	uint64_t lock;
	uint64_t reviewed_ns;
	uint64_t waiters_percent;
};

/*
 * A class is all the locks of one name and kind. Class 0 takes the locks that have no name, and
 * those for which no class was free.
 */
struct lock_class {
	uint64_t hash;
	uint32_t ready; /* It is set once the name and the kind are complete. */
	uint32_t kind;
	/* The library caches the rules' answer here, as generation << 8 | policy. */
	uint32_t choice;
	/* The generation of the rules in which the class fell back. A later one tries again. */
	uint32_t fallen_back;
	struct lt_parameters parameters; /* These are cached with the choice. */
	uint32_t rule; /* This is one more than the index of the rule behind the choice, or 0. */
	/* The generation of the rules in which auto gave up combining. The reason is fallback_reason. */
	uint32_t forwent_delegation;
	uint32_t reserved[3];
	/* The first bytes of the GNU build id of the file that the name is from, or 0. */
	uint64_t build;
	char name[NAME_BYTES];
	char fallback_reason[REASON_BYTES];
	/* The addresses of some locks that had long waits, by which a tracer's stacks are matched. */
	uint64_t recent_locks[RECENT_LOCKS];
	uint64_t max_wait_ns;
	uint64_t max_hold_ns;
	uint64_t max_depth;
	uint64_t penalty; /* This is the penalty for sections sent home. See delegate.c. */
	struct shown_mode shown;
	uint64_t mode_changes;
	/* The handovers that were timed, and what they took in all. See handover.h. */
	uint64_t timed_handovers;
	uint64_t timed_handover_ns;
	uint64_t padding;
	/* Element i counts the waits of 2^i ns and up to twice that. */
	uint64_t waits[WAIT_BUCKETS];
	uint64_t counters[SHARDS][COUNTERS]; /* A total is the sum over the shards. */
};

/* A note gives a reason, as a clause. It is written once, and is complete at NOTE_READY. */
enum note_state { NOTE_EMPTY, NOTE_CLAIMED, NOTE_READY };

struct note {
	uint32_t state;
	char text[252];
};

/* A program or library that some process has loaded. */
struct listed_file {
	uint64_t hash;
	/* With the size, this tells whether the path still leads to the same file. */
	uint64_t inode;
	uint64_t size;
	uint32_t is_in_use; /* It is set once a process that has the file has met contention. */
	char path[PATH_BYTES];
};

/* A file whose code locktune has read, and found safe to delegate. */
struct cleared_file {
	uint64_t inode;
	uint64_t size;
};

struct segment {
	struct settings settings;
	/* The hazard that locktune found in the program's code, which rules out delegation. */
	struct note code_hazard;
	/* The hazard that rules out delegation in a process that has met contention. */
	struct note hazard;
	/* The reason why some process's waits are neither counted nor tuned. */
	struct note unseen;
	struct place places[MAX_CPUS];
	struct rule rules[MAX_RULES];
	struct lock_class classes[MAX_CLASSES];
	struct listed_file files[MAX_FILES];
	struct cleared_file cleared[MAX_FILES]; /* locktune writes these. */
};

_Static_assert(sizeof(struct settings) == 256, "settings");
_Static_assert(sizeof(struct lock_class) == 5440, "shards must start on a cache line");
_Static_assert(sizeof(struct segment) == 3691520, "raise SEGMENT_VERSION, and change layout.rs");

#endif
