# SPDX-License-Identifier: MIT
"""Measure how well, and at what cost, locktune finds contention. Run it through scripts/bench."""

import contextlib
import ctypes
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers
from commands import CHECKOUT, LOCKTUNE, Word, figure, require, run, started
from ratios import summarise

BUILT = CHECKOUT / "target/workloads"
SOURCES = CHECKOUT / "tests/workloads/planted"
SECONDS = 2
RUNS = 5
ROUNDS = 60


def scene(name: str, threads: int, *environment: str) -> list[Word]:
    return ["env", *environment, BUILT / "planted", name, threads, SECONDS]


def java(lock: str) -> list[Word]:
    return ["java", "-cp", BUILT, "Locks", lock, SECONDS]


PURGING = ["LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=dirty_decay_ms:0"]
# Each program, with patterns for its first finding's lock and for the finding's sentences.
CASES: list[tuple[str, list[Word], str, str]] = [
    ("pthread mutex", scene("mutex", 4), "hot_lock", "hot_section"),
    ("C11 mutex", scene("c11", 4), "c11_lock", "c11_section"),
    ("mutex shared by processes", scene("shared", 4), "across_processes", "across_processes"),
    ("pthread spinlock", scene("spinlock", 2), "spin_word", "spinning_section"),
    ("slow holder", scene("slow-holder", 8), "hot_lock", "slow_holder"),
    ("two locks of one wrapper", scene("wrapper", 6), "log_flush", "log_flush sleeps"),
    ("starved writer", scene("starved-writer", 5), "keys_lock", "starved"),
    ("herd", scene("herd", 16), "queue_lock", "herd"),
    ("std::mutex", [BUILT / "tables", SECONDS], "db::Table", "rebuild"),
    ("Rust Mutex", [BUILT / "ledger", SECONDS], "post_entry", "post_entry"),
    ("Python's GIL", ["/usr/bin/python3", SOURCES / "gil.py", SECONDS], "GIL", "GIL"),
    ("Java monitor", java("monitor"), "java-monitor", "Locks"),
    ("Java ReentrantLock", java("reentrant"), "java-lock", "Locks"),
    ("localtime_r", scene("localtime", 4), "tzset_lock", "format_time"),
    ("one arena", scene("malloc", 4, "MALLOC_ARENA_MAX=1"), "arena", "allocate"),
    ("readers only", scene("readers", 2), "keys_lock", "bounce"),
    ("one directory", scene("directory", 4), r"inode\.i_rwsem", "one directory"),
    ("one pipe", scene("pipe", 4), "pipe_inode_info", "use_pipe"),
    ("spinning rwsem writers", scene("mprotect", 2), "mmap_lock", "protect_page"),
    ("futex hash of 2 slots", scene("futex-hash", 4), "futex_hash_bucket", "collide"),
    ("jemalloc's purge", scene("purge", 2, *PURGING), "TLB shootdowns", "jemalloc"),
]


@contextlib.contextmanager
def ready(command: list[Word]) -> Iterator[subprocess.Popen[str]]:
    """Start a program of tests/workloads/planted, which begins when its input is closed."""
    pipe, words = subprocess.PIPE, [str(word) for word in command]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, cwd=folder) as program,
    ):
        try:
            require(program.stdout and program.stdout.readline(), f"{words} did not get ready")
            yield program
        finally:
            program.kill()


@contextlib.contextmanager
def probing(pid: int, output: Path) -> Iterator[subprocess.Popen[bytes]]:
    options = ["--only=locks,tlb", "--duration=600", f"--pid={pid}", f"--output={output}"]
    with started(LOCKTUNE, "probe", *options) as probe:
        require(any(b"watching" in line for line in probe.stderr or []), "probe has ended")
        yield probe


def observe(command: list[Word]) -> tuple[dict[str, Any], int]:
    """Return the profile of a program, and the nanoseconds that it says that it waited."""
    with tempfile.TemporaryDirectory() as folder, ready(command) as program:
        with probing(program.pid, Path(folder, "profile")) as probe:
            own_ns = int(program.communicate()[0])
            probe.wait()
        return json.loads(Path(folder, "profile").read_text()), own_ns


def accuracy() -> None:
    print(f"{'':28} first with culprit   our wait over the program's own ({RUNS} runs)")
    for name, command, lock, cause in CASES:
        right, ratios = 0, []
        for _ in range(RUNS):
            profile, own_ns = observe(command)
            first = next(iter(profile["findings"]), {"lock": "", "cause": ""})
            right += bool(re.search(lock, first["lock"]) and re.search(cause, first["cause"]))
            ours = sum(lock["wait_ns"] for lock in profile["locks"] if lock["scope"] == "user")
            ratios += [ours / own_ns] if own_ns else []
        spread = ratios and f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(f"{name:28} {right} of {RUNS}{'':15}{spread or '-'}", flush=True)


