// SPDX-License-Identifier: MIT
/*
 * A section that tries something that it cannot do on the combiner is sent home: it finishes on
 * its own thread, still holding the lock.
 */
#include "support.h"

#include <setjmp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t waiter_id;
static atomic_bool holder_returned;

static bool finish_at_home(void)
{
	CHECK(!away());
	EQUAL(try_elsewhere(MUTEX, &mutex), EBUSY);
	return !pthread_mutex_unlock(&mutex);
}

static void play_sent_home(const struct scene *scene)
{
	play(scene);
	EQUAL(total(COUNT_SENT_HOME) > 0, policy_delegates());
	OK(try_elsewhere(MUTEX, &mutex));
}

static void note_id(void)
{
	waiter_id = gettid();
}

/*
 * Makes the call without glibc, and with a value in a vector register that the kernel would
 * preserve.
 */
static bool ask_for_id(void)
{
	register double kept __asm__("xmm7") = 0.1;
	long id = SYS_gettid;

	__asm__ volatile("syscall" : "+a"(id), "+x"(kept) : : "rcx", "r11", "memory");
	CHECK(kept == 0.1);
	EQUAL(id, waiter_id);
	return finish_at_home();
}

CASE(system_call)
{
	play_sent_home(&(struct scene){ .lock = &mutex, .prepare = note_id, .section = ask_for_id });
}

static void block_every_signal(void)
{
	sigset_t all;

	sigfillset(&all);
	OK(pthread_sigmask(SIG_SETMASK, &all, NULL));
}

CASE(system_call_with_every_signal_blocked)
{
	block_every_signal();
	system_call();
}

CASE(system_call_after_blocking_through_syscall)
{
	system_call();
	OK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(long){ -1 }, NULL, 8));
	system_call();
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* A trapped call would be fatal if the kernel itself were told to ignore the signal. */
CASE(system_call_with_sigsys_ignored)
{
	system_call();
	OK(sigignore(SIGSYS));
	system_call();
}

static int ends[2];

static bool read_from_holder(void)
{
	char byte;

	EQUAL(read(ends[0], &byte, 1), 1);
	EQUAL(byte, 'x');
	return finish_at_home();
}

static void write_to_waiter(void)
{
	EQUAL(write(ends[1], "x", 1), 1);
}

/* In this case and the next two, the section waits for what its combiner does after unlocking. */
CASE(blocking_call)
{
	OK(pipe(ends));
	play_sent_home(&(struct scene){ .lock = &mutex, .section = read_from_holder, .released = write_to_waiter });
}

static bool spin_for_holder(void)
{
	SPIN_UNTIL(holder_returned);
	return finish_at_home();
}

static void announce_return(void)
{
	holder_returned = true;
}

CASE(endless_section)
{
	play_sent_home(&(struct scene){ .lock = &mutex, .section = spin_for_holder, .released = announce_return });
}

static int inner_type;
static union any_lock inner_lock;

static bool take_inner(void)
{
	OK(lock_types[inner_type].lock(&inner_lock));
	CHECK(holder_returned);
	OK(lock_types[inner_type].unlock(&inner_lock));
	return finish_at_home();
}

static void release_inner(void)
{
	holder_returned = true;
	OK(lock_types[inner_type].unlock(&inner_lock));
}

/* A recursive lock must not take the section for its combiner, which owns it. */
CASE(inner_lock_held_by_the_combiner)
{
	for (inner_type = 0; inner_type < LOCK_TYPES; inner_type++) {
		holder_returned = false;
		init_lock(inner_type, &inner_lock);
		OK(lock_types[inner_type].lock(&inner_lock));
		play_sent_home(&(struct scene){ .lock = &mutex, .section = take_inner, .released = release_inner });
		OK(lock_types[inner_type].destroy(&inner_lock));
	}
}

static __thread char alternate_stack[64 * 1024];
static volatile char *page;
static volatile int faults;
static sigjmp_buf recovery;

static void use_alternate_stack(void)
{
	OK(sigaltstack(&(stack_t){ .ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack) }, NULL));
}

static void on_fault(int number, siginfo_t *info, void *)
{
	CHECK(!away() && pthread_equal(pthread_self(), waiter));
	CHECK((uintptr_t)__builtin_frame_address(0) - (uintptr_t)alternate_stack < sizeof(alternate_stack));
	faults++;
	if (number != SIGSEGV)
		siglongjmp(recovery, 1);
	CHECK(info->si_addr == page && info->si_code == SEGV_ACCERR);
	OK(mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE));
}

