// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finds out who waits for a lock and who holds it.
 *
 * The scheduler's tracepoints show a thread going to sleep in a futex call, and the thread
 * that wakes it, at no cost to other system calls. For the kernel's locks, locks.bpf.c has
 * the totals, and this probe adds sampled stacks. A timer samples the running threads, for
 * the spinning that no tracepoint sees.
 */
#include "wait_output.h"
#include "wait_threads.h"

#define SYS_FUTEX		202
#define FUTEX_COMMAND		0x7f
#define FUTEX_PRIVATE		0x80
#define FUTEX_WAIT		0
#define FUTEX_LOCK_PI		6
#define FUTEX_WAIT_BITSET	9
#define FUTEX_WAIT_REQUEUE_PI	11
#define FUTEX_LOCK_PI2		13

#define PLACE_BITS		16
#define IDLE_PATH_BITS		18
/* The stack at a place is copied again after this long, since two stacks can share a place. */
#define REFRESH_NS		20000000
#define IDLE_REFRESH_NS		1000000000
/* The low bits of a kernel mutex's owner are flags. This one says that some waiter sleeps. */
#define MUTEX_FLAGS		0x07
#define MUTEX_HAS_SLEEPERS	0x01
/* A spinlock's wait that is older than this must have ended unseen. */
#define STALE_SPIN_NS		1000000000

/* A place is a path and a futex word. */
struct place {
	__u64 hash;
	__u64 copied_ns;
};

MAP(places, BPF_MAP_TYPE_ARRAY, 1 << PLACE_BITS, __u32, struct place);
/* The iterator can be preempted, so it must not use a CPU's record. */
MAP(iterator_record, BPF_MAP_TYPE_ARRAY, 1, __u32, struct stack_record);

/* User space notes here the low half of each path on which threads wait only for work. */
__u32 idle_paths[1 << IDLE_PATH_BITS];
/* User space raises these when there are too many waits to report each; see pick(). */
__u32 wait_shift, idle_shift;
/* The number of stacks that the iterator may still copy in this pass. */
__s32 iterator_stacks;

/* These make the skeleton declare the types. */
const struct wait_record *unused_wait;
const struct blame_record *unused_blame;

static __always_inline bool is_idle(const struct futex_wait *futex)
{
	return idle_paths[futex->path >> (64 - IDLE_PATH_BITS)] == (__u32)futex->path;
}

static __always_inline bool waits_on_futex(struct pt_regs *regs)
{
	const __u32 waiting = 1 << FUTEX_WAIT | 1 << FUTEX_LOCK_PI | 1 << FUTEX_WAIT_BITSET |
			      1 << FUTEX_WAIT_REQUEUE_PI | 1 << FUTEX_LOCK_PI2;

	return regs->orig_ax == SYS_FUTEX && waiting >> (regs->si % 32) & 1;
}

/* An interrupt's handler may be the one that wakes a thread, whatever task is running. */
static __always_inline bool wakes_futex(struct pt_regs *regs, const struct futex_wait *futex)
{
	/* Two processes can map a shared futex at different addresses. */
	return regs->orig_ax == SYS_FUTEX && !waits_on_futex(regs) &&
	       (regs->di - futex->address) % PAGE_BYTES == 0;
}

static __always_inline void read_futex_call(struct futex_wait *futex, struct task_struct *task,
					    bool is_repeated)
{
	struct pt_regs *regs = user_registers(task);
	__u32 command = regs->si & FUTEX_COMMAND, value = regs->dx, traits = 0;

	if (command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2)
		traits = PRIORITY_INHERITING;
	else if (value == 2)
		traits = TWO;
	else if (value >> 30 == 2)
		traits = TOP_BIT;
	if (traits && is_repeated)
		traits |= REPEATED;
	if (command == FUTEX_WAIT)
		traits |= PLAIN;

	futex->address = regs->di;
	futex->traits = traits;
	futex->thread = task->pid;
	/* Threads' stacks start at the same offset in a page, so threads and forks share paths. */
	futex->path = mix(mix(mix(mix(task->mm->start_stack) + task->mm->end_code) ^ regs->ip) +
			  (regs->sp % PAGE_BYTES << 8 | traits));
}

