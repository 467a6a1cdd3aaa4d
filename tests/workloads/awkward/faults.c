// SPDX-License-Identifier: MIT
/* Single instructions that fault, trap or never end. Each case repeats a loop from loops.S. */
#include "awkward.h"

#include <setjmp.h>
#include <ucontext.h>
#include <xmmintrin.h>

/* The IDT, which every kernel maps here, and low memory as a kernel without KASLR maps it. */
#define KERNEL_READABLE 0xfffffe0000000000
#define KERNEL_WRITABLE 0xffff888000008000
#define KERNEL_CODE 0xffffffff81000000
#define NON_CANONICAL 0x4000000000000000
/* An address that is canonical with five levels of page tables, and not with four. */
#define ABOVE_47_BITS 0x0000800000000000
#define DATA_WORDS 32
#define ARITHMETIC_FLAGS 0x8d5
/* QEMU leaves this flag set in a trap that comes straight after an interrupt. */
#define RESUME_FLAG 0x10000

typedef void loop_fn(long good, long bad, void *data, long turns);
extern const char loops_start[], loops_end[], landing[], spinning[], spinning_indirect[];

enum page { STACK, DATA, UNMAPPED, READ_ONLY, UNTOUCHED, PAGES };

static char arena[PAGES][PAGE] __attribute__((aligned(PAGE)));
static unsigned int mxcsr = _MM_MASK_MASK;
static bool ticking;
static long ignored_flags;
static sigjmp_buf back;
static struct {
	siginfo_t info;
	gregset_t registers;
	struct _libc_fpstate vectors;
} seen;

static long at(enum page page, long offset)
{
	return (long)arena[page] + offset;
}

static void on_fault(int signal __attribute__((unused)), siginfo_t *info, void *context)
{
	mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;

	seen.info = *info;
	memcpy(seen.registers, machine->gregs, sizeof(seen.registers));
	seen.registers[REG_EFL] &= ~(ignored_flags | RESUME_FLAG);
	seen.vectors = *machine->fpregs;
	siglongjmp(back, 1);
}

static void on_tick(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	const char *ip = (char *)registers[REG_RIP];

	if ((ip == spinning || ip == spinning_indirect) && !registers[REG_R15]) {
		/* These two are left over from whatever faulted last. */
		registers[REG_TRAPNO] = registers[REG_ERR] = 0;
		on_fault(signal, info, context);
	}
}

/* Names an address by what it points into, since ASLR moves everything. */
static void print_value(FILE *out, const char *name, unsigned long value, long good, long bad)
{
	if (value - (long)arena < sizeof(arena))
		fprintf(out, " %s=arena+%#lx", name, value - (long)arena);
	else if (value >= (unsigned long)loops_start && value <= (unsigned long)loops_end)
		fprintf(out, " %s=loops+%#lx", name, value - (long)loops_start);
	else if ((long)value == good || (long)value == bad)
		fprintf(out, " %s=%s", name, (long)value == good ? "good" : "bad");
	else
		fprintf(out, " %s=%#lx", name, value);
}

static void report(long good, long bad)
{
	static const char *const names[] = {
		"r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx",
		"rsp", "rip", "flags", "segments", "error", "trap",
	};
	const uint64_t *data = (uint64_t *)arena[DATA];
	char line[1024];
	FILE *out = fmemopen(line, sizeof(line), "w");

	if (seen.registers[REG_RIP] == (long)loops_end)
		fprintf(out, "completed");
	else
		fprintf(out, "SIG%s code=%d", sigabbrev_np(seen.info.si_signo), seen.info.si_code);
	print_value(out, "address", (long)seen.info.si_addr, good, bad);
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		print_value(out, names[i], seen.registers[i], good, bad);
	fprintf(out, " mxcsr=%#x vectors=%lx begun=%lu finished=%lu data=%lx edge=%lx touched=%lx", seen.vectors.mxcsr,
		checksum(0, (uint64_t *)seen.vectors._xmm, 4), data[0], data[1], checksum(0, data, DATA_WORDS),
		data[PAGE / sizeof(*data) - 1], *(uint64_t *)arena[UNTOUCHED]);
	fclose(out);
	observe("%s", line);
}

/* Formatting takes far longer than a loop, so it is done only when something is new. */
static bool is_new(void)
{
	static uint64_t last;
	uint64_t before = last;

	last = checksum(seen.info.si_signo + seen.info.si_code * NSIG, (uint64_t *)seen.registers, REG_TRAPNO + 1);
	last = checksum(last + (long)seen.info.si_addr + seen.vectors.mxcsr, (uint64_t *)seen.vectors._xmm, 4);
	last = checksum(last, (uint64_t *)arena[DATA], PAGE / sizeof(last));
	last = checksum(last, (uint64_t *)arena[UNTOUCHED], 1);
	return last != before;
}