static void play_fault(int number, bool (*section)(void))
{
	faults = 0;
	use_alternate_stack();
	OK(sigaction(number, &(struct sigaction){ .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK }, NULL));
	play_sent_home(&(struct scene){ .lock = &mutex, .prepare = use_alternate_stack, .section = section });
	EQUAL(faults, 1);
}

static bool touch_page(void)
{
	*page = 7;
	return finish_at_home();
}

CASE(repaired_fault)
{
	page = map_page(PROT_NONE, MAP_PRIVATE);
	play_fault(SIGSEGV, touch_page);
	EQUAL(*page, 7);
}

static void unblock_and_use_alternate_stack(void)
{
	OK(pthread_sigmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL));
	use_alternate_stack();
}

CASE(fault_on_a_combiner_that_blocks_it)
{
	page = map_page(PROT_NONE, MAP_PRIVATE);
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK }, NULL));
	play_sent_home(&(struct scene){
		.lock = &mutex, .prepare = unblock_and_use_alternate_stack, .queued = block_every_signal, .section = touch_page });
	EQUAL(faults, 1);
}

/* The second and third batch must not trust what the first learnt about the mask. */
CASE(mask_changes_between_batches)
{
	static sigjmp_buf with_all_blocked;
	static int round;

	block_every_signal();
	if (!sigsetjmp(with_all_blocked, true))
		OK(pthread_sigmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL));
	for (;;) {
		system_call();
		if (++round == 1)
			siglongjmp(with_all_blocked, 1);
		if (round == 3)
			return;
		block_every_signal();
	}
}

/* Saving the signal mask would be a system call. */
static bool run_bad_instruction(void)
{
	if (!sigsetjmp(recovery, false))
		__asm__ volatile("ud2");
	return finish_at_home();
}

/* Unlike a fault, a trap does not happen again when the section resumes. */
static bool run_breakpoint(void)
{
	if (!sigsetjmp(recovery, false))
		__asm__ volatile("int3");
	return finish_at_home();
}

CASE(jump_out_of_a_fault)
{
	play_fault(SIGILL, run_bad_instruction);
	play_fault(SIGTRAP, run_breakpoint);
}

static void crash(void)
{
	page = map_page(PROT_NONE, MAP_PRIVATE);
	play(&(struct scene){ .lock = &mutex, .section = touch_page });
}

CASE(fatal_fault)
{
	EQUAL(join_process(spawn_process(crash)), -SIGSEGV);
}

static pthread_key_t key;
static int destructors;

static void unlock_in_destructor(void *)
{
	destructors++;
	EQUAL(gettid(), waiter_id);
	finish_at_home();
}

static bool return_from_thread(void)
{
	return !pthread_setspecific(key, &key);
}

static bool exit_thread(void)
{
	return_from_thread();
	pthread_exit(NULL);
}

CASE(thread_exit)
{
	OK(pthread_key_create(&key, unlock_in_destructor));
	play_sent_home(&(struct scene){ .lock = &mutex, .prepare = note_id, .section = return_from_thread });
	play_sent_home(&(struct scene){ .lock = &mutex, .prepare = note_id, .section = exit_thread });
	EQUAL(destructors, 2);
}

static void ignore_signal(int)
{
}

static void signal_the_combiner(void)
{
	OK(pthread_kill(holder, SIGSYS));
}

static bool call_as_the_signal_comes(void)
{
	static int delay;

	cue();
	spin_for(delay++ % 40 * 100);
	return ask_for_id();
}

/* The kernel drops a trap's SIGSYS if another is pending, and still does not make the call. */
CASE(system_call_while_sigsys_is_pending)
{
	OK(sigaction(SIGSYS, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
	for (int i = 0; i < 200; i++)
		play(&(struct scene){
			.lock = &mutex, .prepare = note_id, .section = call_as_the_signal_comes,
			.interfere = signal_the_combiner, .provokes = REASONS(SYSTEM_CALLS, LONG_SECTIONS) });
}

/* If the kernel has no space to queue it, the signal that recalls a section has no value. */
CASE(recall_without_signal_queue)
{
	OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){ 0, 0 }));
	play(&(struct scene){ .lock = &mutex, .section = spin_for_holder, .released = announce_return });
}
