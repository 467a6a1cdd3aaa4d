// SPDX-License-Identifier: MIT
/*
 * Checks which waiter each queue picks, on rings and nodes that this machine need not have. One
 * thread takes the part of every waiter.
 */
#include "support.h"
#include "user_platform.h"

#include "cst.h"
#include "ron_threads.h"
#include "tclock.h"

#define SLOTS 256

static struct tclock_delegation delegations[SLOTS];
static int wakeups;

/* Nobody else runs, so every wait runs out. */
unsigned long lt_spin_while(struct lt_word *word, unsigned long, unsigned long)
{
	return word->value;
}

unsigned long lt_yield_while(struct lt_word *word, unsigned long, unsigned long)
{
	return word->value;
}

void lt_wake(struct lt_waiter *)
{
	wakeups++;
}

void *lt_zalloc(unsigned long bytes)
{
	return memset(aligned_alloc(64, bytes), 0, bytes);
}

static struct lt_waiter *add_waiter(struct wait_set *set, unsigned int position)
{
	static int used;
	struct lt_waiter *waiter = &delegations[used++].waiter;

	waiter->position = position;
	CHECK(wait_set_join(set, SLOTS, waiter));
	return waiter;
}

/* A busy machine must not end the batch by its time limit. */
static struct tclock_delegation *next_section(struct tclock_batch *batch)
{
	batch->started_ns = lt_now_ns() + TIME_LIMIT;
	return tclock_next(batch);
}

CASE(a_combiner_goes_round_the_ring)
{
	static struct tclock queue;
	const unsigned int arrivals[] = { 3, 200, 70, 99, 255, 130, 130 };
	const unsigned int served[] = { 130, 130, 200, 255, 3, 70, 99 };
	struct tclock_batch batch = { .queue = &queue, .ahead = { .size = SLOTS, .slot = 100 } };

	for (size_t i = 0; i < LENGTH(arrivals); i++)
		add_waiter(&queue.wait_set, arrivals[i]);
	for (size_t i = 0; i < LENGTH(served); i++)
		EQUAL(next_section(&batch)->waiter.position, served[i]);
	CHECK(!next_section(&batch));
}

CASE(a_batch_is_bounded)
{
	static struct tclock queue;
	struct tclock_batch by_count = { .queue = &queue, .ahead.size = SLOTS }, by_plan = by_count, by_time = by_count;

	for (int i = 0; i < SLOTS; i++)
		add_waiter(&queue.wait_set, 0);
	CHECK(!wait_set_join(&queue.wait_set, SLOTS, &(struct lt_waiter){ 0 }));
	while (next_section(&by_count))
		continue;
	EQUAL(by_count.served, TCLOCK_BATCH);

	by_plan.parameters.batch = 5;
	while (next_section(&by_plan))
		continue;
	EQUAL(by_plan.served, 5);

	CHECK(tclock_next(&by_time));
	sleep_for(10 * TCLOCK_BATCH_NS);
	CHECK(!tclock_next(&by_time));
	EQUAL(delegations[TCLOCK_BATCH + 5 + 1].waiter.state.value, VERDICT_RETRY);
}

CASE(the_ring_is_followed)
{
	enum { RING = 70 };
	const unsigned int arrivals[] = { 2, 69, 30, 64, 41 }, granted[] = { 41, 64, 69, 2, 30 };
	struct ron_turn turn = { lt_zalloc(ron_ring_bytes(RING)), RING, 40, RON_PLAIN, 0 };
	struct lt_waiter *waiter = &delegations[0].waiter;

	EQUAL(ron_ring_enter(&turn, waiter), VERDICT_HEAD);
	for (size_t i = 0; i < LENGTH(arrivals); i++) {
		turn.position = arrivals[i];
		EQUAL(ron_ring_enter(&turn, waiter), VERDICT_FALL_BACK);
		/* The CPU's next thread would take over the abandoned slot like this. */
		turn.ring[turn.position].state.value = RON_WAITING;
	}
	turn.position = 40;
	for (size_t i = 0; i < LENGTH(granted); i++) {
		ron_ring_leave(&turn);
		turn.position = granted[i];
		EQUAL(turn.ring[turn.position].state.value, RON_GRANTED);
	}
	ron_ring_leave(&turn);
	CHECK(!ron_ring_is_busy(turn.ring, RING));
}

