/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LOCKTUNE_GATE_H
#define LOCKTUNE_GATE_H

#include <linux/types.h>

#define RON_GATE_BITS 10

struct ftrace_regs;
struct lt_config;

int ron_make_gates(struct lt_config *config);
void ron_free_gates(struct lt_config *config);
bool ron_divert(struct lt_config *config, unsigned long parent_ip, struct ftrace_regs *fregs);

#endif /* LOCKTUNE_GATE_H */
