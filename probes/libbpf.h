/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * How a probe declares things and reads the kernel under libbpf. Under BCC, bcc.h comes
 * first and has the same include guard, so none of this applies.
 */
#ifndef LOADER_H
#define LOADER_H

#include "kernel_types.h"

#define MAP(name, kind, entries, key_type, value_type)	\
	struct {					\
		__uint(type, kind);			\
		__uint(max_entries, entries);		\
		__type(key, key_type);			\
		__type(value, value_type);		\
	} name SEC(".maps")

/* Each gets a section of its own, and so becomes a map that user space can find by name. */
#define SETTING(type, name)	const volatile type name SEC(".rodata." #name)
#define VARIABLE(type, name)	volatile type name SEC(".data." #name)

#define TRACEPOINT(name)	SEC("tp_btf/" #name) int name(__u64 *args)

/* Before Linux 5.11, the verifier does not know the type of the running task. */
#ifdef FOR_OLD_KERNELS
#define running_task()		((struct task_struct *)bpf_get_current_task())
#define task_field(task, field)	BPF_CORE_READ(task, field)
#else
#define running_task()		bpf_get_current_task_btf()
#define task_field(task, field)	((task)->field)
#endif
#define user_registers(task)	((struct pt_regs *)bpf_task_pt_regs(task))
#define field_address(owner, field) ((void *)(__u64)(owner) + bpf_core_field_offset((owner)->field))
#define type_size(type)		bpf_core_type_size(type)

char LICENSE[] SEC("license") = "GPL";

#endif /* LOADER_H */