static __always_inline void begin_futex_wait(struct thread *thread, struct task_struct *task,
					     __u64 now)
{
	struct pt_regs *regs = user_registers(task);
	__u64 process = regs->si & FUTEX_PRIVATE ? mix(task->tgid) : 0;
	bool is_repeated = thread->was_woken && thread->futex.address == regs->di &&
			   thread->futex_value == (__u32)regs->dx;

	read_futex_call(&thread->futex, task, is_repeated);
	thread->futex_value = regs->dx;
	thread->was_woken = false;
	thread->futex_since_ns = now;
	thread->counted_ns = now;
	/* A pthread rwlock has one word for its writers and the next for its readers. */
	enqueue(thread, (process ^ regs->di) | 7, now);
}

static __always_inline struct place *place_at(__u64 path, __u64 word, __u64 *hash)
{
	*hash = mix(path ^ word);
	return slot(&places, *hash, 0, PLACE_BITS);
}

static __always_inline struct place *place_of(const struct futex_wait *futex, __u64 *hash)
{
	return place_at(futex->path, is_idle(futex) ? 0 : futex->address, hash);
}

/*
 * A wait for a lock can share its path with waits for work. If those were seen first, only its
 * word tells it from them. Returns the place of a word whose stack should be copied, or NULL.
 */
static __always_inline struct place *unseen_word(const struct futex_wait *futex, __u64 *hash,
						 __u64 now)
{
	struct place *place = place_at(futex->path, futex->address, hash);
	struct cpu_state *cpu;

	if (!place || place->hash == *hash)
		return NULL;
	if (can_afford(IDLE_WORDS, true, now))
		return place;
	cpu = only_entry(&cpu_states);
	if (cpu)
		cpu->unexamined++;
	return NULL;
}

static __always_inline void offer_waiter_stack(void *context, struct thread *thread, __u64 now)
{
	bool is_useful = !is_idle(&thread->futex), is_new, is_due;
	struct stack_record *record;
	struct place *place;
	__u64 hash;

	place = place_of(&thread->futex, &hash);
	if (!place)
		return;
	is_new = place->hash != hash;
	is_due = is_new || now - place->copied_ns >= (is_useful ? REFRESH_NS : IDLE_REFRESH_NS);
	if (!is_due || !can_afford(FUTEX_WAITERS, is_new && is_useful, now))
		place = is_useful ? NULL : unseen_word(&thread->futex, &hash, now);
	if (!place)
		return;
	record = begin_stack(FUTEX_WAITER, 0);
	if (!record)
		return;
	record->futex = thread->futex;
	if (send_stack(context, record))
		*place = (struct place){ .hash = hash, .copied_ns = now };
}

/* Describes the part of a futex wait from @from_ns to @now. Returns whether to report it. */
static __always_inline bool measure_wait(struct wait_record *record, struct thread *thread,
					 struct task_struct *task, __u64 from_ns, __u64 now)
{
	if (!from_ns || from_ns >= now)
		return false;
	record->ns = now - from_ns;
	record->weight_ns = pick(record->ns, is_idle(&thread->futex) ? idle_shift : wait_shift);
	if (!record->weight_ns)
		return false;
	record->type = FUTEX_WAIT_TIME;
	record->futex = thread->futex;
	/* The thread may have begun its next wait on another CPU. */
	record->whole_ns = now - (thread->futex_since_ns < from_ns ? thread->futex_since_ns : from_ns);
	record->depth = thread->depth;
	record->cpu = bpf_get_smp_processor_id();
	describe(&record->who, task);
	return true;
}

/* A wait ends when the thread has a CPU again, which is how the thread itself would time it. */
static __always_inline void switch_in(void *context, struct task_struct *task, __u64 now)
{
	struct wait_record record = { .has_ended = true };
	struct thread *thread = find_thread(task->pid);
	__u64 from_ns;

	if (!thread)
		return;
	thread->off_until_ns = now;
	if (!thread->counted_ns)
		return;
	from_ns = __sync_lock_test_and_set(&thread->counted_ns, 0);
	dequeue(thread, now);
	if (measure_wait(&record, thread, task, from_ns, now))
		send(context, &record, sizeof(record));
}

