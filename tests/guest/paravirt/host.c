// SPDX-License-Identifier: GPL-2.0-only
/*
 * Does for an emulated guest what KVM's guest support does for a real one. The emulator offers
 * no paravirtual interface, so the kernel would never take its paravirtual spinlock path.
 *
 * This is built into the debug and frame-pointer kernels, and does nothing unless they boot with
 * "emulated_host". A test then says what the host reports, in /sys/module/host/parameters:
 *
 *   preempted   a bit for each vCPU that the host is not running
 *   stolen_ns   the time that the host has taken from each vCPU so far
 */
#include <linux/moduleparam.h>
#include <linux/static_call.h>

#include <asm/apic.h>
#include <asm/paravirt.h>
#include <asm/smp.h>

#undef MODULE_PARAM_PREFIX
#define MODULE_PARAM_PREFIX "host."

static unsigned long preempted, stolen_ns;
module_param(preempted, ulong, 0644);
module_param(stolen_ns, ulong, 0644);

/* Only KVM can wake a vCPU that halts with interrupts off. A wait is allowed to end early. */
static void halt_while(u8 *byte, u8 value)
{
	if (irqs_disabled())
		return;
	local_irq_disable();
	if (READ_ONCE(*byte) == value)
		safe_halt();
	else
		local_irq_enable();
}

static void kick(int cpu)
{
	__apic_send_IPI(cpu, RESCHEDULE_VECTOR);
}

__visible bool host_has_preempted(long cpu);
__visible bool host_has_preempted(long cpu)
{
	return READ_ONCE(preempted) & BIT(cpu);
}
PV_CALLEE_SAVE_REGS_THUNK(host_has_preempted);

static u64 steal_clock(int cpu)
{
	return READ_ONCE(stolen_ns);
}

static void __init prepare_boot_cpu(void)
{
	native_smp_prepare_boot_cpu();
	__pv_init_lock_hash();
	pv_ops.lock.queued_spin_lock_slowpath = __pv_queued_spin_lock_slowpath;
	pv_ops.lock.queued_spin_unlock = PV_CALLEE_SAVE(__pv_queued_spin_unlock);
	pv_ops.lock.wait = halt_while;
	pv_ops.lock.kick = kick;
	pv_ops.lock.vcpu_is_preempted = PV_CALLEE_SAVE(host_has_preempted);
	static_call_update(pv_steal_clock, steal_clock);
	static_key_enable(&paravirt_steal_enabled);
}

static int __init use_emulated_host(char *unused)
{
	smp_ops.smp_prepare_boot_cpu = prepare_boot_cpu;
	return 0;
}
early_param("emulated_host", use_emulated_host);
