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


def agreement(folder: Path, lock: str, lines: int, think_ns: int) -> str:
    """Format the median and the quartiles of the simulated throughput over the measured one."""
    ratios, after = [], latency_ns()
    for _ in range(ROUNDS):
        before, measured, after = after, measure(lock, lines, think_ns), latency_ns()
        if max(before, after) < STEADY * min(before, after):
            ns = round((before + after) / 2)
            matrix = folder / f"{ns}.csv"
            matrix.write_text(f",\n{ns},\n")
            case = Case(Machine("this machine", matrix, 2, 1), 2, lines, 0, think_ns)
            ratios.append(simulate(case, lock)["ops_per_s"] / measured)
    require(len(ratios) >= 4, "the latency between the CPUs does not keep still")
    low, median, high = statistics.quantiles(ratios)
    return f"{median:.2f} ({low:.2f}–{high:.2f})"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table = [
            [f"{lines}, {ns} ns", *(agreement(Path(scratch), lock, lines, ns) for lock in PEERS)]
            for lines, ns in itertools.product([1, 4, 16], [100, 500, 2000])
        ]
    print_table(["Lines, time between sections", *PEERS], table)
