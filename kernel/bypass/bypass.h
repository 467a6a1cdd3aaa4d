/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A path is the user code between one system call and the next, and a chain is a
 * run of system calls whose paths all ran in the kernel. The service is the user
 * process that translates the paths.
 *
 * A process has sites and a cache, the cache has an image, and the image a text:
 *
 *   process  one address space of a planned executable
 *   site     the address after one of its syscall instructions
 *   cache    the code that the service has read from it, watched for changes
 *   image    the translation of that code, with an entry for each site
 *   text     the image's bytes in the arena, shared by one user's equal images
 *
 * Programs reach them all under RCU, and hold none while they are in a system
 * call. The service changes them under ub_lock.
 */
#ifndef LOCKTUNE_BYPASS_H
#define LOCKTUNE_BYPASS_H

#include <linux/mmu_notifier.h>
#include <linux/mutex.h>
#include <linux/path.h>
#include <linux/percpu.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "abi.h"

#ifndef HAVE_FREE_KVFREE
DEFINE_FREE(kvfree, void *, if (!IS_ERR_OR_NULL(_T)) kvfree(_T))
#endif

#define UB_MAX_PROCESSES	1024
#define UB_MAX_FILES		16

/* Why a task runs no translated code. */
enum ub_native {
	UB_NATIVE_NONE,
	UB_NATIVE_SECCOMP,
	UB_NATIVE_AUDIT,
	UB_NATIVE_PTRACE,
	UB_NATIVE_TRACING,
	UB_NATIVE_DISPATCH,
	UB_NATIVE_DEBUG,
	UB_NATIVE_SHADOW_STACK,
	UB_NATIVE_RSEQ_FENCE,
	UB_NATIVE_TSC,
	UB_NATIVE_STATE,
	UB_NATIVE_FULL,
	UB_NATIVE_UNCOVERED,
	UB_NATIVES
};

struct ub_counters {
	u64 hits;
	u64 chains;
	u64 exits[UB_EXITS];
};

struct ub_totals {
	struct ub_counters paths;
	u64 calls;
	u64 native[UB_NATIVES];
	u64 loads;
	u64 drops;
};

/* An executable in the plan, and which tasks of it are covered, as described at struct ub_add. */
struct ub_executable {
	struct path path;
	unsigned int index;
	bool seccomp;
	unsigned int nr_users;
	kuid_t users[UB_MAX_USERS];
	struct cgroup *cgroup_root;	/* where @cgroup starts */
	char cgroup[UB_CGROUP_BYTES];
};

struct ub_text {
	struct list_head node;
	unsigned int images;
	kuid_t user;
	u8 *code;
	unsigned int bytes;
	unsigned int pages;
	unsigned int nr_fixups;
};

struct ub_image {
	struct ub_text *text;
	u32 entries[UB_SITES];
	struct rcu_work free;
};

struct ub_file {
	struct file *file;
	struct timespec64 changed;
};

struct ub_cache {
	struct ub_image __rcu *image;
	bool stale;
	unsigned int nr_files;		/* only grows */
	struct ub_file files[UB_MAX_FILES];
	struct xarray pages;
	struct mmu_notifier notifier;
	struct rcu_work free;
};

struct ub_site {
	unsigned long address;
	struct ub_counters __percpu *counters;	/* set before the site has an entry */
	unsigned int heat;
	bool retired;
	char *name;
};

struct ub_process {
	struct hlist_node by_mm;
	struct mm_struct *mm;
	struct ub_cache __rcu *cache;
	enum ub_native native;
	u32 id;
	u32 drops;
	const struct ub_executable *executable;
	struct pid *pid;
	kuid_t user;			/* as of the latest report */
	struct ub_site sites[UB_SITES];
	struct ub_lesson lessons[UB_LESSONS];
	struct rcu_work free;
};

/* A task that has this module's frames on its stack. */
struct ub_caller {
	struct hlist_node node;
	struct ub_callers *list;
	struct task_struct *task;
	bool recalled;
	bool in_filter;
};

/* main.c */
extern struct mutex ub_lock;
extern struct workqueue_struct *ub_workqueue;

/* arena.c */
int ub_arena_init(void);
void ub_arena_exit(void);
void ub_arena_note_cpu(void);
struct ub_text *ub_text_get(kuid_t user, u8 *code, size_t bytes, const struct ub_fixup *fixups,
			    unsigned int nr_fixups);
void ub_text_put(struct ub_text *text);
size_t ub_arena_used(void);

/* cache.c */
int ub_cache_read(struct ub_process *process, struct ub_read *request);
bool ub_cache_is_fresh(struct ub_cache *cache);
bool ub_cache_enter(struct ub_cache *cache);
void ub_cache_leave(void);
void ub_cache_discard(struct ub_process *process);

/* callers.c */
void ub_callers_init(void);
void ub_caller_enter(struct ub_caller *caller);
void ub_caller_leave(struct ub_caller *caller, struct pt_regs *regs);
void ub_caller_abandon(void);
unsigned int ub_callers_count(void);
void ub_callers_start_recall(void);
void ub_callers_stop_recall(void);

