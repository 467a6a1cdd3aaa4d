// SPDX-License-Identifier: MIT
/* A loop runs under a seccomp filter that allows every call but a marked one, in the middle of a run. */
#include "awkward.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/user.h>
#include <ucontext.h>

/* A call is marked by having this as its second argument. */
#define MARK 0x5ecc0
#define ANSWER 42
#define LOGGED_CALLS 3
#define VISITS 200

static int listener;
static atomic_bool marking;
static atomic_long survivors, notices, wrong_notices;

/* The filter applies to this thread, and to those that it starts. */
static int filter_marked(uint32_t action, unsigned int flags)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
	return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "seccomp");
}

/* Makes a run of calls. Returns the result of the middle one, and where that left the file. */
ONE_PATH static long run(bool marked, long *position)
{
	long results[2 * RUN_UP + 1];

	for (long call = 0; call <= 2 * RUN_UP; call++) {
		long offset = (call == RUN_UP) * marked * MARK;
		long result = lseek(scratch, offset, (call == RUN_UP + 1) * SEEK_CUR);

		results[call] = result - (result < 0) * (errno - 1);
	}
	*position = results[RUN_UP + 1];
	return results[RUN_UP];
}

static void warm_up(void)
{
	long position;

	for (begin_phase("unmarked"); !told;)
		run(false, &position);
}

/* Returns the number of marked calls. */
static long observe_marked(void)
{
	long result, position, calls = 0;

	warm_up();
	begin_phase("marked");
	do {
		result = run(true, &position);
		observe("the call gave %ld, and left the file at %ld", result, position);
		calls++;
	} while (!told);
	return calls;
}

CASE(filter_errno)
{
	filter_marked(SECCOMP_RET_ERRNO | EDOM, 0);
	observe_marked();
}

CASE(filter_no_tracer)
{
	filter_marked(SECCOMP_RET_TRACE, 0);
	observe_marked();
}

/* Makes the filters so slow that a tracer is likely to arrive while they run. */
static void add_slow_filter(void)
{
	static struct sock_filter filter[BPF_MAXINSNS];

	for (int i = 0; i < BPF_MAXINSNS - 1; i++)
		filter[i] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0]));
	filter[BPF_MAXINSNS - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){ BPF_MAXINSNS, filter }), "seccomp");
}

/*
 * Attaches, changes the child's next marked call to one that gives our pid, and leaves. Returns
 * whether rax was as at any entry.
 */
static bool change_one_call(pid_t child, bool is_chained)
{
	struct user_regs_struct registers;

	must(ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_TRACESECCOMP), "PTRACE_SEIZE");
	must(waitpid(child, NULL, 0), "waitpid");
	must(ptrace(PTRACE_GETREGS, child, 0, &registers), "PTRACE_GETREGS");
	registers.orig_rax = is_chained ? SYS_getppid : SYS_getpgid;
	/* A call that cannot be chained is filtered once more, so it must lose its mark. */
	if (!is_chained)
		registers.rdi = registers.rsi = 0;
	must(ptrace(PTRACE_SETREGS, child, 0, &registers), "PTRACE_SETREGS");
	must(ptrace(PTRACE_DETACH, child, 0, 0), "PTRACE_DETACH");
	return (long)registers.rax == -ENOSYS;
}

/* A tracer keeps arriving at a child whose every other call is marked, and fails while there is none. */
CASE(filter_arriving_tracer)
{
	struct {
		atomic_long changed, wrong;
	} *seen = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t parent = getpid(), child;
	long visits, odd_entries = 0;

	must(setpgid(0, 0), "setpgid");
	child = must(fork(), "fork");
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		filter_marked(SECCOMP_RET_TRACE, 0);
		add_slow_filter();
		/* On some kernels, a call is chained only once it has been made natively. */
		getppid();
		for (;;) {
			long result;

			seek(0);
			result = seek(MARK);
			seen->wrong += (result != parent) & (result != -1);
			seen->changed += result == parent;
		}
	}
	sit_out_phase("alone");
	begin_phase("visited");
	for (visits = 0; visits < VISITS || !told; visits++) {
		odd_entries += !change_one_call(child, visits % 2);
		do
			usleep(2000);
		while (seen->changed + seen->wrong <= visits);
	}
	printf("%ld odd entries, %ld wrong results, and %ld changes too many\n", odd_entries, seen->wrong, seen->changed - visits);
	kill(child, SIGKILL);
}

