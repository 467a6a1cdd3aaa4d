// SPDX-License-Identifier: MIT
// Two std::mutex that one template makes. A slow writer holds the one that a reader waits for.
// It follows the protocol of planted.c. usage: tables SECONDS
#include <atomic>
#include <chrono>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono;

static std::atomic<bool> stop;
static std::atomic<long> waited_ns;

namespace db {
template <typename Row> struct Table {
	std::mutex mutex;
	Row rows = 0;

	[[gnu::noipa]] void open()
	{
		std::lock_guard guard(mutex);
		rows = 0;
	}

	[[gnu::always_inline]] void hold(microseconds length)
	{
		auto asked = steady_clock::now();
		std::lock_guard guard(mutex);
		auto got = steady_clock::now();

		waited_ns += nanoseconds(got - asked).count();
		while (steady_clock::now() < got + length)
			rows++;
	}

	[[gnu::noipa]] void rebuild() { hold(1000us); }
	[[gnu::noipa]] void read() { hold(0us); }
	[[gnu::noipa]] void update() { hold(20us); }
};

struct Journal {
	pthread_mutex_t mutex;

	[[gnu::noipa]] Journal()
	{
		if (pthread_mutex_init(&mutex, nullptr))
			std::terminate();
	}
};
} // namespace db

int main(int, char **arguments)
{
	auto *orders = new db::Table<long>, *users = new db::Table<long>;
	auto *journal = new db::Journal;
	std::vector<std::thread> threads;
	auto repeat = [&](auto step) {
		threads.emplace_back([=] {
			for (; !stop; std::this_thread::sleep_for(50us))
				step();
		});
	};

	orders->open();
	users->open();
	std::cout << "ready" << std::endl;
	std::cin.get();
	repeat([=] { orders->rebuild(); });
	for (int i = 0; i < 3; i++)
		repeat([=] { orders->read(); });
	for (int i = 0; i < 2; i++) {
		repeat([=] {
			for (int turn = 0; turn < 4; turn++)
				users->update();
			pthread_mutex_lock(&journal->mutex);
			std::this_thread::sleep_for(10us);
			pthread_mutex_unlock(&journal->mutex);
		});
	}
	std::this_thread::sleep_for(duration<double>(std::stod(arguments[1])));
	stop = true;
	for (auto &thread : threads)
		thread.join();
	std::cout << waited_ns << std::endl;
}
