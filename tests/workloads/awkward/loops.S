/* SPDX-License-Identifier: MIT */
/*
 * The loops of faults.c. Each turn makes a system call and then runs a body, which finds its operand
 * in %rbx: the good one (%r12), and in the last turn the bad one (%r13). No branch tells them apart.
 * Every loop ends in a signal, whose context shows all the registers.
 *
 *   void loop_NAME(long good, long bad, void *data, long turns)
 *
 * The stack grows down from `data`, where the first two words count the bodies begun and finished.
 * The flags are read after each body, since a translation keeps only those that the program reads.
 */
#include <sys/syscall.h>

.macro begin name
	.globl loop_\name
loop_\name:
	mov %rdi, %r12
	mov %rsi, %r13
	mov %rdx, %rbp
	mov %rdx, %rsp
	mov %rcx, %r15
	mov $0x0808080808080808, %r8
	mov $0x0909090909090909, %r9
	mov $0x1010101010101010, %r10
	xor %r14d, %r14d
	movq %r8, %xmm0
	movq %r9, %xmm1
1:	mov $SYS_lseek, %eax
	mov scratch(%rip), %edi
	lea 1000(%r15), %esi
	xor %edx, %edx
	syscall
	add %rax, %r14
	incq (%rbp)
	mov %r12, %rbx
	sub $1, %r15
	cmovz %r13, %rbx
.endm

.macro end
	setz 24(%rbp)
	incq 8(%rbp)
	test %r15, %r15
	jnz 1b
	jmp loops_end
.endm

.macro body name, instructions:vararg
	begin \name
	.irp instruction, \instructions
	\instruction
	.endr
	end
.endm

	.text
	.globl loops_start, loops_end, landing
loops_start:
	body load, "mov (%rbx), %rdx"
	body load_flags_unread, "mov (%rbx), %rdx", "test %rdx, %rdx"
	body load_indexed, "adc 16(%rbp,%rbx,8), %r8"
	body load_tls, "mov %fs:(%rbx), %rdx"
	body store, "mov %r14, (%rbx)"
	body store_vector, "movups %xmm0, (%rbx)"
	body update, "adc %r14, (%rbx)"
	body divide, "div %rbx"
	body divide_signed, "mov $1 << 63, %rax", "cqo", "idiv %rbx"
	body divide_vector, "cvtsi2sd %r14, %xmm0", "cvtsi2sd %rbx, %xmm1", "divsd %xmm1, %xmm0"
	body aligned_vector, "paddq %xmm1, %xmm0", "movaps %xmm0, (%rbx)"
	body atomic, "lock xadd %r8, (%rbx)"
	body push, "mov %rbx, %rsp", "push %r14", "pop %rdx"
	body stack_pointer, "mov %rbx, %rsp"
	body call, "lea 2f(%rip), %rdx", "call *%rbx", "2: mov %rbp, %rsp"
	body jump, "lea 2f(%rip), %rdx", "jmp *%rbx", "2:"
	body return, "lea 2f(%rip), %rdx", "push %rbx", "ret", "2:"

	/* No data makes these harmless, so they do need a branch. */
	body read_cr3, "jnz 2f", "mov %cr3, %rdx", "2:"
	body cli, "jnz 2f", "cli", "2:"
	body breakpoint, "jnz 2f", "int3", "2:"

	/* One instruction each, so a signal always finds the same state. -512 is ERESTARTSYS. */
	body spin, "mov $-512, %rax", ".globl spinning", "spinning: jz spinning"
	body spin_indirect, "lea 2f(%rip), %rdx", ".globl spinning_indirect", "spinning_indirect: jmp *%rbx", "2:"

landing:
	jmp *%rdx
loops_end:
	ud2

	.section .note.GNU-stack, "", @progbits
