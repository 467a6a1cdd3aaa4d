/* SPDX-License-Identifier: GPL-2.0-only */
/* Kbuild links an object into one module only. */
#include "core/resume.S"