/* The program's result then says whether the signal described the call. */
static void answer_trap(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	bool is_right = signal == SIGSYS && info->si_errno == 7 && info->si_syscall == SYS_lseek &&
			info->si_call_addr == (void *)registers[REG_RIP] && registers[REG_RCX] == registers[REG_RIP] &&
			registers[REG_RAX] == SYS_lseek && registers[REG_RSI] == MARK;

	registers[REG_RAX] = is_right ? ANSWER : -EILSEQ;
}

CASE(filter_trap)
{
	handle(SIGSYS, answer_trap, 0);
	filter_marked(SECCOMP_RET_TRAP | 7, 0);
	observe_marked();
}

CASE(filter_log)
{
	long position;

	filter_marked(SECCOMP_RET_LOG, 0);
	warm_up();
	for (int call = 0; call < LOGGED_CALLS; call++)
		printf("the call gave %ld\n", run(true, &position));
}

static void answer_notice(unsigned int flags)
{
	struct seccomp_notif notice = {};
	struct seccomp_notif_resp answer;

	if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice))
		return;
	notices++;
	wrong_notices += notice.data.args[1] != MARK || *(uint16_t *)(notice.data.instruction_pointer - 2) != 0x050f;
	answer = (struct seccomp_notif_resp){ .id = notice.id, .val = flags ? 0 : ANSWER, .flags = flags };
	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

static void *supervise(void *flags)
{
	for (;;)
		answer_notice((long)flags);
	return NULL;
}

static void notify(long flags)
{
	long calls;

	listener = filter_marked(SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	start_thread(supervise, (void *)flags);
	calls = observe_marked();
	/* The signal that ends the phase may restart one call. */
	printf("%ld wrong notices; one for each call: %d\n", wrong_notices, notices == calls || notices == calls + 1);
}

CASE(filter_notify)
{
	notify(0);
}

CASE(filter_notify_continue)
{
	notify(SECCOMP_USER_NOTIF_FLAG_CONTINUE);
}

static void *run_once(void *marked)
{
	long position;

	run(marked, &position);
	survivors += !!marked;
	return NULL;
}

CASE(filter_kill_thread)
{
	filter_marked(SECCOMP_RET_KILL_THREAD, 0);
	warm_up();
	begin_phase("marked");
	do
		pthread_join(start_thread(run_once, "marked"), NULL);
	while (!told);
	printf("%ld threads survived\n", survivors);
}

/* The kernel kills the whole process for either action, since it has only one thread. */
static void kill_child(uint32_t action)
{
	atomic_bool *marked = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = must(fork(), "fork");
	long position;
	int status;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setrlimit(RLIMIT_CORE, &(struct rlimit){});
		filter_marked(action, 0);
		for (bool last = false; !last; run(last, &position))
			last = *marked;
		_exit(0);
	}
	sit_out_phase("unmarked");
	*marked = true;
	must(waitpid(child, &status, 0), "waitpid");
	printf("the child ended with %s\n", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "no signal");
}

CASE(filter_kill_process)
{
	kill_child(SECCOMP_RET_KILL_PROCESS);
}

CASE(filter_kill_last_thread)
{
	kill_child(SECCOMP_RET_KILL_THREAD);
}

/* A read is one of the calls that revert would otherwise interrupt and make again. */
static void *read_until_marked(void *unused)
{
	long left = RUN_UP, result;

	do {
		left -= marking;
		result = syscall(SYS_read, scratch, !left * MARK, 0);
	} while (left);
	printf("the call gave %ld\n", result);
	return unused;
}

CASE(asleep_in_filter)
{
	struct seccomp_notif notice = {};
	pthread_t thread;

	listener = filter_marked(SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	thread = start_thread(read_until_marked, NULL);
	sit_out_phase("awake");
	marking = true;
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice), "SECCOMP_IOCTL_NOTIF_RECV");
	sit_out_phase("asleep");
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){ .id = notice.id, .val = ANSWER }),
	     "the call was withdrawn");
	pthread_join(thread, NULL);
}
