// SPDX-License-Identifier: GPL-2.0-only
/*
 * Checks that this kernel's locks are what the policies take them for. No header says so, and a
 * version number does not either, since vendors backport changes.
 *
 * A private lock, the specimen, is made to wait in each of the kernel's ways. Its waits come
 * through the real hook, and are redirected and resumed as a policy's are. That needs the hook,
 * so each kind of lock is checked when its hook is first installed, before any plan uses it.
 * active.c serialises all the calls into this file.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/module.h>
#include <linux/workqueue.h>

#include "assumptions.h"
#include "frames.h"
#include "ron/pending.h"

/* No lock function leaves more frames than this above its slow path. */
#define MAX_FRAMES	4
/* A waiter that has not got to its next step after this long never will. */
#define PATIENCE	(20 * HZ)

struct lt_stock lt_stock __read_mostly;
union lt_specimen lt_specimen;

/* One wait for the specimen, and what was seen of it. */
static struct trial {
	enum lt_kind kind;
	unsigned int state;
	struct work_struct work;

	struct task_struct *waiter;	/* set last, once the hook has seen the wait */
	unsigned long slow_path, body, second_argument, caller;
	unsigned int frames;
	bool was_redirected, was_preemptible, became_owner;
	long result;
} trial;

/* The kinds that have passed, and the assumption that failed last. */
static unsigned long passed;
static const char *failed;

/* The locktune command shows the name as a sentence, without its underscores. */
#define holds(name, condition) note_verdict(#name, condition)

static bool note_verdict(const char *name, bool verdict)
{
	if (!verdict && !failed)
		WRITE_ONCE(failed, name);
	return verdict;
}

/* Runs in place of the slow path. */
static long wait_for_specimen(void *lock, unsigned long second, unsigned long third,
			      unsigned long fourth, unsigned long fifth, struct trial *sixth)
{
	trial.was_redirected = sixth == &trial;
	trial.was_preemptible = !preempt_count();
	trial.result = lt_resume(lock, second, third, fourth, fifth, trial.body);
	return trial.result;
}

/**
 * lt_observe_specimen() - Note how a wait for the specimen reached its slow path, and redirect it.
 * @ip: The address of the slow path's ftrace site.
 * @parent_ip: Its return address.
 * @fregs: The registers of the hooked call.
 */
void lt_observe_specimen(unsigned long ip, unsigned long parent_ip, struct ftrace_regs *fregs)
{
	struct lt_frame frame = lt_calling_frame(parent_ip, fregs);

	trial.slow_path = ip;
	trial.body = ftrace_regs_get_instruction_pointer(fregs);
	trial.second_argument = ftrace_regs_get_argument(fregs, 1);
	if (trial.kind == LT_SPINLOCK) {
		trial.caller = lt_spinlock_caller(parent_ip, fregs);
		/* Its holder is only pretended, since a real one would need a CPU of its own. */
		atomic_set(&lt_specimen.spinlock.raw_lock.val, 0);
	} else {
		for (; frame.ip && trial.frames < MAX_FRAMES; trial.frames++) {
			if (within_module(frame.ip, THIS_MODULE))
				break;
			lt_unwind_frame(&frame, NULL);
		}
		trial.caller = frame.ip;
	}
	lt_redirect(fregs, wait_for_specimen, &trial);
	/* Pairs with has_arrived(). */
	smp_store_release(&trial.waiter, current);
}

static bool has_arrived(void)
{
	/* Pairs with lt_observe_specimen(). */
	return smp_load_acquire(&trial.waiter);
}

static bool was_resumed(void)
{
	return holds(a_wait_can_be_redirected_from_its_slow_path, trial.was_redirected);
}

static bool caller_was_found(void)
{
	return holds(a_slow_path_can_be_unwound_to_the_caller_of_the_lock,
		     within_module(trial.caller, THIS_MODULE));
}

