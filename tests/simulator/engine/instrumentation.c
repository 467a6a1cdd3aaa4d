// SPDX-License-Identifier: MIT
/*
 * Charges the code under simulation for what it does. That code is compiled with
 * -fsanitize=thread and -fsanitize-coverage=trace-pc, but with neither runtime, so the compiler
 * calls these functions at every plain access, basic block and return.
 *
 * They do nothing while no simulated CPU runs, as when the module reads its configuration.
 */
#include "internal.h"

/* Beside its accesses to memory, a basic block is taken to have this many instructions. */
#define BLOCK_INSTRUCTIONS 3
/* A call saves and restores registers. */
#define CALL_INSTRUCTIONS 8
/* The registers that a function saves lie in this many bytes below its frame pointer. */
#define SAVED_REGISTER_BYTES 40

static inline void charge_access(void *address, size_t bytes, bool is_write, void *code)
{
	if (!running)
		return;
	running->code = code;
	for (size_t offset = 0; offset < bytes; offset += sizeof(long)) {
		spend_ns(costs.instruction_ns);
		if (is_write)
			memory_plain_write((char *)address + offset);
		else
			memory_plain_read((char *)address + offset);
	}
}

#define DEFINE_ACCESSES(prefix, bytes)                                             \
	void __tsan_##prefix##read##bytes(void *address)                           \
	{                                                                          \
		charge_access(address, bytes, false, __builtin_return_address(0)); \
	}                                                                          \
	void __tsan_##prefix##write##bytes(void *address)                          \
	{                                                                          \
		charge_access(address, bytes, true, __builtin_return_address(0));  \
	}

DEFINE_ACCESSES(, 1)
DEFINE_ACCESSES(, 2)
DEFINE_ACCESSES(, 4)
DEFINE_ACCESSES(, 8)
DEFINE_ACCESSES(, 16)

void __tsan_read_range(void *address, size_t bytes)
{
	charge_access(address, bytes, false, __builtin_return_address(0));
}

void __tsan_write_range(void *address, size_t bytes)
{
	charge_access(address, bytes, true, __builtin_return_address(0));
}

void __sanitizer_cov_trace_pc(void)
{
	if (running)
		spend_ns(BLOCK_INSTRUCTIONS * costs.instruction_ns);
}

/*
 * The compiler does not report pushes and pops. They matter when a stack has last run on another
 * CPU, so each function is charged for the lines with its return address and its saved registers.
 */
static inline void charge_frame(char *frame, bool is_write, void *code)
{
	charge_access(frame + sizeof(long), 1, is_write, code);
	charge_access(frame - SAVED_REGISTER_BYTES, 1, is_write, code);
}

#define callers_frame() (*(char **)__builtin_frame_address(0))

void __tsan_func_entry(void *caller)
{
	if (running)
		spend_ns((CALL_INSTRUCTIONS - 4) * costs.instruction_ns);
	charge_frame(callers_frame(), true, __builtin_return_address(0));
}

void __tsan_func_exit(void)
{
	charge_frame(callers_frame(), false, __builtin_return_address(0));
}

void __tsan_init(void)
{
}
