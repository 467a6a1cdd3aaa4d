/* SPDX-License-Identifier: MIT */
/*
 * This switches between tasks. A task is its callee-saved registers, its floating-point modes
 * and flags and its GS base, which go on its stack, and its FS base, which gives it its TLS,
 * errno, canary and pthread_self().
 */
#include <sys/syscall.h>

#define STACK 0 /* struct lt_context */
#define IDENTITY 8

/* A saved task has these on top of its stack, and its registers above them. */
#define MXCSR 0
#define X87_CONTROL 4
#define X87_STATUS 6
#define GS_BASE 8
#define STATE_BYTES 16

/* fnstenv stores its block here, in the red zone. A status word's low byte holds the flags. */
#define ENVIRONMENT (-32)

.macro function name
	.globl \name
	.hidden \name
	.type \name, @function
	.p2align 4
\name:
.endm

/* Pushes the state, and leaves it in %r8d, %r9d, %r10d and %r11, in the same order. */
.macro push_state
	subq $STATE_BYTES, %rsp
	stmxcsr MXCSR(%rsp)
	fnstcw X87_CONTROL(%rsp)
	fnstsw X87_STATUS(%rsp)
	rdgsbase %r11
	movq %r11, GS_BASE(%rsp)
	movl MXCSR(%rsp), %r8d
	movzwl X87_CONTROL(%rsp), %r9d
	movzwl X87_STATUS(%rsp), %r10d
.endm

.macro save context
	pushq %rbp
	pushq %rbx
	pushq %r12
	pushq %r13
	pushq %r14
	pushq %r15
	push_state
	movq %rsp, STACK(\context)
.endm

/* Unwinders stop here: the stack is about to be someone else's. */
.macro no_caller
	.cfi_startproc
	.cfi_undefined rip
.endm

	.text
function lt_switch /* from, to */
	no_caller
	save %rdi
	movq IDENTITY(%rsi), %rax
	wrfsbase %rax
	movq STACK(%rsi), %rsp
.Lresume:
	/* Loading any part of the state is slow, and it seldom differs. */
	cmpl MXCSR(%rsp), %r8d
	jne .Lload_mxcsr
.Lcompare_x87:
	cmpw X87_CONTROL(%rsp), %r9w
	jne .Lload_x87
	cmpb X87_STATUS(%rsp), %r10b
	jne .Lload_x87
.Lcompare_gs:
	cmpq GS_BASE(%rsp), %r11
	jne .Lload_gs
.Lpop:
	addq $STATE_BYTES, %rsp
	popq %r15
	popq %r14
	popq %r13
	popq %r12
	popq %rbx
	popq %rbp
	ret

.Lload_mxcsr:
	ldmxcsr MXCSR(%rsp)
	jmp .Lcompare_x87
.Lload_x87:
	/* Only the whole environment can set the flags. Storing it also masks any pending trap. */
	fnstenv ENVIRONMENT(%rsp)
	movzwl X87_CONTROL(%rsp), %eax
	movw %ax, ENVIRONMENT(%rsp)
	movzbl X87_STATUS(%rsp), %eax
	movb %al, ENVIRONMENT+4(%rsp)
	fldenv ENVIRONMENT(%rsp)
	jmp .Lcompare_gs
.Lload_gs:
	movq GS_BASE(%rsp), %rax
	wrgsbase %rax
	jmp .Lpop
	.cfi_endproc
	.size lt_switch, . - lt_switch

function lt_suspend /* context, stack_top, wait, argument */
	no_caller
	save %rdi
	movq %rdi, %rbx
	movq %rsi, %rsp
	movq %rcx, %rdi
	call *%rdx
	push_state
	movq STACK(%rbx), %rsp
	jmp .Lresume
	.cfi_endproc
	.size lt_suspend, . - lt_suspend

function return_from_signal /* ucontext */
	movq %rdi, %rsp
	jmp signal_restorer
	.size return_from_signal, . - return_from_signal

/* Without unwind information, unwinders know a signal frame by exactly these instructions. */
function signal_restorer
	movq $SYS_rt_sigreturn, %rax
	syscall
	.size signal_restorer, . - signal_restorer
