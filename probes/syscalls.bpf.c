// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counts system calls by thread and site, and times the user code after each.
 * User space attaches it for a burst at a time, and empties the sites between.
 */
#include "file_path.h"
#include "workload.h"

#define SYSCALL_LIMIT	512
#define EMPTY_PATHS	128
#define PAGE_SHIFT	12

/* From the kernel's thread_info.h. */
#define TS_COMPAT		0x2
#define WORK_SECCOMP		(1 << 0)
#define WORK_AUDIT		(1 << 4)
#define WORK_DISPATCH		(1 << 5)

/* Marks a number from the 32-bit table. The x32 ABI has the bit already. */
#define FOREIGN_CALL	0x40000000

/* Why Userspace Bypass would leave a task native. The locktune command has these in this order. */
enum { SECCOMP, AUDIT, PTRACE, DISPATCH, USER_NAMESPACE, NATIVE_CAUSES };

const volatile bool chainable[SYSCALL_LIMIT];
const volatile __u32 own_pid;

/* The number of the current burst, or zero between bursts. */
__u32 burst;
/* A short path takes less than this, the tracer's own cost included. */
__u64 short_limit_ns;
/* The times between locktune's own latest calls, which is how that cost is found. */
__u64 own_paths_ns[EMPTY_PATHS];
__u64 own_calls;
__u64 own_inode;
__u64 lost;

/* An inode's memory can be reused, and its number is unique only in one file system. */
struct file_id {
	__u64 inode;
	__u64 number;
};

struct site_key {
	struct file_id executable;
	__u64 address;
	__u32 thread;
	__u32 syscall;
	__u32 uids[4];		/* real, effective, saved and file system */
};

/* The counts of one site in one thread. Only that thread writes them. */
struct site {
	__u64 calls;
	__u64 awake;		/* returned without having slept */
	__u64 short_paths;
	__u64 short_path_ns;
	__u64 bypassable;	/* awake, then a short path, and not native, unless only for seccomp */
	__u64 native[NATIVE_CAUSES];
	__u64 process_age_ns;
	__u64 offset;
	__u32 process;
	__u32 visible_process;	/* its id in locktune's pid namespace */
	__u32 located;
	__u8 file[64];		/* empty for anonymous memory */
};

/* A thread's latest call. */
struct call {
	struct site_key key;
	__u64 sleeps;
	__u64 returned_ns;	/* zero while it is in the kernel */
	__u32 burst;
	__u32 can_chain;
};

MAP(sites, BPF_MAP_TYPE_HASH, 32768, struct site_key, struct site);
MAP(paths, BPF_MAP_TYPE_HASH, 1024, struct file_id, struct file_path);

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct call);
} latest_calls SEC(".maps");

/* Zeroed values for new map entries. They are too large for the stack. */
struct file_path blank_path;
struct site blank_site;

static long locate(struct task_struct *task, struct vm_area_struct *vma, struct site **found)
{
	struct file *file = BPF_CORE_READ(vma, vm_file);
	struct site *site = *found;

	site->located = true;
	if (!file)
		return 0;
	site->offset += (vma->vm_pgoff << PAGE_SHIFT) - vma->vm_start;
	bpf_probe_read_kernel_str(site->file, sizeof(site->file),
				  BPF_CORE_READ(file, f_path.dentry, d_name.name));
	return 0;
}

static __always_inline struct site *add_site(struct task_struct *task, struct site_key *key,
					     struct file *executable, __u64 now)
{
	struct file_path *path;
	struct site *site;

	if (!bpf_map_lookup_elem(&paths, &key->executable) &&
	    !bpf_map_update_elem(&paths, &key->executable, &blank_path, BPF_NOEXIST)) {
		path = bpf_map_lookup_elem(&paths, &key->executable);
		if (path)
			read_path(path, executable);
	}

	bpf_map_update_elem(&sites, key, &blank_site, BPF_NOEXIST);
	site = bpf_map_lookup_elem(&sites, key);
	if (site) {
		site->process = task->tgid;
		site->visible_process = process_id(task);
		site->process_age_ns = now - task->group_leader->start_time;
		site->offset = key->address;
	}
	return site;
}