static __always_inline void switch_out(void *context, struct task_struct *task, bool is_runnable,
				       __u32 state, __u64 now)
{
	struct pt_regs *regs = user_registers(task);
	bool sleeps_on_futex = !is_runnable && state & TASK_INTERRUPTIBLE && waits_on_futex(regs);
	struct thread *thread = claim_thread(task);

	if (!thread) {
		if (sleeps_on_futex)
			count_lost();
		return;
	}
	begin_off_cpu(thread, task, regs, is_runnable, now);
	if (sleeps_on_futex) {
		begin_futex_wait(thread, task, now);
		offer_waiter_stack(context, thread, now);
	} else if (thread->counted_ns) {
		/* The iterator began this wait just as the thread woke from it. */
		thread->counted_ns = 0;
		dequeue(thread, now);
	}
}

TRACEPOINT(sched_switch)
{
	struct task_struct *from = (void *)args[1], *to = (void *)args[2];
	bool was_preempted = args[0], leaves = from->pid && in_workload(from);
	bool arrives = to->pid && in_workload(to);
	__u32 state = args[3];
	struct thread *thread;
	__u64 now;

	if (!leaves && !arrives && !(state & TASK_DEAD))
		return 0;
	now = bpf_ktime_get_ns();
	if (arrives)
		switch_in(args, to, now);
	if (state & TASK_DEAD) {
		thread = find_thread(from->pid);
		if (thread)
			forget_thread(thread, now);
	} else if (leaves) {
		switch_out(args, from, was_preempted || !state, state, now);
	}
	return 0;
}

/* Blames the running task, which is waking @waiter. Returns a record to send, if it is sampled. */
static __always_inline struct stack_record *blame_waker(struct thread *waiter, __u64 key,
							enum record_type type, enum budget budget,
							__u64 now)
{
	__u64 since_ns, held_since_ns, blame_ns, weight_ns;
	struct queue *queue = queue_of(key);
	struct stack_record *record;

	if (!queue)
		return NULL;
	since_ns = queue->unblamed_since_ns;
	/* A thread that barged in may have been doing anything until a waiter found the lock held. */
	held_since_ns = queue->first_arrival_ns;
	if (queue->last_woken == running_task()->pid || held_since_ns < since_ns)
		held_since_ns = since_ns;
	queue->last_woken = waiter->id;

	blame_ns = take_blame(queue, now);
	weight_ns = sample(&queue->holders, blame_ns, now);
	if (!weight_ns || held_since_ns >= now || !can_afford(budget, weight_ns >= URGENT_NS, now))
		return NULL;
	record = begin_stack(type, weight_ns);
	if (record) {
		record->hold.blame_ns = blame_ns;
		record->hold.ns = now - since_ns;
		record->hold.handover_ns = held_since_ns - since_ns;
		explain_hold(&record->hold, held_since_ns);
	}
	return record;
}

/* The thread that wakes a lock's waiter is the one that has just released the lock. */
TRACEPOINT(sched_waking)
{
	struct task_struct *waiter = (void *)args[0], *waker = running_task();
	struct stack_record *record;
	struct thread *thread;
	__u64 now, key;

	thread = in_workload(waiter) ? find_thread(waiter->pid) : NULL;
	key = thread ? thread->queued_on : 0;
	if (!key)
		return 0;
	now = bpf_ktime_get_ns();

	if (thread->counted_ns) {
		thread->was_woken = wakes_futex(user_registers(waker), &thread->futex);
		record = thread->was_woken && !is_idle(&thread->futex) ?
			blame_waker(thread, key, FUTEX_HOLDER, FUTEX_HOLDERS, now) : NULL;
		if (record) {
			record->futex = thread->futex;
			send_stack(args, record);
		}
		dequeue(thread, now);
	} else {
		record = waker->pid ?
			blame_waker(thread, key, KERNEL_HOLDER, KERNEL_HOLDERS, now) : NULL;
		if (record) {
			describe_lock(record, waiter, thread->lock, thread->lock_flags);
			add_kernel_stack(args, record);
			send_stack(args, record);
		}
	}
	/* If the thread now takes the lock, its hold begins with a wait for a CPU. */
	thread->off_since_ns = now;
	thread->off_cause = WAKING;
	return 0;
}

static __always_inline __u64 mutex_owner(__u64 mutex)
{
	__u64 owner;

	bpf_probe_read_kernel(&owner, sizeof(owner), (void *)mutex);
	return owner;
}

/* No wake-up shows the holder of a mutex whose waiters spin, so the timer looks out for it. */
static __always_inline void mark_mutex_holder(__u64 mutex)
{
	struct task_struct *owner = (void *)(mutex_owner(mutex) & ~MUTEX_FLAGS);
	struct thread *holder = owner ? find_thread(BPF_CORE_READ(owner, pid)) : NULL;

	if (holder && holder->wanted_mutex != mutex)
		holder->wanted_mutex = mutex;
}