static struct cst_shape shape = { .nodes = 4, .slots = SLOTS, .wake_period = 8 };
static struct cst_lock cst = { .head = { 1 } };

static struct lt_waiter *add_spinner(unsigned int node, unsigned int position)
{
	return add_waiter(&cst_node(&cst, node)->spinning, position);
}

CASE(cst_prefers_spinners_and_its_own_node)
{
	struct lt_waiter *asleep = add_waiter(&cst_node(&cst, 1)->parked, 0);
	struct lt_waiter *remote = add_spinner(3, 0), *local = add_spinner(1, 9);

	asleep->state.value = VERDICT_SLEEPING;
	CHECK(cst_leave(&cst, &shape, 1, &(struct lt_waiter){ 0 }));
	EQUAL(local->state.value, VERDICT_CHOSEN);
	CHECK(!cst_leave(&cst, &shape, 1, local));
	EQUAL(remote->state.value, VERDICT_CHOSEN);
	EQUAL(wakeups, 0);

	CHECK(!cst_leave(&cst, &shape, 3, remote));
	EQUAL(asleep->state.value, VERDICT_RETRY);
	CHECK(wakeups == 1 && !cst_is_busy(&cst));
	CHECK(!made_already(&cst.nodes[0]) && !made_already(&cst.nodes[2]));
}

/* Three waiters on each of two nodes come straight back. Checks the positions that get the turns. */
static void check_turns(const unsigned int *positions, size_t turns)
{
	struct lt_waiter *waiters[6], *head = &(struct lt_waiter){ .position = 2, .slot = 2 };

	for (unsigned int i = 0; i < LENGTH(waiters); i++)
		waiters[i] = add_spinner(i / 3, 10 * (i + 1));
	for (size_t turn = 0; turn < turns; turn++) {
		cst_leave(&cst, &shape, head->position > 30, head);
		head = waiters[positions[turn] / 10 - 1];
		EQUAL(head->state.value, VERDICT_CHOSEN);

		struct wait_set *set = &cst_node(&cst, head->position > 30)->spinning;

		wait_set_leave(set, head, VERDICT_CHOSEN);
		CHECK(wait_set_join(set, SLOTS, head));
	}
}

CASE(cst_keeps_the_lock_on_a_node_for_one_lap)
{
	const unsigned int positions[] = { 10, 20, 30, 40, 50, 60, 10, 20, 30, 40 };

	check_turns(positions, LENGTH(positions));
}

CASE(cst_goes_on_where_a_short_batch_left_off)
{
	const unsigned int positions[] = { 10, 40, 50, 20, 30, 60, 40, 10, 20 };

	shape.node_turns = 2;
	check_turns(positions, LENGTH(positions));
}

CASE(cst_wakes_each_sleeper_in_turn_while_others_spin)
{
	struct lt_waiter *sleepers[] = { add_waiter(&cst_node(&cst, 2)->parked, 0),
					 add_waiter(&cst_node(&cst, 2)->parked, 7) };
	struct lt_waiter *head = &(struct lt_waiter){ 0 }, *next;

	for (size_t i = 0; i < LENGTH(sleepers); i++) {
		for (unsigned int turn = 0; turn < shape.wake_period; turn++, head = next) {
			EQUAL(sleepers[i]->state.value, VERDICT_NONE);
			next = add_spinner(1, 0);
			CHECK(cst_leave(&cst, &shape, 1, head));
		}
		EQUAL(sleepers[i]->state.value, VERDICT_RETRY);
		/* It falls asleep again, in the same slot. */
		wait_set_leave(&cst_node(&cst, 2)->parked, sleepers[i], VERDICT_RETRY);
		CHECK(wait_set_join(&cst_node(&cst, 2)->parked, SLOTS, sleepers[i]));
	}
}
