// SPDX-License-Identifier: MIT
/* Drives the locktune_table module, and judges what its sections saw. */
#include <err.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static const char usage[] =
	"usage: table race [OPTION...] [COUNT*]PATTERN:LOCK[:INNER]...\n"
	"       table scene [OPTION...] LOCK HOLDER_CPU WAITER_CPU[+]...\n"
	"  --until EVENT,...  go on until these were seen\n"
	"  --never EVENT,...  fail on these, as well as on a fault\n"
	"  --stranger HOW     half of the threads, or the waiters with a +, differ in their\n"
	"                     uid, credentials, files, mm, namespaces, cgroup or mempolicy\n"
	"  --signal NUMBER    race: to every thread, often; scene: to the last waiter\n"
	"  --endless          race: go on until SIGTERM\n"
	"  --delegations N    scene: at least N sections must be delegated\n"
	"  --gap-us N         scene: the time between two arrivals\n"
	"  --linger WHO       scene: the `holder` or a `delegated` section sleeps with the lock";

#define FAULTS (BIT(SAW_OTHER_UID) | BIT(SAW_TWO_WRITERS) | BIT(SAW_READER_WITH_WRITER) | \
		BIT(SAW_WRONG_CONTENTS) | BIT(SAW_WRONG_THREAD))

static const char *const event_names[TABLE_EVENTS] = {
	[SAW_CONTENTION] = "contention",
	[SAW_DELEGATION] = "delegation",
	[SAW_REDELEGATION] = "redelegation",
	[SAW_SENT_HOME] = "sent_home",
	[SAW_SIGNAL] = "signal",
	[SAW_OTHER_UID] = "other_uid",
	[SAW_OTHER_CREDENTIALS] = "other_credentials",
	[SAW_OTHER_FILES] = "other_files",
	[SAW_OTHER_MM] = "other_mm",
	[SAW_OTHER_NAMESPACES] = "other_namespaces",
	[SAW_OTHER_CGROUP] = "other_cgroup",
	[SAW_OTHER_MEMPOLICY] = "other_mempolicy",
	[SAW_TWO_WRITERS] = "two_writers",
	[SAW_READER_WITH_WRITER] = "reader_with_writer",
	[SAW_WRONG_CONTENTS] = "wrong_contents",
	[SAW_WRONG_THREAD] = "wrong_thread",
};

static unsigned int parse_events(char *names)
{
	unsigned int events = 0;

	for (char *name; (name = strsep(&names, ","));) {
		int event = 0;

		while (strcmp(event_names[event], name)) {
			if (++event == TABLE_EVENTS)
				errx(2, "there is no event called %s", name);
		}
		events |= BIT(event);
	}
	return events;
}

void fail_on(unsigned int events, const char *message)
{
	if (!events)
		return;
	fprintf(stderr, "table: %s", message);
	for (int event = 0; event < TABLE_EVENTS; event++) {
		if (events & BIT(event))
			fprintf(stderr, " %s", event_names[event]);
	}
	fputc('\n', stderr);
	exit(1);
}

static void do_nothing(int signal)
{
	(void)signal;
}

int main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "until", required_argument, NULL, 'u' },
		{ "never", required_argument, NULL, 'n' },
		{ "stranger", required_argument, NULL, 's' },
		{ "signal", required_argument, NULL, 'k' },
		{ "endless", no_argument, NULL, 'e' },
		{ "delegations", required_argument, NULL, 'd' },
		{ "gap-us", required_argument, NULL, 'g' },
		{ "linger", required_argument, NULL, 'l' },
		{},
	};
	struct options options = { .never = FAULTS };

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		switch (option) {
		case 'u':
			options.until |= parse_events(optarg);
			break;
		case 'n':
			options.never |= parse_events(optarg);
			break;
		case 's':
			options.stranger = optarg;
			break;
		case 'k':
			options.signal = atoi(optarg);
			break;
		case 'e':
			options.endless = true;
			break;
		case 'd':
			options.delegations = atoi(optarg);
			break;
		case 'g':
			options.gap_us = atoi(optarg);
			break;
		case 'l':
			options.linger = strcmp(optarg, "delegated") ? LINGER_AS_HOLDER : LINGER_DELEGATED;
			break;
		default:
			errx(2, "%s", usage);
		}
	}
	options.never &= ~options.until;
	if (options.signal && options.signal != SIGKILL)
		sigaction(options.signal, &(struct sigaction){ .sa_handler = do_nothing }, NULL);

	argc -= optind;
	argv += optind;
	if (argc > 1 && !strcmp(argv[0], "race"))
		return race(&options, argc - 1, argv + 1);
	if (argc > 3 && !strcmp(argv[0], "scene"))
		return scene(&options, argc - 1, argv + 1);
	errx(2, "%s", usage);
}
