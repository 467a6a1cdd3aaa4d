/* SPDX-License-Identifier: MIT */
#ifndef PLAN_CHECK_H
#define PLAN_CHECK_H

/* Warns of each lock that the plan tunes and this program does not have, as after an upgrade. */
void check_plan_names(void);

#endif
