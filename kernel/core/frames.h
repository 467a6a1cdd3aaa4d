/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Steps up the stack from a hooked slow path, to the code that asked for the lock.
 *
 * The ORC unwinder takes hundreds of instructions for each frame, and every contended lock on the
 * machine would pay them. But a lock function's frame always has the same size at a given call.
 * So the unwinder is asked once for each return address, and its answer is kept.
 */
#ifndef LOCKTUNE_FRAMES_H
#define LOCKTUNE_FRAMES_H

#include <linux/hash.h>
#include <linux/sched.h>

#include "hooks.h"

#define LT_FRAME_SIZE_BITS 8

/**
 * struct lt_frame - A function that is waiting for a call to return.
 * @ip: The call's return address, which is in this function.
 * @sp: The stack pointer after that return.
 * @bp: The frame pointer. It is right only where the unwinder may need it.
 */
struct lt_frame {
	unsigned long ip;
	unsigned long sp;
	unsigned long bp;
};

/* An open-addressed table. Each entry has the low half of a return address, and its frame's size. */
extern u64 lt_frame_sizes[1 << LT_FRAME_SIZE_BITS];

void lt_unwind_frame(struct lt_frame *frame, u64 *unused_entry);

/**
 * lt_calling_frame() - Get the frame of the function that called a hooked one.
 * @parent_ip: The hooked function's return address.
 * @fregs: The registers of the hooked call.
 *
 * Return: The frame.
 */
static inline struct lt_frame lt_calling_frame(unsigned long parent_ip, struct ftrace_regs *fregs)
{
	return (struct lt_frame){
		.ip = parent_ip,
		.sp = ftrace_regs_get_stack_pointer(fregs) + sizeof(long),
		.bp = lt_saved_regs(fregs)->bp,
	};
}

/**
 * lt_has_graph_frames() - Test whether the graph tracer holds return addresses of this thread's.
 *
 * Return: True if it does.
 */
static inline bool lt_has_graph_frames(void)
{
#ifdef CONFIG_FUNCTION_GRAPH_TRACER
	/* The index is that of the next word or, in older kernels, of the last frame. */
	int empty = sizeof(*current->ret_stack) == sizeof(long) ? 0 : -1;

	return current->ret_stack && current->curr_ret_stack > empty;
#else
	return false;
#endif
}

/* Only the unwinder finds a return address that a tracer has replaced. KASAN realigns frames. */
static inline bool lt_frames_are_plain(void)
{
#ifdef CONFIG_RETHOOK
	if (current->rethooks.first)
		return false;
#endif
	return IS_ENABLED(CONFIG_UNWINDER_ORC) && !IS_ENABLED(CONFIG_KASAN) && !lt_has_graph_frames();
}

/**
 * lt_leave_lock_function() - Step from the frame of a lock function to that of its caller.
 * @frame: The frame. Its function must be one of the kernel's own, and not a module's, whose
 *   address could be reused. On failure its @ip becomes 0.
 */
static __always_inline void lt_leave_lock_function(struct lt_frame *frame)
{
	u64 *entry = &lt_frame_sizes[hash_32(frame->ip, LT_FRAME_SIZE_BITS)], found;

	if (!lt_frames_are_plain()) {
		lt_unwind_frame(frame, NULL);
		return;
	}
	for (; entry < lt_frame_sizes + ARRAY_SIZE(lt_frame_sizes); entry++) {
		found = READ_ONCE(*entry);
		if (likely(lower_32_bits(found) == lower_32_bits(frame->ip))) {
			frame->sp += upper_32_bits(found);
			frame->ip = ((unsigned long *)frame->sp)[-1];
			return;
		}
		if (!found)
			break;
	}
	lt_unwind_frame(frame, entry < lt_frame_sizes + ARRAY_SIZE(lt_frame_sizes) ? entry : NULL);
}

/**
 * lt_spinlock_caller() - Find the code that asked for a spinlock, as the lock probes name it.
 * @parent_ip: The return address of the slow path.
 * @fregs: The registers of the hooked call.
 *
 * Return: The return address in that code, or 0.
 */
static __always_inline unsigned long lt_spinlock_caller(unsigned long parent_ip,
							struct ftrace_regs *fregs)
{
	struct lt_frame frame = lt_calling_frame(parent_ip, fregs);

	/* do_raw_spin_lock() is then a function, and not among the lock functions. */
	if (IS_ENABLED(CONFIG_DEBUG_SPINLOCK))
		lt_unwind_frame(&frame, NULL);
	while (in_lock_functions(frame.ip))
		lt_leave_lock_function(&frame);
	return frame.ip;
}

#endif /* LOCKTUNE_FRAMES_H */
