/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * As much of Linux as the lock module needs, over the simulated machine. The Makefile includes
 * this in each of the module's files, and supplies an empty file for each kernel header.
 *
 * Each CPU runs one task, and takes no interrupts.
 */
#ifndef KERNEL_H
#define KERNEL_H

#include "atomics.h"
#include "library.h"
#include "tasks.h"

#define CONFIG_UNWINDER_ORC 1
#define CONFIG_HAVE_DYNAMIC_FTRACE_WITH_ARGS 1
#define HAVE_CONTENTION_EVENTS 1
#define HAVE_CONTEXT_LEVEL 1
#define HAVE_FREE_FILTER 1
#define HAVE_TIMER_DELETE 1

/* The stock locks. baselines/ has their code. */
typedef struct qspinlock {
	union {
		atomic_t val;
		struct {
			u8 locked;
			u8 pending;
		};
		struct {
			u16 locked_pending;
			u16 tail;
		};
	};
} raw_spinlock_t;

#define _Q_LOCKED_VAL 0x1U
#define _Q_LOCKED_MASK 0xffU
#define _Q_PENDING_VAL 0x100U
#define _Q_TAIL_MASK 0xffff0000U

void queued_spin_lock_slowpath(struct qspinlock *lock, u32 val);
#define queued_spin_is_locked(lock) atomic_read(&((struct qspinlock *)(lock))->val)

static __always_inline bool queued_spin_trylock(struct qspinlock *lock)
{
	bool taken = !atomic_read(&lock->val) && !atomic_cmpxchg(&lock->val, 0, _Q_LOCKED_VAL);

	profile_holding(taken);
	return taken;
}

struct mutex {
	atomic_long_t owner;
	atomic_long_t osq;
};

struct rw_semaphore {
	atomic_long_t count;
	atomic_long_t owner;
	atomic_long_t osq;
};

#define mutex_is_locked(mutex) true
#define mutex_acquire_nest(map, subclass, try, nest, ip) ((void)0)
#define mutex_release(map, ip) ((void)0)

/* ftrace and the unwinder. module.c calls the hooks. */
struct pt_regs {
	unsigned long arguments[2], r9, ip, sp, bp;
};

struct ftrace_regs {
	struct pt_regs regs;
};

struct ftrace_ops;
typedef void (*ftrace_func_t)(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			      struct ftrace_regs *fregs);

#define ftrace_regs_get_argument(fregs, n) ((fregs)->regs.arguments[n])
#define ftrace_regs_get_stack_pointer(fregs) ((fregs)->regs.sp)
#define ftrace_regs_get_instruction_pointer(fregs) ((fregs)->regs.ip)
#define ftrace_regs_set_instruction_pointer(fregs, address) ((fregs)->regs.ip = (address))
#define pause_graph_tracing() ((void)0)
#define unpause_graph_tracing() ((void)0)
#define trace_contention_begin(lock, flags) ((void)0)
#define trace_contention_end(lock, err) ((void)0)

/* These stand for the return addresses in a lock function, and in the function that called it. */
#define IN_LOCK_FUNCTION 0x100UL
#define IN_CALLER 0x200UL
#define in_lock_functions(address) ((address) == IN_LOCK_FUNCTION)
#define within_module(address, module) false
struct module;

enum { STACK_TYPE_TASK };

struct unwind_state {
	unsigned long ip, sp, bp;
	struct task_struct *task;
	bool error;
	struct {
		int type;
		void *begin, *end;
	} stack_info;
};

bool unwind_next_frame(struct unwind_state *state);

/* The watchdog's timer never fires. Waiters still check their own deadlines. */
struct timer_list {};
struct list_head {};
#define timer_setup(timer, function, flags) ((void)(function))
#define mod_timer(timer, expires) ((void)(expires))
#define timer_delete_sync(timer) ((void)0)
#define cc_platform_has(attribute) false

#endif
