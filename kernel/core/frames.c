// SPDX-License-Identifier: GPL-2.0-only
/* Unwinds one frame of a lock function. This runs inside the hooks, in any context. */
#include <asm/unwind.h>

#include "frames.h"

/* No lock function has a larger frame. */
#define MAX_FRAME_BYTES 1024

u64 lt_frame_sizes[1 << LT_FRAME_SIZE_BITS] __read_mostly;

#ifdef CONFIG_UNWINDER_ORC
/*
 * The unwinder is started by hand. That skips the frames of the hook, and unwind_start() would
 * refuse the stack of a delegated task.
 */
static bool unwind_once(struct lt_frame *frame)
{
	struct unwind_state state = {
		.task = current,
		.ip = frame->ip,
		.sp = frame->sp,
		.bp = frame->bp,
		.stack_info.type = STACK_TYPE_TASK,
		.stack_info.begin = (void *)frame->sp,
		.stack_info.end = (void *)frame->sp + MAX_FRAME_BYTES,
	};

	if (!unwind_next_frame(&state) || state.error)
		return false;
	*frame = (struct lt_frame){ state.ip, state.sp, state.bp };
	return true;
}
#else
static bool unwind_once(struct lt_frame *frame)
{
	const unsigned long *saved = (void *)frame->bp;

	if (!IS_ENABLED(CONFIG_FRAME_POINTER) || frame->bp - frame->sp > MAX_FRAME_BYTES)
		return false;
	*frame = (struct lt_frame){ saved[1], (unsigned long)(saved + 2), saved[0] };
	return true;
}
#endif

/**
 * lt_unwind_frame() - Step from a frame to that of its caller, with the unwinder.
 * @frame: The frame. On failure its @ip becomes 0.
 * @unused_entry: The entry of lt_frame_sizes in which to keep the frame's size, or NULL.
 */
void lt_unwind_frame(struct lt_frame *frame, u64 *unused_entry)
{
	struct lt_frame inner = *frame;
	u64 size;

	if (!unwind_once(frame)) {
		frame->ip = 0;
		return;
	}
	size = frame->sp - inner.sp;
	if (unused_entry && size <= MAX_FRAME_BYTES)
		cmpxchg(unused_entry, 0, size << 32 | lower_32_bits(inner.ip));
}
