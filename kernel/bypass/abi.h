/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the module, the translator service and translated code agree on. */
#ifndef LOCKTUNE_BYPASS_ABI_H
#define LOCKTUNE_BYPASS_ABI_H

/*
 * Translated code runs on the kernel's stack and never moves it. Every
 * register is the program's, but for two: r10 is the program's rsp, and r11 is
 * scratch. This frame lies at rsp.
 */
#define UB_FRAME_R10		0
#define UB_FRAME_R11		8
#define UB_FRAME_SCRATCH	16	/* four words */
#define UB_FRAME_FLAGS		48	/* the program's, while the real ones are in use */
#define UB_FRAME_TARGET		56	/* where an indirect branch would have gone */
#define UB_FRAME_FS_BASE	64
#define UB_FRAME_MASK		72	/* the highest user address */
#define UB_FRAME_BUDGET		80
#define UB_FRAME_BYTES		88

#define UB_BUDGET		256

/*
 * The module fills in an image's header with a jump back to the module. Code leaves
 * through that jump, with the address of the program's next instruction in r11 and
 * an enum ub_exit in its top byte.
 */
#define UB_HEADER_LEAVE		0
#define UB_HEADER_BYTES		16
#define UB_EXIT_SHIFT		56

#define UB_ARENA_BYTES		8388608
#define UB_MAX_IMAGE_BYTES	2097152
#define UB_BYTES_PER_FIXUP	16

#define UB_MAX_EXECUTABLES	32
#define UB_MAX_USERS		32
#define UB_CGROUP_BYTES		1024
#define UB_SITES		64
#define UB_LESSONS		64
#define UB_SITE_NAME_BYTES	64

#ifndef __ASSEMBLY__
#include <linux/ioctl.h>
#include <linux/types.h>

/* Why translated code stopped and returned to the module. */
enum ub_exit {
	UB_EXIT_UNTRANSLATED,
	UB_EXIT_TARGET,
	UB_EXIT_INSTRUCTION,
	UB_EXIT_CODE,
	UB_EXIT_FAULT,
	UB_EXIT_BUDGET,
	UB_EXIT_SYSCALL,	/* a miss only if that call cannot be chained */
	UB_EXIT_PENDING,
	UB_EXITS
};

/*
 * A request to add an executable to the plan, which must come before UB_ENABLE. It covers
 * the tasks that run as @users and are in or below @cgroup. One of the two may be empty,
 * and is then not checked. With @seccomp, it covers them under a seccomp filter too.
 */
struct ub_add {
	__s32 descriptor;
	__u32 seccomp;
	__u32 nr_users;
	__u32 users[UB_MAX_USERS];
	char cgroup[UB_CGROUP_BYTES];	/* as in /proc/PID/cgroup, for version 2 */
};

struct ub_site_report {
	__u64 address;		/* after the syscall instruction; 0 in an unused slot */
	__u64 heat;		/* calls without a translation since the last report */
	__u64 hits;
	__u64 exits[UB_EXITS];
};

/* A lesson is a record of a miss that translating more code would avoid. */
struct ub_lesson {
	__u64 exit;		/* as it was in r11; 0 in an unused slot */
	__u64 target;
};

/*
 * The state of one process. The service sets @id, and gets the first process whose id is at
 * least that.
 */
struct ub_report {
	__u32 id;
	__u32 pid;
	__u32 drops;		/* when this changes, the code read so far is stale */
	__u8 exited;
	__u8 executable;	/* counted from 0, in the order of UB_ADD */
	__u16 native;
	__u64 user;		/* the effective uid of its first thread */
	struct ub_site_report sites[UB_SITES];
	struct ub_lesson lessons[UB_LESSONS];
};

/* A request for a page of code. With @fault_in, the process need not have used the page yet. */
struct ub_read {
	__u64 id;
	__u64 address;
	__u64 fault_in;
	__u8 page[4096];
};

/* Offsets in an image: a fault at @instruction continues at @handler. */
struct ub_fixup {
	__u32 instruction;
	__u32 handler;
};

struct ub_site_order {
	__u32 entry;		/* offset in the image, or 0 */
	__u32 retired;
	char name[UB_SITE_NAME_BYTES];	/* empty if the site was never translated */
};

/* A request to replace a process's image. With no code, it removes the image. */
struct ub_load {
	__u64 id;
	__u64 code;
	__u64 fixups;		/* in the order of their instructions */
	__u32 code_bytes;
	__u32 nr_fixups;
	struct ub_site_order sites[UB_SITES];
};

#define UB_IOCTL	0xb9
#define UB_ENABLE	_IO(UB_IOCTL, 0)
#define UB_REPORT	_IOWR(UB_IOCTL, 1, struct ub_report)
#define UB_READ		_IOWR(UB_IOCTL, 2, struct ub_read)
#define UB_LOAD		_IOW(UB_IOCTL, 3, struct ub_load)
#define UB_FORGET	_IOW(UB_IOCTL, 4, __u64)
#define UB_ADD		_IOW(UB_IOCTL, 5, struct ub_add)

#endif /* __ASSEMBLY__ */
#endif /* LOCKTUNE_BYPASS_ABI_H */
