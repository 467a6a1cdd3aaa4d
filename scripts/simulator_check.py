# SPDX-License-Identifier: MIT
"""Compare the simulator with two of this machine's CPUs. Run it through scripts/bench."""

import itertools
import json
import statistics
import tempfile
from pathlib import Path

from commands import CHECKOUT, LOCKTUNE, require, run
from simulator import Case, Machine, print_table, simulate

ROUNDS = 21
# A virtual machine's CPUs move. A round counts if the latency changes by less than this factor.
STEADY = 1.2
# `locktune bench` writes an array, several lines of which the CPU fetches at once.
OVERLAPS = [1, 4]
# What `locktune bench` is given to run each of the simulator's baselines, and its name there.
PEERS = {
    "tas": ("glibc", ["--kind=spinlock"]),
    "mcs": ("ck-mcs", [f"--against=ck-mcs={CHECKOUT}/target/workloads/ck_mcs.so"]),
}


def latency_ns() -> float:
    profile = json.loads(run(LOCKTUNE, "probe", "--only=latency", "--latency-budget=0.03"))
    return float(profile["latency"]["matrix_ns"][0][1])


def measure(lock: str, lines: int, think_ns: int) -> float:
    name, options = PEERS[lock]
    load = ["--threads=2", f"--lines={lines}", f"--think-ns={think_ns}"]
    trial = ["--json", "--policies=stock", "--rounds=1", "--duration=0.05"]
    rows = json.loads(run(LOCKTUNE, "bench", *trial, *load, *options))["results"]
    return float(next(row["ops_per_s"] for row in rows if row["policy"] == name))


def steady_rounds(folder: Path, lock: str, lines: int, think_ns: int) -> list[tuple[Case, float]]:
    """Return the case to simulate, and the measured throughput, for each round that counts."""
    rounds, after = [], latency_ns()
    for _ in range(ROUNDS):
        before, measured, after = after, measure(lock, lines, think_ns), latency_ns()
        if max(before, after) < STEADY * min(before, after):
            ns = round((before + after) / 2)
            matrix = folder / f"{ns}.csv"
            matrix.write_text(f",\n{ns},\n")
            machine = Machine("this machine", matrix, 2, 1)
            rounds.append((Case(machine, 2, lines, 0, think_ns), measured))
    require(len(rounds) >= 4, "the latency between the CPUs does not keep still")
    return rounds


def row(folder: Path, lines: int, think_ns: int) -> list[str]:
    """Format the medians of the simulated throughput over the measured one."""
    cells = [f"{lines}, {think_ns} ns"]
    for lock in PEERS:
        rounds = steady_rounds(folder, lock, lines, think_ns)
        for overlap in OVERLAPS:
            ratios = [
                simulate(case.given(f"--overlap={overlap}"), lock)["ops_per_s"] / measured
                for case, measured in rounds
            ]
            cells.append(f"{statistics.median(ratios):.2f}")
    return cells


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        loads = itertools.product([1, 4, 16], [100, 500, 2000])
        table = [row(Path(scratch), lines, think_ns) for lines, think_ns in loads]
    columns = [f"{lock}, overlap {overlap}" for lock in PEERS for overlap in OVERLAPS]
    print_table(["Lines, time between sections", *columns], table)
