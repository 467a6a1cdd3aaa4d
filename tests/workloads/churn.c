// SPDX-License-Identifier: MIT
/*
 * Tasks that fight over one kernel lock, and check their work.
 *
 *   churn WORKLOAD TASKS SECONDS
 *
 *   fd        files_struct.file_lock
 *   mmap      mm_struct.mmap_lock, with TLB shootdowns
 *   rename    rename_lock
 *   filemap   address_space.i_mmap_rwsem, from separate processes
 *   hostname  uts_sem, from two new UTS namespaces; needs root
 *   percpu    pcpu_alloc_mutex, through BPF maps; needs root
 *   futex     futex_hash_bucket.lock
 *   pipe      pipe_inode_info.mutex
 *   fork      a little of pcpu_alloc_mutex, mmap_lock and i_mmap_rwsem
 *
 * SIGTERM ends it early. Prints the number of operations.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

#define MAX_TASKS 256
#define MAX_FDS 1024
#define PAGE 4096
#define NAME_BYTES 32
#define MAP_ENTRIES 32
#define YIELD_EVERY 256

struct task {
	long index, done;
	pthread_t thread;
	int folder;
	char path[NAME_BYTES];
	ino_t inode;
};

static struct {
	atomic_bool stop;
	atomic_long operations;
} *shared;
static atomic_bool fd_taken[MAX_FDS];
static long count;
static int mapped_file;

static void *map(int flags, int fd, off_t offset)
{
	return (void *)must((long)mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, fd, offset), "mmap");
}

static void duplicate_and_close(struct task *task)
{
	int fd = dup(STDERR_FILENO);

	if (fd < 0 || fd >= MAX_FDS)
		err(1, "dup");
	if (atomic_exchange(&fd_taken[fd], true))
		errx(1, "thread %ld was given descriptor %d, which is in use", task->index, fd);
	atomic_store(&fd_taken[fd], false);
	must(close(fd), "close");
}

static void map_and_unmap(struct task *task)
{
	volatile char *page = map(MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if ((*page)++)
		errx(1, "thread %ld's new page was not empty", task->index);
	must(munmap((void *)page, PAGE), "munmap");
}

/* With a folder each, the tasks share no lock but rename_lock. */
static void make_folder(struct task *task)
{
	struct stat file;

	strcpy(task->path, "/dev/shm/churn.XXXXXX");
	if (!mkdtemp(task->path))
		err(1, "mkdtemp");
	task->folder = must(open(task->path, O_DIRECTORY), "open");
	must(mknodat(task->folder, "a", S_IFREG | 0600, 0), "mknod");
	must(fstatat(task->folder, "a", &file, 0), "stat");
	task->inode = file.st_ino;
}

static void rename_and_back(struct task *task)
{
	struct stat file;

	/* Each fails if the other left its old name behind, or did not make its new one. */
	must(renameat2(task->folder, "a", task->folder, "b", RENAME_NOREPLACE), "rename");
	must(renameat2(task->folder, "b", task->folder, "a", RENAME_NOREPLACE), "rename");
	must(fstatat(task->folder, "a", &file, 0), "stat");
	if (file.st_ino != task->inode)
		errx(1, "a name led to another file");
}

static void remove_folder(struct task *task)
{
	must(unlinkat(task->folder, "a", 0), "unlink");
	must(rmdir(task->path), "rmdir");
}

static void make_file(struct task *task)
{
	if (task->index)
		return;
	mapped_file = must(memfd_create("churn", 0), "memfd_create");
	must(ftruncate(mapped_file, count * PAGE), "ftruncate");
}

/* Punching a hole finds the mapping through the tree that the lock guards. */
static void map_file(struct task *task)
{
	const long punch_every = 16, offset = task->index * PAGE;
	volatile long *counter = map(MAP_SHARED, mapped_file, offset);

	if ((*counter)++ != task->done % punch_every)
		errx(1, "a mapping showed the wrong page");
	if (*counter == punch_every) {
		must(fallocate(mapped_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, PAGE),
		     "fallocate");
		if (*counter)
			errx(1, "the file lost track of a mapping");
	}
	must(munmap((void *)counter, PAGE), "munmap");
}

static bool in_second_half(long index)
{
	return index >= count / 2;
}

static void enter_namespace(struct task *task)
{
	if (!task->index || task->index == count / 2)
		must(unshare(CLONE_NEWUTS), "unshare");
}

/* A name is one letter repeated, and each namespace has its own letters. */
static void set_hostname(struct task *task)
{
	const char first = in_second_half(task->index) ? 'A' : 'a';
	char name[NAME_BYTES + 1] = "";
	struct utsname found;

	memset(name, first + task->index % 26, NAME_BYTES);
	must(sethostname(name, NAME_BYTES), "sethostname");
	must(uname(&found), "uname");
	memset(name, found.nodename[0], NAME_BYTES);
	if (strcmp(name, found.nodename) || name[0] < first || name[0] >= first + 26)
		errx(1, "the name %s is torn, or is another namespace's", found.nodename);
}

static int bpf(int command, union bpf_attr *attributes)
{
	return must(syscall(SYS_bpf, command, attributes, sizeof(*attributes)), "bpf");
}

static void access_entry(int command, int fd, int key, long *values)
{
	union bpf_attr entry;

	memset(&entry, 0, sizeof(entry));
	entry.map_fd = fd;
	entry.key = (long)&key;
	entry.value = (long)values;
	bpf(command, &entry);
}

