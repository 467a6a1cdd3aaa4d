// SPDX-License-Identifier: MIT
/* Runs one case. Each gets a process of its own, because fallbacks and handlers outlast it. */
#include "support.h"

#include <stdio.h>

extern struct test_case __start_cases[], __stop_cases[];

int main(int argc, char **argv)
{
	mark_thread();
	for (struct test_case *test = __start_cases; test < __stop_cases; test++) {
		if (argc == 1) {
			puts(test->name);
		} else if (!strcmp(argv[1], test->name)) {
			test->run();
			return 0;
		}
	}
	if (argc > 1)
		FAIL("there is no case called %s", argv[1]);
	return 0;
}
