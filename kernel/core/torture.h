/* SPDX-License-Identifier: GPL-2.0-only */
/* The private locks of `locktune selftest`, which reads the numbers here. */
#ifndef LOCKTUNE_TORTURE_H
#define LOCKTUNE_TORTURE_H

#include "module.h"

/* The cache lines that each section writes. */
#define LT_TORTURE_LINES	4
/* No time in a request may be longer, or further ahead. */
#define LT_MAX_TORTURE_NS	2000000000

extern const struct proc_ops lt_torture_ops;
const void *lt_torture_lock(enum lt_kind kind);

#endif /* LOCKTUNE_TORTURE_H */