/* Returns the number of threads that spin on a mutex which the running task holds. */
static __always_inline __u16 spinners_behind(struct thread *thread)
{
	struct queue *queue = thread->wanted_mutex ? queue_of(thread->wanted_mutex) : NULL;
	__u64 owner = queue ? mutex_owner(thread->wanted_mutex) : 0;

	if (!queue || owner & MUTEX_HAS_SLEEPERS || (owner & ~MUTEX_FLAGS) != bpf_get_current_task())
		return 0;
	return queue->tally;
}

TRACEPOINT(contention_begin)
{
	struct task_struct *task = running_task();
	__u64 lock = args[0], flags = (__u32)args[1], now;
	struct thread *thread;
	struct cpu_state *cpu;
	struct queue *queue;

	if (!in_workload(task))
		return 0;
	now = bpf_ktime_get_ns();

	if (may_sleep(flags)) {
		thread = claim_thread(task);
		/* A mutex's waiter comes here again each time that it starts or stops spinning. */
		if (!thread || thread->lock == lock)
			return 0;
		thread->lock_since_ns = now;
		thread->lock_flags = flags;
		thread->lock = lock;
		enqueue(thread, lock, now);
		if (flags & LCB_F_MUTEX)
			mark_mutex_holder(lock);
		return 0;
	}

	cpu = only_entry(&cpu_states);
	if (!cpu)
		return 0;
	if (cpu->spinning.lock) {
		/* This is an interrupt's wait, or that for the spinlock inside an rwlock. */
		if (now - cpu->spinning.since_ns < STALE_SPIN_NS)
			return 0;
		queue = queue_of(cpu->spinning.lock);
		if (queue)
			leave_queue(queue, cpu->spinning.since_ns);
	}
	queue = queue_of(lock);
	if (queue) {
		cpu->spinning = (struct spinlock_wait){ .lock = lock, .since_ns = now, .flags = flags };
		join_queue(queue, now);
	}
	return 0;
}

/*
 * Nothing is traced when a spinlock is released. But if a waiter gets the lock while others
 * still wait, it is the holder until the next of them gets it.
 */
static __always_inline void blame_last_spinner(void *context, struct queue *queue, __u64 now)
{
	struct blame_record record = { .type = SPINLOCK_BLAME, .stack_id = queue->holder_stack };

	record.hold.ns = now - queue->unblamed_since_ns;
	record.hold.blame_ns = take_blame(queue, now);
	record.weight_ns = record.hold.blame_ns * queue->holder_scale;
	queue->holder_stack = 0;
	if (record.stack_id && (__s64)record.hold.ns > 0)
		send(context, &record, sizeof(record));
}

TRACEPOINT(contention_end)
{
	struct task_struct *task = running_task();
	__u64 lock = args[0], now, ns, weight_ns;
	struct stack_record *record;
	struct thread *thread;
	struct cpu_state *cpu;
	struct queue *queue;
	__u32 flags, id;

	cpu = in_workload(task) ? only_entry(&cpu_states) : NULL;
	queue = cpu ? queue_of(lock) : NULL;
	if (!queue)
		return 0;
	now = bpf_ktime_get_ns();

	if (cpu->spinning.lock == lock) {
		ns = now - cpu->spinning.since_ns;
		flags = cpu->spinning.flags;
		blame_last_spinner(args, queue, now);
		leave_queue(queue, now);
		cpu->spinning.lock = 0;
	} else {
		thread = find_thread(task->pid);
		if (!thread || thread->lock != lock)
			return 0;
		ns = now - thread->lock_since_ns;
		flags = thread->lock_flags;
		if (flags & LCB_F_MUTEX)
			thread->wanted_mutex = lock;
		/* A waiter that won by spinning was not woken, so no release is to blame. */
		if (thread->off_until_ns < thread->lock_since_ns)
			take_blame(queue, now);
		dequeue(thread, now);
		thread->lock = 0;
	}

	weight_ns = sample(&queue->waiters, ns, now);
	if (!weight_ns || !can_afford(KERNEL_WAITERS, weight_ns >= URGENT_NS, now))
		return 0;
	record = begin_stack(KERNEL_WAITER, weight_ns);
	if (!record)
		return 0;
	describe_lock(record, task, lock, flags);
	add_kernel_stack(args, record);
	id = send_stack(args, record);
	if (!may_sleep(flags) && (__u16)queue->tally) {
		queue->holder_stack = id;
		queue->holder_scale = weight_ns / ns;
	}
	return 0;
}

