/* SPDX-License-Identifier: MIT */
/*
 * This interposes syscall(). Most calls jump on to glibc's with the stack untouched, which
 * clone() and vfork() depend on. thread_state.c gets those that it watches, and any that come
 * before start-up.
 */
#include "x86_64.h"

	.text
	.globl syscall
	.type syscall, @function
	.p2align 4
syscall:
	.cfi_startproc
	cmpq $SYSCALL_NUMBERS, %rdi
	jae .Lunwatched
	leaq watched_calls(%rip), %r11
	cmpb $0, (%r11,%rdi)
	jne watched_syscall
.Lunwatched:
	movq glibc_syscall(%rip), %r11
	testq %r11, %r11
	jz watched_syscall
	jmp *%r11
	.cfi_endproc
	.size syscall, . - syscall
