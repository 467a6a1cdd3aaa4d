/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel's CPUs, their variables, their tasks and their clocks. */
#ifndef TASKS_H
#define TASKS_H

#include "library.h"

/*
 * The kernel reaches its own CPU's state through a segment register, at no further cost. So these
 * reads of the simulator's variables are hidden from the instrumentation.
 */
#define read_for_free(variable)                                              \
	({                                                                   \
		typeof(variable) copy;                                       \
		__asm__ volatile("mov %1, %0" : "=r"(copy) : "m"(variable)); \
		copy;                                                        \
	})

#define nr_cpu_ids machine.cpus
#define nr_node_ids machine.nodes
#define num_present_cpus() machine.cpus
#define for_each_possible_cpu(cpu) for ((cpu) = 0; (cpu) < machine.cpus; (cpu)++)
#define cpu_possible(cpu) true
#define cpu_online(cpu) true
#define cpu_to_node(cpu) ((int)machine.node_of[cpu])
#define numa_node_id() cpu_to_node(smp_processor_id())
#define smp_processor_id() read_for_free(this_cpu)
#define NUMA_NO_NODE (-1)

/* As in the kernel, each CPU has a copy of one section, at an offset of its own. */
extern long per_cpu_offsets[MAX_CPUS];
void *per_cpu_alloc(size_t bytes);

#define DEFINE_PER_CPU(type, name) __attribute__((section("per_cpu"))) typeof(type) name
#define DECLARE_PER_CPU(type, name) extern typeof(type) name
#define DEFINE_PER_CPU_SHARED_ALIGNED(type, name) DEFINE_PER_CPU(type, name) ____cacheline_aligned
#define alloc_percpu(type) ((typeof(type) *)per_cpu_alloc(sizeof(type)))
#define shifted_by(pointer, offset)                  \
	({                                           \
		long address = (long)(pointer);      \
		__asm__("" : "+r"(address));         \
		(typeof(&*(pointer)))(address + (offset)); \
	})
#define per_cpu_ptr(pointer, cpu) shifted_by(pointer, per_cpu_offsets[cpu])
#define this_cpu_ptr(pointer) shifted_by(pointer, read_for_free(per_cpu_offsets[read_for_free(this_cpu)]))
#define this_cpu_read(variable) (*this_cpu_ptr(&(variable)))
#define this_cpu_write(variable, value) (this_cpu_read(variable) = (value))
#define this_cpu_add(variable, n) (this_cpu_read(variable) += (n))
#define this_cpu_inc(variable) this_cpu_add(variable, 1)
#define this_cpu_inc_return this_cpu_inc
#define this_cpu_dec(variable) this_cpu_add(variable, -1)

typedef unsigned int kuid_t;

struct cred {
	kuid_t uid, euid, fsuid;
	void *user_ns;
};

struct task_struct {
	unsigned int state, flags;
	int prio, preempt_count, migration_disabled, pagefault_disabled;
	void *stack, *nsproxy, *plug, *bio_list, *journal_info;
	struct cred *cred;
	struct { int file_lock; } *files;
	struct { int siglock; } *sighand;
	struct { int page_table_lock, mmap_lock; } *mm;
} ____cacheline_aligned;

extern struct task_struct *tasks;

#define get_current() (read_for_free(tasks) + smp_processor_id())
#define current get_current()
#define current_cred() (current->cred)
#define current_stack_pointer ((unsigned long)__builtin_frame_address(0))
#define task_stack_page(task) ((task)->stack)
#define THREAD_SIZE STACK_BYTES

enum { TASK_RUNNING, TASK_INTERRUPTIBLE, TASK_UNINTERRUPTIBLE, TASK_KILLABLE };
/* No task here has any flag. */
enum {
	PF_IDLE = 1, PF_MEMALLOC = 1, PF_KTHREAD = 1, PF_MEMALLOC_NOFS = 1, PF_MEMALLOC_NOIO = 1,
	PF_MEMALLOC_PIN = 1, PF_EXITING = 1, PF_DUMPCORE = 1, PF_LOCAL_THROTTLE = 1, PF_WQ_WORKER = 1,
	PF_IO_WORKER = 1,
};
#define MAX_RT_PRIO 100

#define task_is_running(task) ((task)->state == TASK_RUNNING)
#define __set_current_state(new) (current->state = (new))
#define set_current_state(new) (__set_current_state(new), smp_mb())
long schedule_timeout(long ticks);
void wake_up_process(struct task_struct *task);

#define PREEMPT_MASK 0xff
#define PREEMPT_DISABLE_OFFSET 1
#define preempt_count() (get_current()->preempt_count)
#define preemptible() (!preempt_count())
#define __preempt_count_add(n) (preempt_count() += (n))
#define __preempt_count_sub(n) __preempt_count_add(-(n))
#define preempt_disable() __preempt_count_add(1)
#define preempt_enable() __preempt_count_sub(1)
#define rcu_read_lock_sched_notrace preempt_disable
#define rcu_read_unlock_sched_notrace preempt_enable
#define rcu_dereference_sched READ_ONCE
#define rcu_access_pointer READ_ONCE

#define in_task() true
#define in_nmi() false
#define interrupt_context_level() 0
#define irqs_disabled() false
#define local_irq_disable() ((void)0)
#define local_irq_enable() ((void)0)
#define rcu_is_watching() true
#define rcu_preempt_depth() 0
#define __rcu_read_lock() ((void)0)
#define __rcu_read_unlock() ((void)0)
#define lockdep_depth(task) 0
#define need_resched() false
#define vcpu_is_preempted(cpu) false
#define signal_pending(task) false
#define signal_pending_state(state, task) false

#define HZ 250
#define NSEC_PER_USEC 1000L
#define NSEC_PER_MSEC 1000000L
#define TICK_NS (1000 * NSEC_PER_MSEC / HZ)
#define nsecs_to_jiffies(ns) ((unsigned long)(ns) / TICK_NS)
#define msecs_to_jiffies(ms) DIV_ROUND_UP((ms) * NSEC_PER_MSEC, TICK_NS)
#define jiffies nsecs_to_jiffies(now_ns())
#define time_after(a, b) ((long)((b) - (a)) < 0)
unsigned long local_clock(void);
#define ktime_get_mono_fast_ns local_clock

#endif
