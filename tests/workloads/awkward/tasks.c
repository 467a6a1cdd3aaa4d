// SPDX-License-Identifier: MIT
/* Hot loops in several threads, and across fork and exec. */
#include "awkward.h"

#define THREADS 4

typedef long pair __attribute__((vector_size(16)));

struct worker {
	pthread_t thread;
	long index, turns, wrong_tls, wrong_errno, wrong_vector;
};

static atomic_bool stop;
static atomic_long added, swapped;
static __thread volatile long own;
static pid_t child;

/* The kernel keeps vector registers across a call, though the C library need not. */
static pair add_across_call(pair sum, pair step)
{
	long number = SYS_lseek;

	asm volatile("paddq %[step], %[sum]; syscall; paddq %[step], %[sum]"
		     : [sum] "+&x"(sum), "+a"(number)
		     : [step] "x"(step), "D"(scratch), "S"(0), "d"(SEEK_SET)
		     : "rcx", "r11", "memory");
	return sum;
}

static void *work(void *argument)
{
	struct worker *self = argument;
	const int fd = self->index % 2 ? -1 : scratch, error = self->index % 2 ? EBADF : EINVAL;
	const pair step = { self->index, -self->index };
	pair sum = { 0, 0 };

	do {
		long before = swapped;

		self->turns++;
		own += self->index;
		errno = 0;
		lseek(fd, -1, SEEK_SET);
		self->wrong_errno += errno != error;
		sum = add_across_call(sum, step);
		self->wrong_vector += (sum[0] != 2 * self->turns * self->index) | (sum[1] != -sum[0]);
		self->wrong_tls += own != self->turns * self->index;
		added++;
		while (!atomic_compare_exchange_weak(&swapped, &before, before + 1))
			;
	} while (!stop);
	return NULL;
}

CASE(threads)
{
	static struct worker workers[THREADS];
	long turns = 0;

	for (int i = 0; i < THREADS; i++) {
		workers[i].index = i + 1;
		workers[i].thread = start_thread(work, &workers[i]);
	}
	sit_out_phase("working");
	stop = true;
	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		pthread_join(worker->thread, NULL);
		turns += worker->turns;
		printf("thread %ld: %ld wrong in TLS, %ld in errno, %ld in vectors\n", worker->index, worker->wrong_tls,
		       worker->wrong_errno, worker->wrong_vector);
	}
	printf("%ld additions and %ld swaps lost\n", turns - added, turns - swapped);
}

static void tell_child(int signal, siginfo_t *info __attribute__((unused)), void *context __attribute__((unused)))
{
	kill(child, signal);
}

/* The path between two calls is far longer than what the service takes in after one miss. */
ONE_PATH static void go_far_through_phase(const char *name)
{
	for (begin_phase(name); !told; seek(0))
		__asm__ volatile(".rept 4000; add $1, %%eax; .endr" : : : "eax", "cc");
}

CASE(long_path)
{
	go_far_through_phase("far");
}

CASE(fork)
{
	sigset_t all, before;
	int status;

	seek_through_phase("parent");
	/* The child's phase may be ended before the parent is ready to pass that on. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	child = must(fork(), "fork");
	if (child)
		handle(SIGUSR1, tell_child, SA_RESTART);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (!child) {
		seek_through_phase("child");
		exit(7);
	}
	must(waitpid(child, &status, 0), "waitpid");
	printf("the child's status is %#x\n", status);
	signal(SIGUSR1, on_told);
	seek_through_phase("parent again");
}

CASE(plain)
{
	seek_through_phase("seeking");
}

CASE(exec)
{
	seek_through_phase("before exec");
	execl("/proc/self/exe", "awkward", "plain", seconds_argument, NULL);
	err(1, "exec");
}

/* No path from one call to the next avoids an instruction that serialises the CPU. */
CASE(serialising)
{
	long wrong = 0;

	begin_phase("seeking");
	for (long offset = 0; !told; offset++) {
		wrong += seek(offset) != offset;
		asm volatile("xor %%eax, %%eax; cpuid" ::: "rax", "rbx", "rcx", "rdx");
	}
	printf("%ld wrong results\n", wrong);
}