@dataclass
class Stat:
    pid: int
    metrics: Path

    def descriptors(self) -> str:
        """Return what the kernel says of the process's descriptors, which include its maps."""
        texts = []
        for path in Path(f"/proc/{self.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                texts.append(path.read_text())
        return "".join(texts)


@contextlib.contextmanager
def watching(pid: int) -> Iterator[Stat]:
    """Keep `stat` attached, which names the stacks every second as `top` does."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics")
        with started(LOCKTUNE, "stat", f"--pid={pid}", f"--textfile={metrics}") as stat:
            while not metrics.exists():
                require(stat.poll() is None, "stat has ended")
                time.sleep(0.02)
            require('source="futexes"} 1' in metrics.read_text(), "futexes are not traced")
            yield Stat(stat.pid, metrics)
            stat.send_signal(signal.SIGTERM)
            stat.wait()


def interleaved(changed: Callable[[], float], usual: Callable[[], float], rounds: int) -> str:
    """Format the ratio of two rates. The machine drifts, so each round has both, shuffled."""
    rates = [{side: side() for side in random.sample([changed, usual], 2)} for _ in range(rounds)]
    median = statistics.median(rate[usual] for rate in rates)
    ratio = summarise([rate[changed] / rate[usual] for rate in rates], decimals=3)
    return f"{ratio} of {median:,.0f} a second"


def slowdown(name: str, server: servers.Server) -> None:
    def attached() -> float:
        with watching(server.pid):
            return server.load(1)

    def alone() -> float:
        # The other side waits for stat's first sample, and a vCPU that has been idle is slower.
        time.sleep(1)
        return server.load(1)

    server.load(SECONDS)
    print(f"{name}: {interleaved(attached, alone, ROUNDS)}", flush=True)


def overhead() -> None:
    print(f"Throughput while attached, over {ROUNDS} rounds (95% interval)")
    with servers.memcached() as cache:
        slowdown("memcached", cache)
    with servers.mariadb("oltp_read_write", 16) as database:
        slowdown("MariaDB, oltp_read_write", database)


def event_cost() -> None:
    """Print the mean time of each eBPF program, from the kernel's own statistics."""
    sys_bpf, enable_stats = 321, 32
    # The kernel keeps run times only while the descriptor that this returns is open.
    kept = ctypes.CDLL(None).syscall(sys_bpf, enable_stats, ctypes.byref(ctypes.c_uint32(0)), 4)
    require(kept >= 0, "cannot turn on eBPF statistics; this needs root")
    print("Probe time for each event, with the sampled stacks averaged in")
    for name, threads in [("mutex", 4), ("malloc", 4), ("directory", 4)]:
        command = scene(name, threads, "MALLOC_ARENA_MAX=1")
        with ready(command) as program, watching(program.pid) as stat:
            program.communicate()
            ids = set(re.findall(r"prog_id:\s+(\d+)", stat.descriptors()))
            listed = json.loads(run("bpftool", "-j", "prog"))
        busy = [it for it in listed if str(it["id"]) in ids and it.get("run_cnt", 0) >= 200]
        costs = [f"{it['name']} {it['run_time_ns'] / it['run_cnt']:.0f} ns" for it in busy]
        print(f"{name}: {', '.join(costs)}", flush=True)
    os.close(kept)


def switch_cost() -> None:
    """Time what attaching adds to a context switch, with the kernel's calls to the probes."""
    ping_pong = ["taskset", "-c", "0", "perf", "bench", "sched", "pipe", "-l", "10000"]

    def switch_ns() -> float:
        return 500 * min(figure(r"([\d.]+) usecs/op", run(*ping_pong)) for _ in range(12))

    added = []
    for _ in range(RUNS):
        alone = switch_ns()
        with watching(os.getpid()):
            added.append(switch_ns() - alone)
    print(f"stat adds {statistics.median(added):.0f} ns to a context switch of {alone:.0f} ns")


def memory() -> None:
    command: list[Word] = [BUILT / "planted", "mutex", 4, 20, 10_000]
    with ready(command) as program, watching(program.pid) as stat:
        own_ns = int(program.communicate()[0])
        process = Path(f"/proc/{stat.pid}")
        resident = figure(r"VmHWM:\s+(\d+)", (process / "status").read_bytes()) * 1024
        sizes = re.findall(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", stat.descriptors())
        maps = sum(int(size) for size, _ in set(sizes))
        cpu_ns = sum(int(it.read_text().split()[0]) for it in process.glob("task/*/schedstat"))
        time.sleep(1.5)
        waited = figure(r"wait_seconds_total\{.*hot_lock.*\} ([\d.]+)", stat.metrics.read_bytes())
    print(f"With 10,000 threads: {resident / 1e6:.0f} MB at the peak, {maps / 1e6:.0f} MB of maps")
    print(
        f"  {cpu_ns / 1e9:.1f} s of CPU in 20 s; {waited * 1e9 / own_ns:.2f} of the program's wait"
    )


def walkthrough() -> None:
    """Print the summaries of docs/walkthrough.md, and measure its remedy."""
    on = "SET GLOBAL query_cache_size = DEFAULT, query_cache_type = ON"
    off = "SET GLOBAL query_cache_type = OFF, query_cache_size = 0"
    with servers.mariadb("oltp_read_only", 16, "--query-cache-type=ON") as database:

        def load_with(statement: str, seconds: float = SECONDS) -> float:
            database.execute(statement)
            return database.load(seconds)

        for statement in (on, off):
            with ThreadPoolExecutor() as pool, tempfile.NamedTemporaryFile() as profile:
                pool.submit(load_with, statement, 8)
                time.sleep(1)
                options = ["--only=locks", f"--pid={database.pid}", f"--output={profile.name}"]
                print(run(LOCKTUNE, "probe", *options).decode(), flush=True)
        gain = interleaved(lambda: load_with(off), lambda: load_with(on), 30)
    print(f"MariaDB's queries without its query cache: {gain}")


PARTS = {
    part.__name__: part
    for part in (accuracy, overhead, event_cost, switch_cost, memory, walkthrough)
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or PARTS:
        require(chosen in PARTS, f"the parts are {', '.join(PARTS)}")
        PARTS[chosen]()
