// SPDX-License-Identifier: MIT
/* Runs threads through each pattern until the time is up and the policy has shown itself. */
#include "torture.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>

#define MAX_THREADS 256
#define USAGE "usage: torture [--threads N] [--seconds EACH] [--signals] [--migrate] [--switch] [PATTERN...]"
#define SUM(field)                                 \
	({                                         \
		long sum = 0;                      \
		for (int i = 0; i < threads; i++)  \
			sum += workers[i].field;   \
		sum;                               \
	})

static const char *const policies[] = { "ron", "tclock", "ron-ticket", "cst", "tclock", "ron-plock", "stock" };

static int threads = 4, signals, migrate, switching;
static double seconds = 0.04;

static const struct pattern *pattern;
static struct worker workers[MAX_THREADS];
static atomic_bool stop;
static uint64_t earlier_handovers, earlier_combined;
static size_t switches;
__thread struct worker *volatile current;

static void on_signal(int, siginfo_t *info, void *)
{
	CHECK(!away());
	CHECK(current == info->si_value.sival_ptr);
	CHECK(on_own_stack(__builtin_frame_address(0)));
	current->signals++;
}

/* Real-time signals queue, so each one sent must arrive exactly once. */
static void storm(void *)
{
	long sent[MAX_THREADS] = {};

	for (int i = 0; !stop; i = (i + 1) % threads) {
		if (sent[i] - workers[i].signals < 4) {
			OK(pthread_sigqueue(workers[i].thread, SIGRTMIN, (union sigval){ .sival_ptr = &workers[i] }));
			sent[i]++;
		}
		sleep_for(20 * US);
	}
	for (int i = 0; i < threads; i++)
		SLEEP_UNTIL(workers[i].signals == sent[i]);
}

/* From outside, so that threads also move while they are queued, hold a lock or host a section. */
static void shuffle(void *)
{
	for (unsigned seed = 1; !stop; sleep_for(200 * US)) {
		cpu_set_t cpu;

		pin_to_nth_cpu(rand_r(&seed));
		OK(sched_getaffinity(0, sizeof(cpu), &cpu));
		OK(pthread_setaffinity_np(workers[rand_r(&seed) % threads].thread, sizeof(cpu), &cpu));
	}
}

static pthread_barrier_t dismissal;

static void work(void *argument)
{
	struct worker *worker = current = argument;

	worker->self = pthread_self();
	pin_to_nth_cpu(worker->index);
	worker->started = true;
	while (!stop) {
		errno = 1000 + worker->index;
		pattern->step(worker);
		CHECK(!away());
		worker->steps++;
		spin_for(random_below(worker, 200));
	}
	worker->finished = true;
	pthread_barrier_wait(&dismissal);
}

/* What the run has yet to show. Waiting for it keeps a loaded machine from passing or failing by luck. */
static const char *missing(void)
{
	if (SUM(steps) < 100)
		return "progress";
	if (!strcmp(pattern->name, "broken"))
		return "a failure";
	if (signals && SUM(signals) < 10)
		return "signals";
	if (switching && switches < LENGTH(policies))
		return "every policy";
	if ((switching || policy_queues()) && total(COUNT_HANDOVERS) == earlier_handovers)
		return "a handover";
	if ((switching || policy_delegates()) && !(SUM(delegated) && total(COUNT_COMBINED) > earlier_combined))
		return "a delegated section";
	if (policy_delegates() && !switching && threads > 2 && !strcmp(pattern->name, "nested") && !SUM(delegated_again))
		return "a section delegated twice over";
	return NULL;
}

/* Also the watchdog: it takes none of the locks. */
static void supervise(void)
{
	long end = now() + seconds * SECOND, last_progress = now(), steps = 0;
	const char *awaited;

	while ((awaited = missing()) || now() < end) {
		if (now() > end + PATIENCE)
			FAIL("%s never showed %s", pattern->name, awaited);
		if (SUM(steps) > steps)
			steps = SUM(steps), last_progress = now();
		if (now() > last_progress + PATIENCE)
			FAIL("%s is stuck", pattern->name);
		sleep_for(10 * MS);
		if (switching)
			switch_policy(policies[switches++ % LENGTH(policies)], NULL);
		else
			retry_fallen_locks();
	}
	stop = true;
	SLEEP_UNTIL(SUM(finished) == threads);
}

static void torture(void)
{
	pthread_t pests[2];
	int pest_count = 0;

	printf("%-15s", pattern->name);
	fflush(stdout);
	set_up_locks(pattern);
	earlier_handovers = total(COUNT_HANDOVERS);
	earlier_combined = total(COUNT_COMBINED);
	stop = false;
	switches = 0;
	for (int i = 0; i < threads; i++) {
		workers[i] = (struct worker){ .index = i, .random = now() + i };
		workers[i].thread = spawn(work, &workers[i]);
	}
	SLEEP_UNTIL(SUM(started) == threads);
	if (signals)
		pests[pest_count++] = spawn(storm, NULL);
	if (migrate)
		pests[pest_count++] = spawn(shuffle, NULL);

	supervise();

	while (pest_count)
		join(pests[--pest_count]);
	pthread_barrier_wait(&dismissal);
	for (int i = 0; i < threads; i++)
		join(workers[i].thread);
	tear_down_locks(workers, threads);
	if (!switching && !policy_delegates())
		EQUAL(SUM(delegated) + total(COUNT_COMBINED), 0);
	if (!switching && !policy_queues())
		EQUAL(total(COUNT_HANDOVERS), 0);
	printf("%9ld steps %9lu handovers %9ld delegated %6ld twice over\n", SUM(steps),
	       total(COUNT_HANDOVERS) - earlier_handovers, SUM(delegated), SUM(delegated_again));
}

static void parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "threads", required_argument, NULL, 't' },
		{ "seconds", required_argument, NULL, 's' },
		{ "signals", no_argument, &signals, true },
		{ "migrate", no_argument, &migrate, true },
		{ "switch", no_argument, &switching, true },
		{},
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 't')
			threads = atoi(optarg);
		else if (option == 's')
			seconds = atof(optarg);
		if (option == '?' || threads < 2 || threads > MAX_THREADS || seconds <= 0)
			errx(2, USAGE);
	}
}

int main(int argc, char **argv)
{
	parse_options(argc, argv);
	mark_thread();
	OK(pthread_barrier_init(&dismissal, NULL, threads + 1));
	OK(sigaction(SIGRTMIN, &(struct sigaction){ .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO }, NULL));

	for (pattern = patterns; optind == argc && pattern->name; pattern++) {
		if (strcmp(pattern->name, "broken"))
			torture();
	}
	for (int i = optind; i < argc; i++) {
		for (pattern = patterns; pattern->name && strcmp(pattern->name, argv[i]); pattern++)
			;
		if (!pattern->name)
			errx(2, "there is no pattern called %s", argv[i]);
		torture();
	}
	return 0;
}
