/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The records that waits.bpf.c sends to user space, and the copying of stacks into them.
 * Most programs have no frame pointers, so user space unwinds a raw copy of the stack.
 */
#ifndef WAIT_RECORDS_H
#define WAIT_RECORDS_H

#include "lock_identity.h"
#include "workload.h"

#define PAGE_BYTES	4096
/* With the rest of a record, this fits a per-CPU map's value and an iterator's buffer. */
#define STACK_PAGES	7
#define KERNEL_FRAMES	40
#define REGISTERS	21
#define CODE_BYTES	32
#define LABEL_PARTS	16
#define LABEL_BYTES	64

enum record_type {
	/* A struct wait_record. */
	FUTEX_WAIT_TIME,
	/* A struct blame_record. */
	SPINLOCK_BLAME,
	/* The rest are each a struct stack_record. */
	FUTEX_WAITER,
	FUTEX_HOLDER,
	KERNEL_WAITER,
	KERNEL_HOLDER,
	CPU_SAMPLE,
	/* A CPU sample of a kernel mutex's holder. Its weight is the number of waiters. */
	HOLDER_SAMPLE,
};

/* What a futex call shows of the primitive that made it. The locktune command has this order. */
enum futex_trait {
	/* It is FUTEX_WAIT, and not the later FUTEX_WAIT_BITSET. */
	PLAIN = 1 << 0,
	/* It waits while the word is 2, which in most mutexes means "locked, with waiters". */
	TWO = 1 << 1,
	/* It waits while the top bit is set, which other mutexes use for that. */
	TOP_BIT = 1 << 2,
	PRIORITY_INHERITING = 1 << 3,
	/* The thread was woken from the same wait last time, so the word is not a counter. */
	REPEATED = 1 << 4,
};

/* Why a thread was off its CPU. The locktune command has them in this order. */
enum off_cause { PREEMPTED, SLEEPING, DOING_IO, WAKING };

struct who {
	/* The address of the process's first stack, which tells it from what it executes later. */
	__u64 image;
	__u32 pid;
	/* The thread's id in the initial pid namespace. */
	__u32 thread;
	__u8 name[16];
};

struct futex_wait {
	__u64 address;
	/* A hash of the program, the instruction and the stack's depth. It stands for a stack. */
	__u64 path;
	__u32 traits;
	__u32 thread;
};

struct wait_record {
	__u32 type;
	__u32 has_ended;
	struct who who;
	struct futex_wait futex;
	/* The part of the wait that is new in this record, and the time that the record stands for. */
	__u64 ns;
	__u64 weight_ns;
	__u64 whole_ns;
	__u32 depth;
	__u32 cpu;
};

struct hold {
	/* The waiting since the last release, and the time since then. */
	__u64 blame_ns;
	__u64 ns;
	/* The first part of @ns, in which the lock may have been free for a woken waiter to take. */
	__u64 handover_ns;
	/* The part of the rest that the holder spent off its CPU, why, and in which system call. */
	__u64 off_ns;
	__u32 off_cause;
	__s32 off_call;
};

struct blame_record {
	__u32 type;
	__u32 stack_id;
	__u64 weight_ns;
	struct hold hold;
};

struct stack_record {
	__u32 type;
	__u32 id;
	struct who who;
	__u64 weight_ns;
	struct hold hold;
	/* For a holder, this is the wait that it ended. */
	struct futex_wait futex;

	__u64 lock;
	__u64 identity;
	__u32 lock_flags;
	__u32 cpu;
	/* The instance's number, or for a path its device. */
	__u32 label_number;
	__u32 stack_bytes;
	/* The instance's name, or a path's names from the file upwards, up to an empty one. */
	__u8 label[LABEL_PARTS][LABEL_BYTES];

	__u64 kernel_frames[KERNEL_FRAMES];
	/* The thread's struct pt_regs, and the code on both sides of its next instruction. */
	__u64 registers[REGISTERS];
	__u8 code[CODE_BYTES];
	__u8 stack[STACK_PAGES * PAGE_BYTES];
};

