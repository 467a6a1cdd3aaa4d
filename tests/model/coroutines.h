/* SPDX-License-Identifier: MIT */
/*
 * A platform layer under which spin chooses the thread for every access to shared memory.
 *
 * Threads are coroutines whose stacks are part of spin's state, so the headers' own stack
 * switches run as written.
 *
 * Memory is ordered as on x86. A thread's stores wait in its buffer, from which spin moves them to
 * memory at any later moment, oldest first. The thread itself sees them at once, and a
 * read-modify-write first empties the buffer. Stores to anything but a struct lt_word take effect
 * at once.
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
#define LT_ALWAYS_INLINE inline
#define STORE_BUFFER_ENTRIES 3

struct lt_word {
	uint32_t value; /* The checker is not position-independent, so a pointer fits. */
};

struct lt_context {
	void *stack;
};

struct buffered_store {
	uint32_t word; /* This is its address. */
	uint32_t mask, value;
};

struct coroutine {
	struct lt_context context;
	/* The thread cannot step while the bits `mask` of this word hold `unwanted`. */
	struct lt_word *awaited;
	uint32_t mask, unwanted;
	bool started, finished;
	uint8_t stores;
	struct buffered_store buffer[STORE_BUFFER_ENTRIES];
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

static inline uint32_t seen_by(const struct coroutine *thread, const struct lt_word *word)
{
	uint32_t value = word->value;

	for (const struct buffered_store *store = thread->buffer; store < thread->buffer + thread->stores; store++)
		if (store->word == (uintptr_t)word)
			value = (value & ~store->mask) | store->value;
	return value;
}

static inline void commit_oldest_store(struct coroutine *thread)
{
	struct lt_word *word = (struct lt_word *)(uintptr_t)thread->buffer[0].word;

	word->value = (word->value & ~thread->buffer[0].mask) | thread->buffer[0].value;
	for (int i = 1; i < STORE_BUFFER_ENTRIES; i++)
		thread->buffer[i - 1] = thread->buffer[i];
	thread->buffer[STORE_BUFFER_ENTRIES - 1] = (struct buffered_store){ 0 };
	thread->stores--;
}

static __attribute__((noinline, unused)) void fence(void)
{
	while (running->stores)
		commit_oldest_store(running);
}

/* No other thread can tell when a store enters the buffer, so that is not a step of its own. */
static __attribute__((noinline, unused)) void store_bits(struct lt_word *word, uint32_t mask, uint32_t value)
{
	if (running->stores == STORE_BUFFER_ENTRIES)
		commit_oldest_store(running);
	running->buffer[running->stores++] = (struct buffered_store){ (uintptr_t)word, mask, value };
}

static __attribute__((noinline, unused)) unsigned long load(const struct lt_word *word)
{
	return seen_by(running, word);
}

#define next_step() lt_switch(&running->context, &checker)
#define LOCKED(access) (next_step(), fence(), (unsigned long)(access))

#define lt_read(word) (next_step(), load(word))
#define lt_read_acquire lt_read
#define lt_write(word, new) store_bits(word, ~0U, new)
#define lt_write_release lt_write
#define lt_fetch_add(word, n) LOCKED(__sync_fetch_and_add(&(word)->value, n))
#define lt_fetch_sub(word, n) LOCKED(__sync_fetch_and_sub(&(word)->value, n))
#define lt_fetch_clear(word, bits) LOCKED(__sync_fetch_and_and(&(word)->value, ~(bits)))
#define lt_xchg(word, new) LOCKED(__sync_lock_test_and_set(&(word)->value, new))
#define lt_cmpxchg(word, old, new) LOCKED(__sync_val_compare_and_swap(&(word)->value, old, new))
#define lt_wait_nonzero_acquire(word) block_while(word, 0)
#define lt_lowest_bit(bits) ((unsigned int)__builtin_ctzl(bits))
#define lt_prefetch_write(address) ((void)0)
#define lt_now_ns() 0UL

static inline unsigned long block_while_bits(struct lt_word *word, uint32_t mask, uint32_t value)
{
	running->awaited = word;
	running->mask = mask;
	running->unwanted = value;
	next_step();
	running->awaited = NULL;
	running->mask = running->unwanted = 0;
	return load(word);
}

#define block_while(word, value) block_while_bits(word, ~0U, value)

static inline void require(bool holds, const char *otherwise)
{
	if (!holds) {
		violation = otherwise;
		next_step();
	}
}

static inline bool can_step(const struct coroutine *thread)
{
	return !thread->finished &&
	       (!thread->awaited || (seen_by(thread, thread->awaited) & thread->mask) != thread->unwanted);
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

int model_has_stores(int cpu)
{
	return coroutine_of(cpu)->stores;
}

static inline bool all_are_at_rest(void)
{
	for (int cpu = 0; cpu < CPUS; cpu++)
		if (!model_is_idle(cpu) || model_has_stores(cpu))
			return false;
	return true;
}

/* Each model defines these too. The first advances a thread, and the second judges the state. */
static void advance(int cpu);
static void check_state(void);

int model_step(int cpu, int commits_store)
{
	violation = NULL;
	if (commits_store)
		commit_oldest_store(coroutine_of(cpu));
	else
		advance(cpu);
	check_state();
	if (violation)
		printf("violation: %s\n", violation);
	return !violation;
}

/* Advances a thread that has a stack of its own. It takes its first access along with its start. */
static inline void advance_on_stack(struct coroutine *thread, char *stack, size_t bytes, void (*body)(void))
{
	if (!thread->started) {
		start(thread, stack + bytes, body);
		step(thread);
	}
	if (can_step(thread))
		step(thread);
	if (*(uint64_t *)stack)
		violation = "a stack is too small";
	if (thread->finished)
		thread->context.stack = NULL;
	memset(stack, 0, thread->finished ? bytes : (size_t)((char *)thread->context.stack - stack));
}

/* Advances a coroutine that starts again whenever it has finished. */
static inline void advance_in_rounds(struct coroutine *thread, char *stack, size_t bytes, void (*body)(void))
{
	advance_on_stack(thread, stack, bytes, body);
	if (thread->finished)
		thread->started = thread->finished = false;
}
