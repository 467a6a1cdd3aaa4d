# SPDX-License-Identifier: MIT
"""Threads that all run Python code. It follows the protocol of planted.c. usage: gil.py SECONDS"""

import sys
import threading
import time

waits = []


def compute():
    started = time.monotonic_ns()
    while time.monotonic() < end:
        sum(range(1000))
    waits.append(time.monotonic_ns() - started - time.thread_time_ns())


print("ready", flush=True)
sys.stdin.readline()
end = time.monotonic() + float(sys.argv[1])
threads = [threading.Thread(target=compute) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(sum(waits))
