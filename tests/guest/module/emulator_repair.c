// SPDX-License-Identifier: GPL-2.0-only
/*
 * The kernel patches live code by way of a temporary int3. QEMU can go on running its translation of
 * that int3 after the byte has been replaced, which no CPU does. This module lets a guest survive that,
 * for tests that patch busy functions hundreds of times. A breakpoint that is really there is left alone.
 */
#include <linux/kdebug.h>
#include <linux/module.h>

#include <asm/special_insns.h>
#include <asm/text-patching.h>

/* A store makes QEMU translate the code again. The kernel's own helper refuses to clear CR0.WP. */
static void touch_code(u8 *code)
{
	unsigned long cr0 = native_read_cr0();

	asm volatile("mov %1, %%cr0; lock orb $0, %0; mov %2, %%cr0"
		     : "+m" (*code) : "r" (cr0 & ~X86_CR0_WP), "r" (cr0) : "memory", "cc");
}

static int on_trap(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;
	u8 *code;

	if (event != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;
	code = (u8 *)regs->ip - INT3_INSN_SIZE;
	if (READ_ONCE(*code) == INT3_INSN_OPCODE)
		return NOTIFY_DONE;

	touch_code(code);
	regs->ip = (unsigned long)code;
	return NOTIFY_STOP;
}

static struct notifier_block notifier = { .notifier_call = on_trap };

static int __init repair_init(void)
{
	return register_die_notifier(&notifier);
}

module_init(repair_init);

MODULE_DESCRIPTION("Steps past the breakpoints that QEMU runs after their removal");
MODULE_LICENSE("GPL");