/* The kernel chose its slow path at boot. This calls it on a free lock, and so cannot hang. */
static bool check_spinning_path(struct qspinlock *word)
{
	bool was_taken;

	preempt_disable();
	queued_spin_lock_slowpath(word, 0);
	was_taken = atomic_read(&word->val) == _Q_LOCKED_VAL;
	queued_spin_unlock(word);
	preempt_enable();

#ifdef CONFIG_PARAVIRT_SPINLOCKS
	/* The ftrace site may follow an ENDBR. */
	lt_stock.spins_paravirtually =
		trial.slow_path - (unsigned long)__pv_queued_spin_lock_slowpath <= MCOUNT_INSN_SIZE;
#endif
	return holds(a_contended_spinlock_enters_the_hooked_slow_path, has_arrived()) && was_resumed() &&
	       holds(the_slow_path_takes_a_spinlock_by_its_locked_byte, was_taken) &&
	       holds(a_free_spinlock_is_zero, !atomic_read(&word->val));
}

static bool check_pending_bit(raw_spinlock_t *lock)
{
	struct qspinlock *word = &lock->raw_lock;
	bool was_claimed, is_kept;

	raw_spin_lock(lock);
	was_claimed = pending_claim(word);
	raw_spin_unlock(lock);
	is_kept = atomic_read(&word->val) == _Q_PENDING_VAL;

	if (!holds(a_held_spinlock_has_only_its_locked_byte_set, was_claimed) ||
	    !holds(unlocking_a_spinlock_leaves_its_pending_bit, is_kept))
		return false;
	if (holds(the_pending_bit_keeps_newcomers_from_a_spinlock, !raw_spin_trylock(lock)))
		return true;
	raw_spin_unlock(lock);
	return false;
}

static bool check_spinlock(void)
{
	raw_spinlock_t *lock = &lt_specimen.spinlock;

	raw_spin_lock_init(lock);
	trial = (struct trial){ .kind = LT_SPINLOCK };
	if (!check_spinning_path(&lock->raw_lock))
		return false;

	trial = (struct trial){ .kind = LT_SPINLOCK };
	atomic_set(&lock->raw_lock.val, _Q_LOCKED_VAL);
	pause_graph_tracing();
	raw_spin_lock(lock);
	raw_spin_unlock(lock);
	unpause_graph_tracing();
	lt_stock.bodies[LT_SPINLOCK] = trial.body;

	return holds(the_slow_path_is_given_the_spinlocks_value, (u32)trial.second_argument == _Q_LOCKED_VAL) &&
	       caller_was_found() && (lt_stock.spins_paravirtually || check_pending_bit(lock));
}

#ifdef HAVE_QUEUES
static long specimen_word(void)
{
	return atomic_long_read(trial.kind == LT_MUTEX ? &lt_specimen.mutex.owner : &lt_specimen.rwsem.count);
}

/* Whether the specimen looks as the fast path in queue/stock.c leaves it, apart from @flags. */
static bool is_owned_by_current(long flags)
{
	if (trial.kind == LT_MUTEX)
		return (specimen_word() & ~flags) == (long)current;
	return (specimen_word() & ~flags) == RWSEM_WRITER_LOCKED &&
	       (atomic_long_read(&lt_specimen.rwsem.owner) & ~flags) == (long)current;
}

static int take_specimen(unsigned int state)
{
	if (trial.kind == LT_RWSEM && state == TASK_KILLABLE)
		return down_write_killable(&lt_specimen.rwsem);
	if (state == TASK_KILLABLE)
		return mutex_lock_killable(&lt_specimen.mutex);
	if (state == TASK_INTERRUPTIBLE)
		return mutex_lock_interruptible(&lt_specimen.mutex);

	if (trial.kind == LT_RWSEM)
		down_write(&lt_specimen.rwsem);
	else
		mutex_lock(&lt_specimen.mutex);
	return 0;
}

static void release_specimen(void)
{
	if (trial.kind == LT_RWSEM)
		up_write(&lt_specimen.rwsem);
	else
		mutex_unlock(&lt_specimen.mutex);
}

/* A worker gets no signals, so even a killable wait ends with the lock. */
static void wait_behind_holder(struct work_struct *work)
{
	int err;

	pause_graph_tracing();
	err = take_specimen(trial.state);
	unpause_graph_tracing();
	if (err)
		return;
	trial.became_owner = is_owned_by_current(0);
	release_specimen();
}

static long handoff_flag(void)
{
	return trial.kind == LT_MUTEX ? MUTEX_FLAG_HANDOFF : RWSEM_FLAG_HANDOFF;
}

