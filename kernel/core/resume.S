/* SPDX-License-Identifier: GPL-2.0-only */
#include <linux/linkage.h>
#include <linux/objtool.h>

#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>

#include "compat.h"

/*
 * long lt_resume(first, second, third, fourth, fifth, body)
 *
 * Runs a hooked function from just after its ftrace site. The slow paths are
 * not exported, and there is no ENDBR there, so IBT would trap an indirect
 * jump. ftrace itself would have come back to @body with a return, and so does
 * this. It has no ENDBR either: only a direct call can reach it.
 */
SYM_START(lt_resume, SYM_L_GLOBAL, SYM_F_ALIGN) /* padded for call depth tracking */
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	/* The call keeps the return predictor balanced. */
	ANNOTATE_INTRA_FUNCTION_CALL
	call	.Lreturn_to_body
	int3
.Lreturn_to_body:
	movq	%r9, (%rsp)
	RET
SYM_CODE_END(lt_resume)
