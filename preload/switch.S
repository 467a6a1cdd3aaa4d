/* SPDX-License-Identifier: MIT */
/*
 * The stack switch. A task is its callee-saved registers and floating-point controls, which
 * go on its stack, and its FS base, which gives it its TLS, errno, canary and pthread_self().
 */
#include <sys/syscall.h>

#define STACK 0 /* struct lt_context */
#define IDENTITY 8

.macro function name
	.globl \name
	.hidden \name
	.type \name, @function
	.p2align 4
\name:
.endm

/* Leaves MXCSR in %r8d and the x87 control word in %r9d. */
.macro save context
	pushq %rbp
	pushq %rbx
	pushq %r12
	pushq %r13
	pushq %r14
	pushq %r15
	subq $8, %rsp
	stmxcsr (%rsp)
	fnstcw 4(%rsp)
	movl (%rsp), %r8d
	movzwl 4(%rsp), %r9d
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
	/* Loading the controls is slow, and they seldom differ. */
	cmpl (%rsp), %r8d
	jne .Lrestore
	cmpw 4(%rsp), %r9w
	je .Lpop
.Lrestore:
	ldmxcsr (%rsp)
	fldcw 4(%rsp)
.Lpop:
	addq $8, %rsp
	popq %r15
	popq %r14
	popq %r13
	popq %r12
	popq %rbx
	popq %rbp
	ret
	.cfi_endproc
	.size lt_switch, . - lt_switch

function lt_suspend /* context, stack_top, wait, argument */
	no_caller
	save %rdi
	movq %rdi, %rbx
	movq %rsi, %rsp
	movq %rcx, %rdi
	call *%rdx
	movq STACK(%rbx), %rsp
	jmp .Lrestore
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