static __always_inline void describe(struct who *who, struct task_struct *task)
{
	who->image = task->mm->start_stack;
	who->pid = process_id(task);
	who->thread = task->pid;
	bpf_probe_read_kernel(who->name, sizeof(who->name), field_address(task->group_leader, comm));
}

/* Only a sleepable program can read the memory of a task other than the running one. */
static __always_inline long read_user(void *to, __u32 bytes, __u64 from, struct task_struct *task,
				      bool is_running)
{
	return is_running ? bpf_probe_read_user(to, bytes, (void *)from) :
			    bpf_copy_from_user_task(to, bytes, (void *)from, task, 0);
}

/* Copies the task's registers and user stack, and returns the length of the whole record. */
static __always_inline __u32 copy_user_stack(struct stack_record *record, struct task_struct *task,
					     bool is_running)
{
	struct pt_regs *regs = user_registers(task);
	/* A thread's own data lies just above its stack. */
	__u64 top = task->thread.fsbase, sp = regs->sp;
	__u64 bytes = PAGE_BYTES - sp % PAGE_BYTES;

	bpf_probe_read_kernel(record->registers, sizeof(record->registers), regs);
	if (task->flags & PF_KTHREAD || read_user(record->stack, bytes, sp, task, is_running))
		return __builtin_offsetof(struct stack_record, stack);

	for (int page = 1; page < STACK_PAGES; page++) {
		if (top > sp && top <= sp + bytes)
			break;
		if (read_user(record->stack + bytes, PAGE_BYTES, sp + bytes, task, is_running))
			break;
		bytes += PAGE_BYTES;
	}
	record->stack_bytes = bytes;
	return __builtin_offsetof(struct stack_record, stack) + bytes;
}

static __always_inline void start_record(struct stack_record *record, enum record_type type,
					 struct task_struct *task, __u64 weight_ns)
{
	/* A read that fails zeroes its destination, which is the cheapest way to clear so much. */
	bpf_probe_read_kernel(record, __builtin_offsetof(struct stack_record, stack), NULL);
	record->type = type;
	record->id = bpf_get_prandom_u32() | 1;
	record->weight_ns = weight_ns;
	record->cpu = bpf_get_smp_processor_id();
	describe(&record->who, task);
}

static __always_inline void read_path_label(struct stack_record *record, struct dentry *dentry)
{
	record->label_number = BPF_CORE_READ(dentry, d_sb, s_dev);
	for (int part = 0; part < LABEL_PARTS; part++) {
		struct dentry *parent = BPF_CORE_READ(dentry, d_parent);

		if (parent == dentry)
			break;
		bpf_probe_read_kernel_str(record->label[part], LABEL_BYTES,
					  BPF_CORE_READ(dentry, d_name.name));
		dentry = parent;
	}
}

/* Fills in which kernel lock the record is about. @waiter is a task that waits for it. */
static __always_inline void describe_lock(struct stack_record *record, struct task_struct *waiter,
					  __u64 lock, __u32 flags)
{
	const volatile struct shape *shape;
	void *label;
	__u64 index;

	record->lock = lock;
	record->lock_flags = flags;
	record->identity = identify(waiter, lock, flags);

	/* Reading it back keeps the verifier from checking what follows once for each shape. */
	index = *(volatile __u64 *)&record->identity - FIRST_SHAPE;
	if (index >= MAX_SHAPES)
		return;
	shape = &shapes.all[index];
	label = (void *)follow(lock, &shape->label);
	if (!label)
		return;
	if (shape->label_form == SHORT_LABEL)
		bpf_probe_read_kernel(&record->label_number, sizeof(__u16), label);
	else if (shape->label_form == NUMBER_LABEL)
		bpf_probe_read_kernel(&record->label_number, sizeof(record->label_number), label);
	else if (shape->label_form == TEXT_LABEL)
		bpf_probe_read_kernel_str(record->label[0], LABEL_BYTES, label);
	else if (shape->label_form == PATH_LABEL)
		read_path_label(record, label);
}

#endif /* WAIT_RECORDS_H */
