/* SPDX-License-Identifier: GPL-2.0-only */
/* Gives older kernels the names that 6.12 has. It tests for each name, not for a version. */
#ifndef LOCKTUNE_COMPAT_H
#define LOCKTUNE_COMPAT_H

#ifdef __ASSEMBLY__

#include <linux/linkage.h>

#include <asm/unwind_hints.h>

/* Before call depth tracking, a function needs no padding. */
#ifndef SYM_F_ALIGN
#define SYM_F_ALIGN SYM_A_ALIGN
#endif

#ifndef UNWIND_HINT_TYPE_END_OF_STACK
#define UNWIND_HINT_END_OF_STACK UNWIND_HINT_EMPTY
#endif

#else /* __ASSEMBLY__ */

#include <linux/ftrace.h>
#include <linux/sched.h>

#ifndef PF_USER_WORKER
#define PF_USER_WORKER 0
#endif

#ifndef ftrace_regs_set_instruction_pointer
#define ftrace_regs_set_instruction_pointer ftrace_instruction_pointer_set
#define ftrace_regs_get_instruction_pointer(fregs) instruction_pointer(&(fregs)->regs)
#define ftrace_regs_get_stack_pointer(fregs) kernel_stack_pointer(&(fregs)->regs)
#define ftrace_regs_get_argument(fregs, n) regs_get_kernel_argument(&(fregs)->regs, n)
#endif

#endif /* __ASSEMBLY__ */
#endif /* LOCKTUNE_COMPAT_H */
