/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task that is not running is saved as its stack pointer, in the first member
 * of struct lt_context. Its callee-saved registers are on top of that stack.
 * internal.h documents these functions.
 */
#include <linux/linkage.h>
#include <linux/objtool.h>

#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>

#include "compat.h"

.macro SAVE_TASK context
	pushq	%rbp
	pushq	%rbx
	pushq	%r12
	pushq	%r13
	pushq	%r14
	pushq	%r15
	movq	%rsp, (\context)
.endm

.macro RESUME_TASK
	popq	%r15
	popq	%r14
	popq	%r13
	popq	%r12
	popq	%rbx
	popq	%rbp
	RET
.endm

/* void tclock_switch_stacks(from, to) */
SYM_FUNC_START(tclock_switch_stacks)
	SAVE_TASK %rdi
	movq	(%rsi), %rsp
	RESUME_TASK
SYM_FUNC_END(tclock_switch_stacks)

/* void tclock_call_on_stack(context, stack_top, function, argument) */
SYM_START(tclock_call_on_stack, SYM_L_GLOBAL, SYM_F_ALIGN) /* padded for call depth tracking */
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	SAVE_TASK %rdi
	movq	%rdi, %rbx
	movq	%rsi, %rsp
	UNWIND_HINT_END_OF_STACK
	movq	%rcx, %rdi
	CALL_NOSPEC rdx
	/* If a combiner ran the task meanwhile, this is where it left off. */
	movq	(%rbx), %rsp
	UNWIND_HINT type=UNWIND_HINT_TYPE_CALL sp_reg=ORC_REG_SP sp_offset=7*8
	RESUME_TASK
SYM_CODE_END(tclock_call_on_stack)

/*
 * Runs in place of a hooked function, whose body is in %r9. It ends in a jump,
 * so that the function sees its own caller, and does not sleep in our code.
 */
SYM_CODE_START(tclock_go_home_and_resume)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	pushq	%rdi
	pushq	%rsi
	pushq	%r9
	call	tclock_go_home
	popq	%r9
	popq	%rsi
	popq	%rdi
	jmp	lt_resume
SYM_CODE_END(tclock_go_home_and_resume)