static __always_inline int native_cause(struct task_struct *task, const __u32 *uids)
{
	unsigned long work = task->thread_info.syscall_work;

	if (task->ptrace)
		return PTRACE;
	if (work & WORK_AUDIT)
		return AUDIT;
	if (work & WORK_DISPATCH)
		return DISPATCH;
	/* A plan's users never cover root in a user namespace. */
	if (task->cred->user_ns->level && !(uids[0] && uids[1] && uids[2] && uids[3]))
		return USER_NAMESPACE;
	/* This comes last, because a plan can allow it. */
	if (work & WORK_SECCOMP)
		return SECCOMP;
	return NATIVE_CAUSES;
}

static __always_inline void end_short_path(struct call *call, __u64 path_ns)
{
	struct site *site = bpf_map_lookup_elem(&sites, &call->key);

	if (!site)
		return;
	site->short_paths++;
	site->short_path_ns += path_ns;
	site->bypassable += call->can_chain;
}

static __always_inline void begin_call(struct task_struct *task, struct call *call,
				       struct file *executable, __u64 now)
{
	struct site *site = bpf_map_lookup_elem(&sites, &call->key);
	__u32 cause = native_cause(task, call->key.uids);

	site = site ?: add_site(task, &call->key, executable, now);
	if (!site) {
		__sync_fetch_and_add(&lost, 1);
		return;
	}
	site->calls++;
	if (cause < NATIVE_CAUSES) {
		site->native[cause]++;
		call->can_chain &= cause == SECCOMP;
	}
	/* This fails while the address space is locked, so the next call tries again. */
	if (!site->located)
		bpf_find_vma(task, call->key.address - 1, locate, &site, 0);
}

static __always_inline bool is_watched(struct task_struct *task)
{
	return burst && (in_workload(task) || process_id(task) == own_pid);
}

TRACEPOINT(sys_enter)
{
	/* Read the clock first here and last in sys_exit, to time little of the tracer. */
	__u64 now = bpf_ktime_get_ns();
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (void *)args[0];
	__u64 syscall = (__u32)args[1];
	struct file *executable;
	struct call *call;
	bool can_chain;
	__u64 inode;

	if (!is_watched(task))
		return 0;
	call = bpf_task_storage_get(&latest_calls, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!call) {
		__sync_fetch_and_add(&lost, 1);
		return 0;
	}
	executable = BPF_CORE_READ(task, mm, exe_file);
	inode = (__u64)BPF_CORE_READ(executable, f_inode);

	if (process_id(task) == own_pid) {
		own_paths_ns[own_calls % EMPTY_PATHS] = now - call->returned_ns;
		/* Another of locktune's threads may be here too, and must not set the count back. */
		__sync_fetch_and_add(&own_calls, 1);
		own_inode = inode;
		take_root_of(task);
		call->returned_ns = 0;
		call->burst = burst;
		return 0;
	}
	/* Skip the launched command until its exec: so far it is a copy of locktune. */
	if (inode == own_inode && task->group_leader->flags & PF_FORKNOEXEC && workload.launcher)
		return 0;

	if (task->thread_info.status & TS_COMPAT)
		syscall |= FOREIGN_CALL;
	can_chain = syscall < SYSCALL_LIMIT && chainable[syscall];
	if (can_chain && call->burst == burst && now - call->returned_ns < short_limit_ns)
		end_short_path(call, now - call->returned_ns);

	call->key.executable.inode = inode;
	call->key.executable.number = BPF_CORE_READ((struct inode *)inode, i_ino);
	call->key.address = regs->ip;
	call->key.thread = task->pid;
	call->key.syscall = syscall;
	call->key.uids[0] = task->cred->uid.val;
	call->key.uids[1] = task->cred->euid.val;
	call->key.uids[2] = task->cred->suid.val;
	call->key.uids[3] = task->cred->fsuid.val;
	call->sleeps = task->nvcsw;
	call->returned_ns = 0;
	call->burst = burst;
	call->can_chain = can_chain;
	begin_call(task, call, executable, now);
	return 0;
}

TRACEPOINT(sys_exit)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct call *call;
	struct site *site;

	if (!is_watched(task))
		return 0;
	call = bpf_task_storage_get(&latest_calls, task, 0, 0);
	/* A call that seccomp refuses returns without having been seen to enter. */
	if (!call || call->burst != burst || call->returned_ns)
		return 0;

	site = bpf_map_lookup_elem(&sites, &call->key);
	if (task->nvcsw != call->sleeps)
		call->can_chain = false;
	else if (site)
		site->awake++;
	call->returned_ns = bpf_ktime_get_ns();
	return 0;
}