static void set_up(void)
{
	static const int signals[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP };
	static char handler_stack[1 << 16];

	must(sigaltstack(&(stack_t){ .ss_sp = handler_stack, .ss_size = sizeof(handler_stack) }, NULL), "sigaltstack");
	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		handle(signals[i], on_fault, SA_ONSTACK);
	handle(SIGALRM, on_tick, SA_ONSTACK | SA_RESTART);
	/* The loops' stack pointer is no place for a signal frame. */
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_told, .sa_flags = SA_ONSTACK | SA_RESTART }, NULL);
	/* Code that would work, if its page were executable. */
	memcpy(arena[READ_ONLY], landing, loops_end - landing);
	must(mprotect(arena[READ_ONLY], PAGE, PROT_READ), "mprotect");
	must(munmap(arena[UNMAPPED], PAGE), "munmap");
}

static void run_once(loop_fn *loop, long good, long bad)
{
	memset(arena[DATA], 0, PAGE);
	must(madvise(arena[UNTOUCHED], PAGE, MADV_DONTNEED), "madvise");
	if (!sigsetjmp(back, 1)) {
		_mm_setcsr(mxcsr);
		loop(good, bad, arena[DATA], RUN_UP);
	}
}

static void repeat(loop_fn *loop, long good, long bad)
{
	set_up();
	set_ticking(ticking);
	begin_phase("looping");
	do {
		run_once(loop, good, bad);
		if (is_new())
			report(good, bad);
	} while (!told);
	set_ticking(false);
}

#define REPEAT(loop, good, bad)                                 \
	do {                                                    \
		extern loop_fn loop_##loop;                     \
		repeat(loop_##loop, (long)(good), (long)(bad)); \
	} while (0)
#define FAULT(name, loop, good, bad) CASE(name) { REPEAT(loop, good, bad); }
#define WORD at(DATA, 64)
#define TOP at(DATA, 0)

FAULT(load_kernel, load, WORD, KERNEL_READABLE)
FAULT(load_kernel_indexed, load_indexed, 6, (KERNEL_READABLE - at(DATA, 16)) / 8)
FAULT(load_kernel_tls, load_tls, WORD - (long)__builtin_thread_pointer(), KERNEL_READABLE - (long)__builtin_thread_pointer())
FAULT(load_non_canonical, load, WORD, NON_CANONICAL)
FAULT(load_above_47_bits, load, WORD, ABOVE_47_BITS)
FAULT(load_unmapped, load, WORD, at(UNMAPPED, 8))
FAULT(store_kernel, store, WORD, KERNEL_WRITABLE)
FAULT(store_non_canonical, store, WORD, NON_CANONICAL | WORD)
FAULT(store_unmapped, store, WORD, at(UNMAPPED, 8))
FAULT(store_across_pages, store_vector, WORD, at(UNMAPPED, -4))
FAULT(store_read_only, update, WORD, at(READ_ONLY, 8))
FAULT(first_touch, update, WORD, at(UNTOUCHED, 0))
FAULT(divide_by_zero, divide, 7, 0)
FAULT(divide_overflow, divide_signed, 7, -1)
FAULT(misaligned_vector, aligned_vector, WORD, WORD + 8)
FAULT(misaligned_atomic, atomic, WORD, WORD + 1)
FAULT(split_atomic, atomic, WORD, WORD + 60)
FAULT(stack_kernel, push, TOP, KERNEL_WRITABLE)
FAULT(stack_non_canonical, push, TOP, NON_CANONICAL)
FAULT(stack_unused, stack_pointer, KERNEL_WRITABLE, NON_CANONICAL)
FAULT(jump_kernel, jump, landing, KERNEL_CODE)
FAULT(jump_non_canonical, jump, landing, NON_CANONICAL)
FAULT(call_data, call, landing, at(READ_ONLY, 0))
FAULT(return_kernel, return, landing, KERNEL_CODE)
FAULT(return_unmapped, return, landing, at(UNMAPPED, 0))
FAULT(privileged_read, read_cr3, 1, 2)
FAULT(privileged_cli, cli, 1, 2)
FAULT(breakpoint, breakpoint, 1, 2)

CASE(load_flags_unread)
{
	ignored_flags = ARITHMETIC_FLAGS;
	REPEAT(load_flags_unread, WORD, KERNEL_READABLE);
}

CASE(vector_exception)
{
	mxcsr &= ~_MM_MASK_DIV_ZERO;
	REPEAT(divide_vector, 7, 0);
}

CASE(endless_indirect)
{
	ticking = true;
	REPEAT(spin_indirect, landing, spinning_indirect);
}

CASE(endless)
{
	extern loop_fn loop_spin;

	ticking = true;
	repeat(loop_spin, 1, 2);
	signal(SIGUSR1, SIG_DFL);
	begin_phase("until killed");
	run_once(loop_spin, 1, 2);
}
