/* SPDX-License-Identifier: GPL-2.0-only */
#include <linux/linkage.h>
#include <linux/objtool.h>

#include <asm/alternative.h>
#include <asm/cpufeatures.h>
#include <asm/msr-index.h>
#include <asm/nospec-branch.h>
#include <asm/page_types.h>
#include <asm/percpu.h>
#include <asm/processor-flags.h>
#include <asm/ptrace-abi.h>
#include <asm/segment.h>
#include <asm/smap.h>
#include <asm/unwind_hints.h>

#include "abi.h"
#include "compat.h"

#define ARITHMETIC_FLAGS \
	(X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | X86_EFLAGS_SF | \
	 X86_EFLAGS_OF)

/* Applies \op to each register that translated code keeps in place, but for rdi. */
.macro FOR_REGISTERS op
	\op	%rax, RAX
	\op	%rbx, RBX
	\op	%rcx, RCX
	\op	%rdx, RDX
	\op	%rsi, RSI
	\op	%rbp, RBP
	\op	%r8, R8
	\op	%r9, R9
	\op	%r10, RSP
	\op	%r12, R12
	\op	%r13, R13
	\op	%r14, R14
	\op	%r15, R15
.endm

.macro LOAD reg, offset
	movq	\offset(%rdi), \reg
.endm

.macro STORE reg, offset
	movq	\reg, \offset(%rdi)
.endm

.macro PUSH_FRAME
	pushq	%rbp
	pushq	%rbx
	pushq	%r12
	pushq	%r13
	pushq	%r14
	pushq	%r15
	pushq	%rdx
	pushq	%rdi

	/* The frame. All of it is written, since the code may read all of it. */
	pushq	$UB_BUDGET
	pushq	%r8
	pushq	%rcx
	.rept	(UB_FRAME_FS_BASE - UB_FRAME_SCRATCH) / 8
	pushq	$0
	.endr
	pushq	R11(%rdi)
	pushq	R10(%rdi)
.endm

#ifdef HAVE_KVM_ONLY_EXPORTS
/*
 * This kernel keeps to KVM the helpers that its own macros use. These do without them, and
 * main.c refuses a CPU that needs what is left out.
 */
	.pushsection .rodata
	.balign	2
.Lverw_selector:
	.word	__KERNEL_DS
	.popsection

.macro CLEAR_BUFFERS
	ALTERNATIVE "", "verw .Lverw_selector(%rip)", X86_FEATURE_CLEAR_CPU_BUF
.endm

.macro CLEAR_PREDICTIONS
	CALL_UNTRAIN_RET
	ALTERNATIVE "", __stringify(RESET_CALL_DEPTH), X86_FEATURE_CALL_DEPTH
.endm
#else
.macro CLEAR_BUFFERS
	CLEAR_CPU_BUFFERS
.endm

.macro CLEAR_PREDICTIONS
	UNTRAIN_RET
	CLEAR_BRANCH_HISTORY
.endm
#endif

/*
 * The program has filled the registers and trained the branch predictors, as
 * before an entry from user mode. This is what entry_SYSCALL_64 does about that,
 * in the same order, and it must come before the next return.
 */
.macro ENTRY_BARRIERS
	.irp	reg, eax, ebx, ecx, edx, esi, edi, ebp, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
	xorl	%\reg, %\reg
	.endr

	/* IBRS_ENTER, which is in no header that a module can include. */
	ALTERNATIVE "jmp .Lno_ibrs_\@", "", X86_FEATURE_KERNEL_IBRS
	movl	$MSR_IA32_SPEC_CTRL, %ecx
	movq	PER_CPU_VAR(x86_spec_ctrl_current), %rdx
	movl	%edx, %eax
	shrq	$32, %rdx
	wrmsr
.Lno_ibrs_\@:
	CLEAR_PREDICTIONS

	/*
	 * IBHF. A CPU that guards its branch history in hardware does so only against user
	 * mode, so the BPF JIT ends an untrusted program with this fence. Others take it for a nop.
	 */
	.byte	0xf3, 0x48, 0x0f, 0x1e, 0xf8
.endm

/*
 * u64 ub_run(regs, entry, target, fs_base, mask)
 *
 * Runs translated code on @regs, and returns the word that it left in r11.
 * Interrupts must be off. SMAP is open from here to ub_leave, and nowhere else.
 */
SYM_START(ub_run, SYM_L_GLOBAL, SYM_F_ALIGN)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	PUSH_FRAME

	/* The program's loads come next, as after a return to user mode. */
	CLEAR_BUFFERS
	/* objtool would take the return below for this function's own. */
#ifdef HAVE_STAC_UNSAFE
	ALTERNATIVE "", __stringify(ANNOTATE_IGNORE_ALTERNATIVE; stac), X86_FEATURE_SMAP
#else
	ANNOTATE_IGNORE_ALTERNATIVE
	ASM_STAC
#endif

	/* No popf: only the arithmetic flags are the program's to choose. */
	movq	%rsi, %r11
	btl	$X86_EFLAGS_OF_BIT, EFLAGS(%rdi)
	setc	%al
	movb	EFLAGS(%rdi), %ah
	addb	$0x7f, %al
	sahf
	FOR_REGISTERS LOAD
	LOAD	%rdi, RDI

	/* A return enters it, so the arena needs no ENDBR that a stray branch could use. */
	ANNOTATE_INTRA_FUNCTION_CALL
	call	.Lenter
	int3
.Lenter:
	movq	%r11, (%rsp)
	movl	$0, %r11d
	/* The caller's checks have been settled, and no load can pass the stores above. */
	lfence
	RET

	/*
	 * No allocator of executable memory is exported, so the arena is part of
	 * the module's text. It is assembled from long instructions because
	 * objtool decodes every one. These pushes never run: they tell objtool
	 * how to unwind from the arena.
	 */
	UNWIND_HINT_FUNC
	PUSH_FRAME
	.balign	PAGE_SIZE
SYM_INNER_LABEL(ub_arena, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	.rept	UB_ARENA_BYTES / 15 + 1
	.ascii	"\x66\x66\x66\x66\x66\x66\x2e\x0f\x1f\x84\0\0\0\0\0"
	.endr

SYM_INNER_LABEL(ub_leave, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	ASM_CLAC
	pushfq
	pushq	%rdi
	movq	16 + UB_FRAME_BYTES(%rsp), %rdi
	FOR_REGISTERS STORE
	popq	%rax
	STORE	%rax, RDI
	popq	%rax
	andl	$ARITHMETIC_FLAGS, %eax
	andl	$~ARITHMETIC_FLAGS, EFLAGS(%rdi)
	orl	%eax, EFLAGS(%rdi)
	movq	UB_FRAME_R10(%rsp), %rax
	STORE	%rax, R10
	movq	UB_FRAME_R11(%rsp), %rax
	STORE	%rax, R11
	movq	UB_FRAME_TARGET(%rsp), %rax
	addq	$UB_FRAME_BYTES + 8, %rsp
	popq	%rdx
	movq	%rax, (%rdx)

	pushq	%r11
	ENTRY_BARRIERS
	popq	%rax

	popq	%r15
	popq	%r14
	popq	%r13
	popq	%r12
	popq	%rbx
	popq	%rbp
	RET
SYM_CODE_END(ub_run)
