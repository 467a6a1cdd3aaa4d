// SPDX-License-Identifier: MIT
// The C++ library's locks, and exceptions thrown from a delegated section.
#include "support.h"

#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

static std::mutex mutex;
static int caught;

template <typename Body> static void on_threads(int count, Body body)
{
	std::vector<std::thread> threads;

	for (int i = 0; i < count; i++)
		threads.emplace_back([=] {
			mark_thread();
			pin_to_nth_cpu(i);
			body(i);
		});
	for (auto &thread : threads)
		thread.join();
}

// A thread's first throw makes system calls, which would send the section home.
static void warm_up()
{
	try {
		throw 0;
	} catch (int) {
	}
}

static void play_throwing(bool (*section)())
{
	struct scene scene = {};

	scene.lock = mutex.native_handle();
	scene.prepare = warm_up;
	scene.section = section;
	play(&scene);
	CHECK(caught && !std::current_exception() && !std::uncaught_exceptions());
	OK(try_elsewhere(MUTEX, mutex.native_handle()));
}

// The unwinder starts on the combiner, and the guard's unlock moves it home half-way.
CASE(exception_unlocks)
{
	play_throwing([] {
		bool thrown_away = false;

		try {
			std::lock_guard guard(mutex, std::adopt_lock);
			struct Witness {
				bool &seen;
				~Witness() { seen = away(); }
			} witness{ thrown_away };

			throw 7;
		} catch (int value) {
			EQUAL(value, 7);
			CHECK(!away());
			caught++;
		}
		return thrown_away == policy_delegates();
	});
}

CASE(exception_caught_away_and_rethrown_at_home)
{
	play_throwing([] {
		bool caught_away = false;

		try {
			try {
				throw 7;
			} catch (...) {
				caught_away = away();
				mutex.unlock();
				throw;
			}
		} catch (int value) {
			EQUAL(value, 7);
			caught++;
		}
		return caught_away == policy_delegates();
	});
}

CASE(mutexes_taken_in_any_order)
{
	std::recursive_mutex second;
	std::timed_mutex third;
	long count = 0;

	on_threads(4, [&](int index) {
		for (int i = 0; i < 5000; i++) {
			if (index % 2) {
				std::scoped_lock all(mutex, second, third);
				count++;
			} else {
				std::scoped_lock all(third, second, mutex);
				count++;
			}
		}
	});
	EQUAL(count, 4 * 5000);
}

CASE(shared_mutex)
{
	std::shared_mutex shared;
	std::vector<int> values;

	on_threads(4, [&](int) {
		for (int i = 0; i < 5000; i++) {
			{
				std::unique_lock writing(shared);
				values.push_back(values.size());
			}
			std::shared_lock reading(shared);
			EQUAL(values.back(), values.size() - 1);
		}
	});
	EQUAL(values.size(), 4 * 5000);
}

CASE(condition_variable)
{
	std::condition_variable changed;
	int turn = 0;

	on_threads(4, [&](int index) {
		for (int i = 0; i < 100; i++) {
			std::unique_lock lock(mutex);

			CHECK(changed.wait_for(lock, std::chrono::nanoseconds(TIME_LIMIT), [&] { return turn % 4 == index; }));
			EQUAL(turn++, 4 * i + index);
			changed.notify_all();
		}
	});
}
