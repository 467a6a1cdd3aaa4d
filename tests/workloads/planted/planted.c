/* SPDX-License-Identifier: MIT */
/*
 * Contention with a known lock and a known culprit.
 * usage: planted SCENE THREADS SECONDS [IDLE_THREADS]
 *
 * It starts its threads, prints "ready", and begins at the first line or the end of its input.
 * At the end it prints the nanoseconds that its threads waited, in the scenes that can time that.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))
#define MAX_THREADS 64
#define PAGE 4096

/* The processes of the scene `shared` use this too. */
static struct {
	atomic_bool stop;
	atomic_long waited_ns;
	pthread_mutex_t lock;
} *common;

static long now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void work(long ns)
{
	for (long end = now_ns() + ns; now_ns() < end;)
		;
}

#define TIMED(wait) \
	do { \
		long started = now_ns(); \
		wait; \
		common->waited_ns += now_ns() - started; \
	} while (0)

pthread_mutex_t hot_lock = PTHREAD_MUTEX_INITIALIZER;

static NAMED void hot_section(long id)
{
	TIMED(pthread_mutex_lock(&hot_lock));
	work(10000 + id);
	pthread_mutex_unlock(&hot_lock);
	work(2000);
}

/* The unlock is a tail call, so this function is not on the stack when it wakes a waiter. */
static NAMED void slow_holder(void)
{
	TIMED(pthread_mutex_lock(&hot_lock));
	work(2000000);
	pthread_mutex_unlock(&hot_lock);
}

static NAMED void quick_victim(void)
{
	TIMED(pthread_mutex_lock(&hot_lock));
	pthread_mutex_unlock(&hot_lock);
	usleep(100);
}

static void one_slow_holder(long id)
{
	if (id)
		return quick_victim();
	slow_holder();
	usleep(200);
}

static pthread_mutex_t *cache_mutex, *log_mutex;

static NAMED pthread_mutex_t *make_one(void)
{
	pthread_mutex_t *mutex = malloc(256);

	pthread_mutex_init(mutex, NULL);
	return mutex;
}

static NAMED void make_cache(void)
{
	cache_mutex = make_one();
}

static NAMED void make_log(void)
{
	log_mutex = make_one();
}

static NAMED void take(pthread_mutex_t *mutex)
{
	TIMED(pthread_mutex_lock(mutex));
}

static NAMED void cache_lookup(void)
{
	take(cache_mutex);
	work(20000);
	pthread_mutex_unlock(cache_mutex);
	work(1000);
}

static NAMED void log_flush(void)
{
	take(log_mutex);
	usleep(2000);
	pthread_mutex_unlock(log_mutex);
	usleep(50);
}

static void one_wrapper(long id)
{
	id < 2 ? cache_lookup() : log_flush();
}

static NAMED void commit(long id)
{
	static int file;

	TIMED(pthread_mutex_lock(&hot_lock));
	file = file ?: open("journal", O_CREAT | O_WRONLY, 0600);
	if (pwrite(file, &id, sizeof(id), 0) < 0 || fdatasync(file))
		err(1, "journal");
	pthread_mutex_unlock(&hot_lock);
	usleep(50);
}

static NAMED void across_processes(long id)
{
	TIMED(pthread_mutex_lock(&common->lock));
	work(20000 + id);
	pthread_mutex_unlock(&common->lock);
	work(2000);
}

mtx_t c11_lock;

static NAMED void c11_section(long id)
{
	TIMED(mtx_lock(&c11_lock));
	work(20000 + id);
	mtx_unlock(&c11_lock);
	work(2000);
}

pthread_spinlock_t spin_word;

static NAMED void spinning_section(long id)
{
	TIMED(pthread_spin_lock(&spin_word));
	work(20000 + id);
	pthread_spin_unlock(&spin_word);
	work(1000);
}

pthread_rwlock_t keys_lock = PTHREAD_RWLOCK_INITIALIZER;

static NAMED void update_keys(void)
{
	usleep(5000);
	TIMED(pthread_rwlock_wrlock(&keys_lock));
	pthread_rwlock_unlock(&keys_lock);
}

static void starved_writer(long id)
{
	if (!id)
		return update_keys();
	pthread_rwlock_rdlock(&keys_lock);
	usleep(9000 + 1370 * id);
	pthread_rwlock_unlock(&keys_lock);
}

static NAMED void read_keys(long id)
{
	if (pthread_rwlock_rdlock(&keys_lock) || pthread_rwlock_unlock(&keys_lock))
		errx(1, "reader %ld failed", id);
}

pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static long generation, sent_ns;

/* Waits for the next job, but for no longer than lets the scene end. */
static bool await_job(void)
{
	struct timespec deadline;
	long seen = generation;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += (deadline.tv_nsec += 50000000) / 1000000000;
	deadline.tv_nsec %= 1000000000;
	pthread_cond_timedwait(&has_work, &queue_lock, &deadline);
	return generation != seen;
}

static void post_job(long pause_us, int (*wake)(pthread_cond_t *))
{
	usleep(pause_us);
	pthread_mutex_lock(&queue_lock);
	generation++;
	sent_ns = now_ns();
	pthread_mutex_unlock(&queue_lock);
	wake(&has_work);
}

static NAMED void consume(long id)
{
	if (!id)
		return post_job(20000, pthread_cond_broadcast);
	pthread_mutex_lock(&queue_lock);
	while (await_job() && !common->stop) {
		common->waited_ns += now_ns() - sent_ns;
		usleep(500);
	}
	pthread_mutex_unlock(&queue_lock);
}

static NAMED void idle_pool(long id)
{
	if (!id)
		return post_job(1000, pthread_cond_signal);
	pthread_mutex_lock(&queue_lock);
	await_job();
	pthread_mutex_unlock(&queue_lock);
}

static pthread_cond_t own_conditions[MAX_THREADS];

static NAMED void nap_on(pthread_cond_t *condition)
{
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += (deadline.tv_nsec += 5000000) / 1000000000;
	deadline.tv_nsec %= 1000000000;
	pthread_mutex_lock(&mutex);
	pthread_cond_timedwait(condition, &mutex, &deadline);
	pthread_mutex_unlock(&mutex);
}

/* Only their names tell these two apart. The second is that of a wait for Python's lock. */
static NAMED void look_for_work(long id, long *waited_ns)
{
	long started = now_ns();

	nap_on(&own_conditions[id]);
	*waited_ns = now_ns() - started;
}

static NAMED void take_gil(long id, long *waited_ns)
{
	long started = now_ns();

	nap_on(&own_conditions[id]);
	*waited_ns = now_ns() - started;
}

/* The waits for a lock begin once an idle thread has been seen with the same depth of stack. */
static void lookalike(long id)
{
	static __thread bool has_begun;
	long waited_ns;

	if (id && !has_begun)
		usleep(300000);
	has_begun = true;
	(id ? take_gil : look_for_work)(id, &waited_ns);
	common->waited_ns += id ? waited_ns : 0;
}

/* Each wait for work is on a word that is new, as with a future for each request. */
static NAMED void await_reply(long id)
{
	static pthread_cond_t conditions[MAX_THREADS][1024];
	static __thread unsigned int turn;

	nap_on(&conditions[id][turn++ % 1024]);
}

static NAMED void format_time(long id)
{
	time_t when = 1700000000 + id;
	struct tm parts;

	localtime_r(&when, &parts);
}

static NAMED void allocate(long id)
{
	void *volatile blocks[16];

	for (int i = 0; i < 16; i++)
		blocks[i] = malloc(2000 + 64 * i + id);
	for (int i = 0; i < 16; i++)
		free(blocks[i]);
}

static NAMED void allocate_large(long id)
{
	char *volatile block = malloc(200000);

	memset(block, id, 200000);
	free(block);
}

static NAMED void map_page(long id)
{
	TIMED(munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE));
	usleep(200 + id);
}

static NAMED void protect_page(long id)
{
	static _Alignas(PAGE) char pages[MAX_THREADS][2 * PAGE];

	if (mprotect(pages[id], PAGE, PROT_READ) || mprotect(pages[id], PAGE, PROT_READ | PROT_WRITE))
		err(1, "mprotect");
}

static NAMED void replace_file(long id)
{
	char draft[32], final[32];

	sprintf(draft, "draft%ld", id);
	sprintf(final, "final%ld", id);
	close(open(draft, O_CREAT | O_WRONLY, 0600));
	rename(draft, final);
	unlink(final);
}

static int pipe_ends[2];

static NAMED void use_pipe(long id)
{
	static __thread char bytes[4 * PAGE];
	long moved = id % 2 ? read(pipe_ends[0], bytes, sizeof(bytes)) : write(pipe_ends[1], bytes, sizeof(bytes));

	if (moved < 0 && errno != EAGAIN)
		err(1, "pipe");
}