SEC("perf_event")
int sample_cpu(void *context)
{
	struct task_struct *task = running_task();
	struct pt_regs *regs = user_registers(task);
	struct stack_record *record;
	struct thread *thread;
	struct cpu_state *cpu;
	__u16 spinners;

	cpu = task->pid && in_workload(task) ? only_entry(&cpu_states) : NULL;
	if (!cpu)
		return 0;
	/* The tracepoints have this time already. */
	thread = find_thread(task->pid);
	if (cpu->spinning.lock || (thread && thread->lock))
		return 0;

	spinners = thread ? spinners_behind(thread) : 0;
	record = begin_stack(spinners ? HOLDER_SAMPLE : CPU_SAMPLE, spinners);
	if (!record)
		return 0;
	if (thread && spinners)
		describe_lock(record, task, thread->wanted_mutex, LCB_F_MUTEX);
	if (waits_on_futex(regs))
		read_futex_call(&record->futex, task, false);
	bpf_probe_read_user(record->code, CODE_BYTES, (void *)regs->ip - CODE_BYTES / 2);
	add_kernel_stack(context, record);
	send_stack(context, record);
	return 0;
}

static __always_inline void write_stack(struct seq_file *output, struct stack_record *record,
					struct task_struct *task)
{
	iterator_stacks--;
	bpf_seq_write(output, record, copy_user_stack(record, task, false));
}

static __always_inline void report_futex_sleeper(struct seq_file *output, struct thread *thread,
						 struct task_struct *task, __u64 now)
{
	struct stack_record *stack = only_entry(&iterator_record);
	__u64 from_ns = thread->counted_ns, bytes = 0, hash;
	struct wait_record record = {};
	struct place *place;
	bool is_new, is_ours;

	if (!from_ns)
		begin_futex_wait(thread, task, now);

	place = place_of(&thread->futex, &hash);
	is_new = stack && place && place->hash != hash && iterator_stacks > 0;
	if (is_new) {
		start_record(stack, FUTEX_WAITER, task, 0);
		stack->futex = thread->futex;
		write_stack(output, stack, task);
	}
	/* If the wait has ended meanwhile, its end has reported this time. */
	is_ours = from_ns && from_ns < now &&
		  __sync_val_compare_and_swap(&thread->counted_ns, from_ns, now) == from_ns;
	if (is_ours && measure_wait(&record, thread, task, from_ns, now))
		bytes = sizeof(record);

	/* If the output is full, the kernel drops all of this and shows us the task again. */
	if (bpf_seq_write(output, &record, bytes))
		__sync_val_compare_and_swap(&thread->counted_ns, now, from_ns ?: now);
	else if (is_new)
		*place = (struct place){ .hash = hash, .copied_ns = now };
}

/*
 * Reports the waits that are under way. User space runs this at the start, to learn of the
 * threads that are asleep already, and at the end of each period.
 */
SEC("iter.s/task")
int report_sleepers(struct bpf_iter__task *context)
{
	struct stack_record *stack = only_entry(&iterator_record);
	struct seq_file *output = context->meta->seq;
	struct task_struct *task = context->task;
	__u64 now = bpf_ktime_get_ns();
	struct thread *thread;

	if (!task || !stack ||  !in_workload(task))
		return 0;

	thread = find_thread(task->pid);
	if (thread && thread->lock && !thread->counted_ns) {
		if (!task->__state || iterator_stacks <= 0 ||
		    (__s64)(now - thread->lock_since_ns) < URGENT_NS)
			return 0;
		start_record(stack, KERNEL_WAITER, task, now - thread->lock_since_ns);
		describe_lock(stack, task, thread->lock, thread->lock_flags);
		bpf_get_task_stack(task, stack->kernel_frames, sizeof(stack->kernel_frames), 0);
		write_stack(output, stack, task);
	} else if (task->__state & TASK_INTERRUPTIBLE && waits_on_futex(user_registers(task))) {
		thread = claim_thread(task);
		if (thread)
			report_futex_sleeper(output, thread, task, now);
	}
	return 0;
}
