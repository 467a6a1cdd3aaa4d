// SPDX-License-Identifier: MIT
/* under_filter CALL COMMAND...: runs the command under a filter that kills it for that one call. */
#include "support.h"

#include <sys/syscall.h>

static const struct {
	const char *name;
	int number;
} calls[] = { { "madvise", SYS_madvise }, { "prctl", SYS_prctl }, { "reboot", SYS_reboot } };

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 2 && i < LENGTH(calls); i++) {
		if (!strcmp(argv[1], calls[i].name)) {
			install_filter(filter_forbidding((const int[]){ calls[i].number, -1 }));
			execvp(argv[2], argv + 2);
		}
	}
	FAIL("cannot run the command");
}
