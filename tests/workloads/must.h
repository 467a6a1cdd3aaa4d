/* SPDX-License-Identifier: MIT */
#pragma once
#include <err.h>

static inline long must(long result, const char *what)
{
	if (result == -1)
		err(1, "%s", what);
	return result;
}
