/* SPDX-License-Identifier: MIT */
/* What the library needs from the processor and from the system call interface. */
#ifndef X86_64_H
#define X86_64_H

/* Every system call that the library watches has a number below this one. */
#define SYSCALL_NUMBERS 512

#ifndef __ASSEMBLER__

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

/*
 * Makes a system call. It returns -errno and leaves errno alone, because a waiter shares its
 * TLS with the section that it delegated. Calls from this library's text are also exempt from
 * syscall user dispatch.
 */
#define sys(name, ...) sys_padded(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define sys_padded(number, a, b, c, d, e, f, ...) \
	raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

#define SYSCALL_INSTRUCTION_BYTES 2

static inline bool follows_syscall(const char *code)
{
	/* The kernel reads the 8 bytes before it rejects the request, so this tests them safely. */
	bool readable = sys(rt_sigprocmask, -1, code - 8, 0, 8) != -EFAULT;

	return readable && code[-2] == 0x0f && code[-1] == 0x05;
}

static inline void cpu_relax(void)
{
	__asm__ volatile("pause" ::: "memory");
}

static inline void prefetch_for_write(const void *address)
{
	__asm__ volatile("prefetchw (%0)" ::"r"(address));
}

/* Reads a clock for time limits, and not for figures: it takes the counter to run at 2.7 GHz. */
static inline unsigned long rough_ns(void)
{
	return __builtin_ia32_rdtsc() / 8 * 3;
}

/*
 * Returns how long an interval of rough_ns() really lasted, if a tick takes @tick_ps
 * picoseconds.
 */
static inline unsigned long true_ns(unsigned long rough, unsigned int tick_ps)
{
	return rough * tick_ps / (1000 * 3 / 8);
}

/* Reads rough_ns() once all earlier instructions are done. */
static inline unsigned long settled_ns(void)
{
	__builtin_ia32_lfence();
	return rough_ns();
}

static inline int read_thread_block(long offset)
{
	int value;

	__asm__ volatile("movl %%fs:(%1), %0" : "=r"(value) : "r"(offset));
	return value;
}

static inline bool has_shadow_stack(void)
{
	unsigned long pointer = 0;

	/* The instruction does nothing if there is no shadow stack. */
	__asm__ volatile("rdsspq %0" : "+r"(pointer));
	return pointer;
}

/* Ends a signal handler from this library's text, and not by way of libc's. */
__attribute__((noreturn)) void return_from_signal(void *ucontext);
/* The library's signal handlers return to this. */
void signal_restorer(void);

#endif /* __ASSEMBLER__ */
#endif