static NAMED void poll_own_futex(long id)
{
	static int words[MAX_THREADS][8][16];

	for (int i = 0; i < 8; i++)
		syscall(SYS_futex, words[id][i], FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
}

static void fill_memory(void)
{
	size_t bytes = 400 << 20;
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, bytes, MADV_NOHUGEPAGE);
	memset(memory, 1, bytes);
}

static void shrink_futex_hash(void)
{
	/* These are PR_FUTEX_HASH and PR_FUTEX_HASH_SET_SLOTS, of Linux 6.17. */
	if (prctl(78, 1UL, 2UL, 0UL, 0UL))
		errx(77, "this kernel has no futex hash for each process");
}

static const struct scene {
	const char *name;
	void (*step)(long id);
	void (*prepare)(void);
	bool forks;
} scenes[] = {
	{ .name = "mutex", .step = hot_section },
	{ .name = "slow-holder", .step = one_slow_holder },
	{ .name = "wrapper", .step = one_wrapper },
	{ .name = "io", .step = commit },
	{ .name = "shared", .step = across_processes, .forks = true },
	{ .name = "c11", .step = c11_section },
	{ .name = "spinlock", .step = spinning_section },
	{ .name = "starved-writer", .step = starved_writer },
	{ .name = "readers", .step = read_keys },
	{ .name = "herd", .step = consume },
	{ .name = "idle", .step = idle_pool },
	{ .name = "lookalike", .step = lookalike },
	{ .name = "futures", .step = await_reply },
	{ .name = "localtime", .step = format_time },
	{ .name = "malloc", .step = allocate },
	{ .name = "purge", .step = allocate_large },
	{ .name = "mmap", .step = map_page, .prepare = fill_memory },
	{ .name = "mprotect", .step = protect_page },
	{ .name = "directory", .step = replace_file },
	{ .name = "pipe", .step = use_pipe },
	{ .name = "futex-hash", .step = poll_own_futex, .prepare = shrink_futex_hash },
}, *scene;

static int start_pipe[2];

static void *run_thread(void *id)
{
	char nothing;

	if (read(start_pipe[0], &nothing, 1) < 0)
		err(1, "read");
	while (!common->stop)
		scene->step((long)id);
	return NULL;
}

/* Sleeps on a condition of its own, as the threads of many a pool do, and looks up now and then. */
static void *stay_idle(void *unused)
{
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t never = PTHREAD_COND_INITIALIZER;
	struct timespec deadline;

	pthread_mutex_lock(&mutex);
	for (clock_gettime(CLOCK_REALTIME, &deadline);; deadline.tv_sec++)
		pthread_cond_timedwait(&never, &mutex, &deadline);
	return unused;
}

static void make_objects(void)
{
	pthread_mutexattr_t shared;

	common = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_init(&shared);
	pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(&common->lock, &shared);
	pthread_spin_init(&spin_word, PTHREAD_PROCESS_PRIVATE);
	mtx_init(&c11_lock, mtx_plain);
	make_cache();
	make_log();
	if (pipe(start_pipe) || pipe2(pipe_ends, O_NONBLOCK))
		err(1, "pipe");
}

int main(int count, char **arguments)
{
	long threads = count > 3 ? atoi(arguments[2]) : 0;
	pthread_t started[MAX_THREADS], idler;
	pthread_attr_t small;

	for (size_t i = 0; count > 3 && i < sizeof(scenes) / sizeof(*scenes); i++)
		if (!strcmp(scenes[i].name, arguments[1]))
			scene = &scenes[i];
	if (!scene || threads < 1 || threads > MAX_THREADS)
		errx(2, "usage: planted SCENE THREADS SECONDS [IDLE_THREADS]");
	make_objects();
	if (scene->prepare)
		scene->prepare();
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	for (int left = count > 4 ? atoi(arguments[4]) : 0; left > 0; left--)
		if (pthread_create(&idler, &small, stay_idle, NULL))
			errx(1, "cannot start a thread");
	for (long id = 0; id < threads; id++) {
		if (!scene->forks) {
			pthread_create(&started[id], NULL, run_thread, (void *)id);
		} else if (!fork()) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			close(start_pipe[1]);
			run_thread((void *)id);
			_exit(0);
		}
	}

	puts("ready");
	fflush(stdout);
	getchar();
	close(start_pipe[1]);
	usleep(atof(arguments[3]) * 1e6);
	common->stop = true;
	for (long id = 0; id < threads; id++)
		scene->forks ? (void)wait(NULL) : (void)pthread_join(started[id], NULL);
	printf("%ld\n", common->waited_ns);
}
