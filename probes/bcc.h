/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The counterpart of libbpf.h for a kernel without BTF, where BCC compiles the same probes
 * against the kernel's headers. locktune creates the maps itself, and defines each map's
 * name as MAP_AT() or VALUE_AT(). BCC rewrites only its main file, which has none of this
 * code.
 */
#ifndef LOADER_H
#define LOADER_H

#include <linux/fdtable.h>
#include <linux/mm_types.h>
#include <linux/pid_namespace.h>
#include <linux/sched/signal.h>

#define MAP(name, ...)		struct name##_unused
#define MAP_AT(fd)		(*(char *)bpf_pseudo_fd(BPF_PSEUDO_MAP_FD, fd))

#define SETTING(type, name)	VARIABLE_OF(type, name##_type)
#define VARIABLE(type, name)	VARIABLE_OF(type, name##_type)
#define VARIABLE_OF(type, tag)	struct tag { type value; }
#define VALUE_AT(fd, tag) \
	(((volatile struct tag *)bpf_pseudo_fd(BPF_PSEUDO_MAP_VALUE, fd))->value)

#define TRACEPOINT(name)	static __always_inline int on_##name(__u64 *args)

#define BPF_CORE_READ(owner, field) ({						\
	__auto_type __from = &(owner)->field;					\
	typeof(*__from) __value = 0;						\
										\
	bpf_probe_read_kernel(&__value, sizeof(__value), __from);		\
	__value;								\
})

#define running_task()		((struct task_struct *)bpf_get_current_task())
#define user_registers(task) \
	((struct pt_regs *)(task_field(task, stack) + THREAD_SIZE - TOP_OF_KERNEL_STACK_PADDING) - 1)
#define task_field(task, field)	BPF_CORE_READ(task, field)
#define field_address(owner, field) ((void *)&(owner)->field)
#define type_size(type)		sizeof(type)

#endif /* LOADER_H */