/* chain.c */
const u8 *ub_entry(struct ub_process *process, struct ub_cache *cache, struct ub_site *site);
long ub_chain(struct pt_regs *regs, unsigned int nr, unsigned long body);

/* control.c */
extern const struct proc_ops ub_control_ops;
void ub_show_service(struct seq_file *file);

/* executables.c */
int ub_executable_add(const struct ub_add *request);
void ub_executables_clear(void);
const struct ub_executable *ub_executable_of(struct mm_struct *mm);
bool ub_covers_current(const struct ub_executable *executable);
void ub_show_executables(struct seq_file *file);

/* files.c */
int ub_file_watch(struct ub_file *watched, struct ub_process *process, struct file *file);
bool ub_file_has_changed(const struct ub_file *watched);

/* hook.c */
bool ub_can_dispatch(unsigned int nr);
long ub_dispatch(struct pt_regs *regs, unsigned int nr);
void ub_hook_link(void);
bool ub_hook_is_installed(void);
int ub_hook_install(void);
void ub_hook_remove(void);
void ub_hook_free(void);

/* image.c */
int ub_image_load(struct ub_process *process, const struct ub_load *request);
void ub_image_free(struct ub_image *image);

/* process.c */
extern struct xarray ub_processes;
struct ub_process *ub_process_find(struct mm_struct *mm);
struct ub_process *ub_process_add(const struct ub_executable *executable);
void ub_process_report(struct ub_process *process, struct ub_report *report);
void ub_process_forget(struct ub_process *process);
struct ub_site *ub_site_claim(struct ub_process *process, unsigned long address);

/* resume.S, which is documented in core/hooks.h */
long lt_resume(struct pt_regs *regs, unsigned long nr, long unused3, long unused4, long unused5,
	       unsigned long body);

/**
 * ub_resume() - Run a kernel function that is not exported.
 * @first: Its first argument.
 * @second: Its second argument.
 * @body: Its ftrace site, or the address after that.
 *
 * Return: The function's result.
 */
static __always_inline long ub_resume(void *first, unsigned long second, unsigned long body)
{
	long result = lt_resume(first, second, 0, 0, 0, body);

	/* objtool would follow a tail call into lt_resume(), and object to its stack. */
	barrier();
	return result;
}

/* run.S */
extern u8 ub_arena[], ub_leave[];

/**
 * ub_run() - Run translated code until it leaves through its image's header.
 * @regs: The program's registers, which are loaded first and updated afterwards.
 * @entry: Where to start, in the arena.
 * @target: Receives the target of the indirect branch that ended the run, if one did.
 * @fs_base: The program's FS base.
 * @mask: The highest user address.
 *
 * Context: Interrupts and page faults must be disabled.
 * Return: The address of the program's next instruction, with an enum ub_exit in the top
 * byte.
 */
u64 ub_run(struct pt_regs *regs, const u8 *entry, u64 *target, unsigned long fs_base,
	   unsigned long mask);

/* seccomp.c */
int ub_seccomp_start(void);
void ub_seccomp_link(void);
void ub_seccomp_stop(void);
unsigned long ub_seccomp_work(const struct ub_executable *executable);
bool ub_seccomp_permits(struct ub_caller *caller);

/* stats.c */
DECLARE_PER_CPU(struct ub_totals, ub_totals);
void ub_counters_sum(struct ub_counters *sum, const struct ub_counters __percpu *counters);
int ub_stats_show(struct seq_file *file, void *unused);

/* syscalls.c */
bool ub_is_chainable(unsigned long nr);
bool ub_is_restartable(const struct pt_regs *regs);

/* task.c */
enum ub_native ub_why_native(const struct pt_regs *regs, unsigned long own_work);
bool ub_work_pending(unsigned long own_work);

/**
 * ub_may_link() - Test whether a static call may lead past the start of a kernel function.
 *
 * Such a call spares lt_resume()'s mispredicted return. Under call depth tracking, the kernel
 * expects a function's padding before each target.
 *
 * Return: True if it may.
 */
static inline bool ub_may_link(void)
{
#ifdef X86_FEATURE_CALL_DEPTH
	return !boot_cpu_has(X86_FEATURE_CALL_DEPTH);
#else
	return true;
#endif
}

/**
 * ub_cache_of() - Get a process's cache.
 * @process: The process.
 *
 * Context: Under RCU or ub_lock.
 * Return: The cache, or NULL if the service has read no code from the process.
 */
static inline struct ub_cache *ub_cache_of(struct ub_process *process)
{
	return rcu_dereference_check(process->cache, lockdep_is_held(&ub_lock));
}

/**
 * ub_has_exited() - Test whether a process's address space has lost its last user.
 * @process: The process.
 *
 * Return: True after the process has exited or called exec.
 */
static inline bool ub_has_exited(const struct ub_process *process)
{
	return !atomic_read(&process->mm->mm_users);
}

#endif /* LOCKTUNE_BYPASS_H */