/* A waiter that is woken and still finds the lock held asks for a handoff. */
static bool starves_into_handoff(void)
{
	if (specimen_word() & handoff_flag())
		return true;
	wake_up_process(trial.waiter);
	return false;
}

static bool has_sleeper(void)
{
	return !is_owned_by_current(handoff_flag());
}

#define eventually(condition) ({					\
	unsigned long deadline = jiffies + PATIENCE;			\
	bool is_true;							\
									\
	while (!(is_true = (condition)) && time_before(jiffies, deadline)) \
		usleep_range(500, 1000);				\
	is_true;							\
})

/* The caller holds the specimen. */
static bool check_held_sleeping_lock(void)
{
	if (!holds(a_sleeping_lock_records_its_owner, is_owned_by_current(0)))
		return false;

	queue_work(system_long_wq, &trial.work);
	return holds(a_contended_sleeping_lock_enters_the_hooked_slow_path, eventually(has_arrived())) &&
	       holds(the_slow_path_is_given_the_state_to_sleep_in, (u32)trial.second_argument == trial.state) &&
	       caller_was_found() &&
	       holds(a_sleeper_sets_a_flag_of_its_own, eventually(has_sleeper())) &&
	       holds(a_starved_waiter_sets_the_handoff_flag, eventually(starves_into_handoff())) &&
	       holds(waiters_change_only_the_flags_of_a_mutex,
		     trial.kind != LT_MUTEX || is_owned_by_current(MUTEX_FLAGS));
}

static bool check_sleeping_wait(enum lt_kind kind, unsigned int state)
{
	bool is_sound;

	trial = (struct trial){ .kind = kind, .state = state };
	INIT_WORK(&trial.work, wait_behind_holder);
	take_specimen(TASK_UNINTERRUPTIBLE);
	is_sound = check_held_sleeping_lock();
	release_specimen();
	flush_work(&trial.work);

	lt_stock.frames[kind][lt_sleep_in(state)] = trial.frames;
	if (state == TASK_UNINTERRUPTIBLE)
		lt_stock.bodies[kind] = trial.body;
	if (kind == LT_RWSEM)
		lt_stock.rwsem_waits_preemptibly = trial.was_preemptible;

	return is_sound && was_resumed() &&
	       holds(a_mutex_waits_with_preemption_on, kind != LT_MUTEX || trial.was_preemptible) &&
	       holds(the_slow_path_reports_success_as_expected,
		     kind == LT_MUTEX ? !(int)trial.result : trial.result == (long)&lt_specimen) &&
	       holds(the_slow_path_makes_the_waiter_the_owner, trial.became_owner) &&
	       holds(a_free_sleeping_lock_is_zero, !specimen_word());
}

static bool check_sleeping_lock(enum lt_kind kind)
{
	if (kind == LT_MUTEX)
		mutex_init(&lt_specimen.mutex);
	else
		init_rwsem(&lt_specimen.rwsem);

	return check_sleeping_wait(kind, TASK_UNINTERRUPTIBLE) && check_sleeping_wait(kind, TASK_KILLABLE) &&
	       (kind == LT_RWSEM || check_sleeping_wait(kind, TASK_INTERRUPTIBLE));
}
#else
static bool check_sleeping_lock(enum lt_kind kind)
{
	return false;
}
#endif

/**
 * lt_check_assumptions() - Check one kind of stock lock, unless it has passed already.
 * @kind: The kind. The hook on its slow path must be installed.
 *
 * Return: 0, or -EPROTO if an assumption does not hold.
 */
int lt_check_assumptions(enum lt_kind kind)
{
	if (test_bit(kind, &passed))
		return 0;

	WRITE_ONCE(failed, NULL);
	if (kind == LT_SPINLOCK ? check_spinlock() : check_sleeping_lock(kind)) {
		__set_bit(kind, &passed);
		return 0;
	}
	pr_notice("this kernel fails the assumption %s\n", failed);
	return -EPROTO;
}

/**
 * lt_show_failed_assumption() - Print the assumption that failed in the last check, if one did.
 * @file: The stats file.
 */
void lt_show_failed_assumption(struct seq_file *file)
{
	if (READ_ONCE(failed))
		seq_printf(file, "assumption name=%s kind=%s\n", READ_ONCE(failed), lt_kind_names[trial.kind]);
}
