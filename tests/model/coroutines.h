/* SPDX-License-Identifier: MIT */
/*
 * A platform layer under which spin chooses the thread for every access to shared memory.
 *
 * Threads are coroutines whose stacks are part of spin's state, so the headers' own stack
 * switches run as written. Memory is sequentially consistent, so barriers are not checked.
 *
 * Spins may end at any moment. Parks end early only with TIMEOUTS=1; without it a lost wake-up
 * is a deadlock, which no time limit can hide.
 */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#define LT_PLATFORM_H
#define LT_WORD_BITS 2 /* This makes a small wait set span several words. */
#define LT_OWN_LINE

struct lt_word {
	uint32_t value; /* The checker is not position-independent, so a pointer fits. */
};

struct lt_context {
	void *stack;
};

struct coroutine {
	struct lt_context context;
	struct lt_word *awaited; /* The thread cannot step while this holds `unwanted`. */
	uint32_t unwanted;
	bool started, finished;
};

static struct lt_context checker;
static struct coroutine *running;
static const char *violation;

/* Whatever is left in a dead register or below a stack pointer would tell equal states apart. */
__asm__(".macro save\n"
	"	push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"	mov %rsp, (%rdi)\n"
	".endm\n"
	".text\n"
	"lt_suspend: save\n"
	"	mov %rdi, %rbx; mov %rsi, %rsp; mov %rcx, %rdi\n"
	"	xor %ebp, %ebp; xor %r12, %r12; xor %r13, %r13; xor %r14, %r14; xor %r15, %r15\n"
	"	call *%rdx\n"
	"	mov %rbx, %rsi; jmp 1f\n"
	"lt_switch: save\n"
	"1:	mov (%rsi), %rsp; movq $0, (%rsi)\n"
	"	pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

void lt_switch(struct lt_context *from, struct lt_context *to);

#define next_step() lt_switch(&running->context, &checker)
#define STEP(access) (next_step(), (unsigned long)(access))

#define lt_read(word) STEP((word)->value)
#define lt_read_acquire lt_read
#define lt_write(word, new) ((void)STEP((word)->value = (new)))
#define lt_write_release lt_write
#define lt_fetch_add(word, n) STEP(__sync_fetch_and_add(&(word)->value, n))
#define lt_fetch_sub(word, n) STEP(__sync_fetch_and_sub(&(word)->value, n))
#define lt_fetch_clear(word, bits) STEP(__sync_fetch_and_and(&(word)->value, ~(bits)))
#define lt_xchg(word, new) STEP(__sync_lock_test_and_set(&(word)->value, new))
#define lt_cmpxchg(word, old, new) STEP(__sync_val_compare_and_swap(&(word)->value, old, new))
#define lt_wait_nonzero_acquire(word) block_while(word, 0)
#define lt_lowest_bit(bits) ((unsigned int)__builtin_ctzl(bits))
#define lt_prefetch_write(address) ((void)(address))
#define lt_now_ns() 0UL

static inline unsigned long block_while(struct lt_word *word, unsigned long value)
{
	running->awaited = word;
	running->unwanted = value;
	next_step();
	running->awaited = NULL;
	running->unwanted = 0;
	return word->value;
}

static inline void require(bool holds, const char *otherwise)
{
	if (!holds) {
		violation = otherwise;
		next_step();
	}
}

static inline bool can_step(const struct coroutine *thread)
{
	return !thread->finished && (!thread->awaited || thread->awaited->value != thread->unwanted);
}

/* The first step enters @body with six zeros for registers, and the stack aligned as by a call. */
static inline void start(struct coroutine *thread, char *stack_top, void (*body)(void))
{
	((void **)stack_top)[-2] = body;
	thread->context.stack = (void **)stack_top - 8;
	thread->started = true;
}

static inline void step(struct coroutine *thread)
{
	running = thread;
	lt_switch(&checker, &thread->context);
}

/* Each model defines this function, which finds a thread in its state. */
static struct coroutine *coroutine_of(int cpu);

int model_can_step(int cpu)
{
	return can_step(coroutine_of(cpu));
}

int model_is_idle(int cpu)
{
	return !coroutine_of(cpu)->started || coroutine_of(cpu)->finished;
}