/* Each entry is one per-CPU allocation. Two that overlapped would show each other's value. */
static void allocate_per_cpu(struct task *task)
{
	static __thread long values[8192];
	const long mark = task->done * MAX_TASKS + task->index + 1;
	int key = task->done % MAP_ENTRIES, fd;
	union bpf_attr array;

	memset(&array, 0, sizeof(array));
	array.map_type = BPF_MAP_TYPE_PERCPU_ARRAY;
	array.key_size = sizeof(key);
	array.value_size = sizeof(*values);
	array.max_entries = MAP_ENTRIES;
	fd = bpf(BPF_MAP_CREATE, &array);

	values[0] = mark;
	access_entry(BPF_MAP_UPDATE_ELEM, fd, key, values);
	access_entry(BPF_MAP_LOOKUP_ELEM, fd, (key + 1) % MAP_ENTRIES, values);
	if (values[0])
		errx(1, "new per-CPU memory was not empty");
	access_entry(BPF_MAP_LOOKUP_ELEM, fd, key, values);
	if (values[0] != mark)
		errx(1, "per-CPU memory was given out twice");
	must(close(fd), "close");
}

static void fork_and_wait(struct task *task)
{
	pid_t child = must(fork(), "fork");
	int status;

	if (!child)
		_exit(task->done % 128);
	must(waitpid(child, &status, 0), "waitpid");
	if (status != W_EXITCODE(task->done % 128, 0))
		errx(1, "a child ended with status %#x", status);
}

static void wait_for_another_value(struct task *task)
{
	static int word;

	(void)task;
	if (syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, NULL) != -1 || errno != EAGAIN)
		errx(1, "a futex did not have its value");
}

static int shared_pipe[2];

static void make_pipe(struct task *task)
{
	if (!task->index)
		must(pipe(shared_pipe), "pipe");
}

/* Each task writes before it reads, so the pipe always has a word for it. */
static void pass_through_pipe(struct task *task)
{
	long word = -task->index - 1;

	must(write(shared_pipe[1], &word, sizeof(word)), "write");
	if (read(shared_pipe[0], &word, sizeof(word)) != sizeof(word) || word >= 0 || word < -count)
		errx(1, "a pipe gave what nobody wrote");
}

static const struct workload {
	const char *name;
	void (*operation)(struct task *);
	/* The main thread runs these, just before it starts the task and after the end. */
	void (*prepare)(struct task *), (*clean_up)(struct task *);
	bool processes;
} workloads[] = {
	{ "fd", .operation = duplicate_and_close },
	{ "mmap", .operation = map_and_unmap },
	{ "rename", rename_and_back, make_folder, .clean_up = remove_folder },
	{ "filemap", map_file, make_file, .processes = true },
	{ "hostname", set_hostname, .prepare = enter_namespace },
	{ "percpu", .operation = allocate_per_cpu },
	{ "futex", .operation = wait_for_another_value },
	{ "pipe", pass_through_pipe, .prepare = make_pipe },
	{ "fork", .operation = fork_and_wait },
	{},
}, *workload = workloads;

/* A scheduler that packs threads onto one CPU would leave nothing to contend. */
static void pin_to_nth_cpu(long n)
{
	cpu_set_t allowed, chosen;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return;
	n %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &chosen);
	}
	sched_setaffinity(0, sizeof(chosen), &chosen);
}

static void *work(void *argument)
{
	struct task task = *(struct task *)argument;

	pin_to_nth_cpu(task.index);
	for (; !shared->stop; task.done++) {
		workload->operation(&task);
		/* Unhooking waits for each task to yield, or to be seen in user mode. */
		if (task.done % YIELD_EVERY == 0)
			sched_yield();
	}
	shared->operations += task.done;
	return NULL;
}

static void start(struct task *task)
{
	if (workload->prepare)
		workload->prepare(task);
	if (!workload->processes) {
		if (pthread_create(&task->thread, NULL, work, task))
			errx(1, "cannot start a thread");
	} else if (!must(fork(), "fork")) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		work(task);
		_exit(0);
	}
}

static void finish(struct task *task)
{
	int status;

	if (!workload->processes)
		pthread_join(task->thread, NULL);
	else if (wait(&status) < 0 || status)
		errx(1, "a process failed");
	if (workload->clean_up)
		workload->clean_up(task);
}

int main(int argc, char **argv)
{
	static struct task tasks[MAX_TASKS];
	sigset_t term;

	count = argc == 4 ? atol(argv[2]) : 0;
	while (count && workload->name && strcmp(workload->name, argv[1]))
		workload++;
	if (count < 1 || count > MAX_TASKS || !workload->name)
		errx(2, "usage: churn fd|mmap|rename|filemap|hostname|percpu|fork TASKS SECONDS");

	shared = map(MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_BLOCK, &term, NULL);
	for (long i = 0; i < count; i++) {
		tasks[i].index = i;
		start(&tasks[i]);
	}
	/* A stop and a continue interrupt the wait. */
	while (sigtimedwait(&term, NULL, &(struct timespec){ .tv_sec = atoi(argv[3]) }) < 0 && errno == EINTR)
		;
	shared->stop = true;
	for (long i = 0; i < count; i++)
		finish(&tasks[i]);
	printf("%ld operations\n", shared->operations);
	return 0;
}
