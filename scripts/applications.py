# SPDX-License-Identifier: MIT
"""Run real programs under a policy, and check their results. tests/preload/run calls this."""

import contextlib
import functools
import hashlib
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from commands import CHECKOUT, LOCKTUNE, PATIENCE_S, Word, figure, finish, require, run, started

WORKLOADS = CHECKOUT / "target/workloads"
THREADS = 4
QUICK_SIZE = 0.05

# Work per second, by the name of what was measured.
Rates = dict[str, float]


@dataclass
class Trial:
    """One run of an application under one policy. A size of 1 is about a second of work."""

    policy: str
    size: float
    folder: Path
    locks: list[dict[str, Any]] = field(default_factory=list)

    def locktune(self, *arguments: str) -> list[Word]:
        return ["env", f"LOCKTUNE_RUN_DIR={self.folder}/run", LOCKTUNE, *arguments]

    def launcher(self) -> list[Word]:
        return [] if self.policy == "glibc" else self.locktune("run", "--policy", self.policy, "--")

    def run(self, *command: Word) -> bytes:
        if self.policy == "glibc":
            return run(*command)
        # The shell outlives the command, so that its counters still exist for status to read.
        script = 'locktune=$1; shift; "$@" && "$locktune" status --json >"$0"'
        status = self.folder / "status.json"
        output = run(*self.launcher(), "sh", "-c", script, status, LOCKTUNE, *command)
        self.note(status.read_bytes(), programs=3)
        return output

    def note(self, status: bytes, programs: int) -> None:
        """Save the locks from `status`, and check that at least `programs` loaded the library."""
        found = json.loads(status)
        require(found["programs"][0]["attached"] >= programs, "the library was not loaded")
        self.locks += [lock for lock in found["locks"] if lock["scope"] == "user"]


def memcached(trial: Trial) -> Rates:
    """Run memcached under the policy. Its client stays on glibc, and checks each reply."""
    ports = trial.folder / "ports"
    options = ["--listen=127.0.0.1", "--port=-1", f"--threads={THREADS}", "--user=root"]
    environment = ["env", f"MEMCACHED_PORT_FILENAME={ports}"]
    with started(*environment, *trial.launcher(), "memcached", *options) as server:
        deadline = time.monotonic() + PATIENCE_S
        while not ports.exists() and server.poll() is None:
            require(time.monotonic() < deadline, "memcached did not start")
            time.sleep(0.005)
        if not ports.exists():
            finish(server)
        port = int(figure(r"TCP INET: (\d+)", ports.read_bytes()))
        rate = float(run(WORKLOADS / "memcached_load", port, 2 * THREADS, trial.size))
        require(server.poll() is None, "memcached died")
        if trial.policy != "glibc":
            trial.note(run(*trial.locktune("status", "--json")), programs=1)
    return {"memcached": rate}


def db_bench(trial: Trial, threads: int) -> tuple[bytes, bytes]:
    """Return db_bench's report and a digest of its database. All threads write the same pairs."""
    keys, db = round(15_000 * trial.size), f"--db={trial.folder}/db"
    work = ["--benchmarks=fillseq,readrandom", f"--num={keys}", f"--reads={2 * keys}"]
    # A small buffer brings flushes and compactions into so short a run.
    tuning = [f"--write_buffer_size={100 * keys}", "--compression_type=none", "--seed=1"]
    report = trial.run("db_bench", db, f"--threads={threads}", *work, *tuning)
    require(f"({2 * keys} of {2 * keys} found)".encode() in report, "db_bench lost keys")
    contents = run("ldb", db, "--hex", "scan")
    require(contents.count(b"\n") == keys, "the database has the wrong number of keys")
    return report, hashlib.sha256(contents).digest()


@functools.cache
def single_threaded_digest(size: float) -> bytes:
    with new_trial("glibc", size) as trial:
        return db_bench(trial, threads=1)[1]


def rocksdb(trial: Trial) -> Rates:
    report, digest = db_bench(trial, THREADS)
    require(digest == single_threaded_digest(trial.size), "the database has the wrong values")
    phases = ("fillseq", "readrandom")
    return {f"rocksdb {name}": figure(rf"{name} +:.* (\d+) ops/sec", report) for name in phases}


def leveldb(trial: Trial) -> Rates:
    output = trial.run(WORKLOADS / "leveldb_readrandom", trial.folder / "db", THREADS, trial.size)
    return {"leveldb readrandom": float(output)}


def sysbench(trial: Trial) -> Rates:
    """Run sysbench's mutex test, which has no result to check but that every thread finishes."""
    locks = round(1_500_000 * trial.size)
    work = [f"--threads={THREADS}", "--mutex-num=1", f"--mutex-locks={locks}", "--mutex-loops=100"]
    report = trial.run("sysbench", "mutex", *work, "run")
    require(figure(r"number of events: +(\d+)", report) == THREADS, "sysbench lost a thread")
    return {"sysbench mutex": THREADS * locks / figure(r"total time: +([\d.]+)s", report)}


@functools.cache
def text(size: float) -> bytes:
    generator = random.Random(1)
    words = [generator.randbytes(4).hex().encode() for _ in range(5000)]
    return b" ".join(generator.choices(words, k=round(800_000 * size)))


def xz(trial: Trial) -> Rates:
    original = trial.folder / "text"
    original.write_bytes(text(trial.size))
    command = ["xz", f"-T{THREADS}", "-1", "--block-size=64KiB"]
    # The shell's clock leaves out locktune's own start.
    timed = ["bash", "-c", 'LC_ALL=C TIMEFORMAT=%R; { time "$@" 2>&3; } 3>&2 2>&1', "-"]
    seconds = float(trial.run(*timed, *command, original))
    restored = trial.run(*command, "--decompress", "--stdout", original.with_suffix(".xz"))
    require(restored == text(trial.size), "xz did not give the text back")
    return {"xz": len(restored) / seconds}


APPLICATIONS: dict[str, Callable[[Trial], Rates]] = {
    application.__name__: application for application in (memcached, rocksdb, leveldb, sysbench, xz)
}


@contextlib.contextmanager
def new_trial(policy: str, size: float) -> Iterator[Trial]:
    # The folder is in memory, so that the disk is not what is measured.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Trial(policy, size, Path(folder))


if __name__ == "__main__":
    for policy in sys.argv[1:]:
        for name, application in APPLICATIONS.items():
            print(f"{name} under {policy}", flush=True)
            with new_trial(policy, QUICK_SIZE) as quick:
                application(quick)
