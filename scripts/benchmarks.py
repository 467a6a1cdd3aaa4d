# SPDX-License-Identifier: MIT
"""Compare locktune with its references. Run it through scripts/bench."""

import argparse
import ctypes
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from commands import CHECKOUT, LOCKTUNE, run
from solve_order import solve

CHURN = CHECKOUT / "target/guest/churn"
MATRICES = CHECKOUT.parent / "shared/data/latency"


def locktune(*arguments: str | Path) -> Any:
    return json.loads(run(LOCKTUNE, *arguments))


def latency() -> None:
    """Compare locktune's core latency with the core-to-core-latency crate's, in alternation."""

    def reference() -> float:
        table = run("core-to-core-latency", "1000", "300", "--csv", "--cores", "0,1")
        return float(table.splitlines()[1].split(b",")[0])

    def ours() -> float:
        probe = ("probe", "--only", "latency", "--latency-budget", "0.05")
        profile = json.loads(run("taskset", "-c", "0,1", LOCKTUNE, *probe))
        return float(profile["latency"]["matrix_ns"][1][0])

    # OR-Tools is disabled, because its start-up would put a delay between the compared runs.
    os.environ["LOCKTUNE_PYTHON"] = "false"
    ratios = [ours() / reference() for _ in range(101)]
    low, middle, high = statistics.quantiles(ratios)
    print(f"latency over the reference's: median {middle:.3f}, quartiles {low:.3f} and {high:.3f}")


def symmetric(path: Path) -> list[list[float]]:
    """Read a public latency matrix, which is saved as its lower triangle."""
    rows = [row.split(",") for row in path.read_text().splitlines()]
    cpus = range(len(rows))
    return [[float(rows[max(i, j)][min(i, j)]) if i != j else 0 for j in cpus] for i in cpus]


def order() -> None:
    """Compare the built-in search's ring with what OR-Tools finds from scratch in 10 s."""
    results = []
    for path in sorted(MATRICES.glob("*/*.csv")):
        started = time.monotonic()
        found = locktune("order", path, "--solver", "builtin", "--json")
        seconds, size = time.monotonic() - started, len(found["order"])
        if size < 4:
            continue
        rows = symmetric(path)
        worst = max(map(max, rows))
        costs = [[round(1000 * (ns or worst)) for ns in row] for row in rows]
        tour = solve(costs, None, 10)
        theirs = sum(costs[tour[i - 1]][tour[i]] for i in range(size)) / size / 1000
        mean = found["mean_handover_ns"]
        results.append((mean / theirs, mean / found["lower_bound_ns"], seconds))
        print(f"{mean / theirs:.4f} {seconds:.2f} s {size:4} CPUs {path.name}", flush=True)
    if not results:
        sys.exit(f"there are no matrices in {MATRICES}")
    ratios, gaps, times = zip(*results, strict=True)
    print(f"{len(results)} matrices: {min(ratios):.4f} to {max(ratios):.4f} of OR-Tools' cost")
    print(f"at most {max(gaps):.3f} of the lower bound, in at most {max(times):.2f} s")


def kernel_waits(locks: list[dict[str, Any]]) -> int:
    return sum(lock["contended"] for lock in locks if lock["scope"] == "kernel")


def lock_counts() -> None:
    """Count the contention of one run with locktune and perf, and fail if they differ by 10%."""
    for workload in ("mmap", "fd"):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "perf.data")
            # perf mounts tracefs if it must, so it gets a mount namespace of its own.
            record = [*"unshare -m perf lock record -m 256M -N -o".split(), str(data), "--"]
            profile = locktune("probe", "--only", "locks", "--", *record, CHURN, workload, "4", "1")
            report = run("sh", "-c", 'perf lock contention -q -F contended -i "$0" 2>&1', data)
        theirs = sum(map(int, re.findall(rb"^ *(\d+) ", report, re.MULTILINE)))
        ours = kernel_waits(profile["locks"])
        print(f"churn {workload}: locktune {ours}, perf {theirs}")
        # perf's own start-up contends a little, and only locktune sees that.
        if abs(ours - theirs) > max(theirs / 10, 100) or (workload == "mmap" and not theirs):
            sys.exit("the counts differ by more than 10%")


def tracer_cost() -> None:
    """Measure the CPU time of all the eBPF programs for each contended acquisition."""
    sys_bpf, enable_stats = 321, 32
    # The kernel keeps run times only while the descriptor that this returns is open.
    if ctypes.CDLL(None).syscall(sys_bpf, enable_stats, ctypes.byref(ctypes.c_uint32(0)), 4) < 0:
        sys.exit("cannot turn on eBPF statistics; this needs root")
    run_time = "cat /proc/$PPID/fdinfo/* | grep run_time_ns >&2"
    for workload in ("fd", "mmap"):
        costs = []
        for _ in range(5):
            script = f"{CHURN} {workload} 4 2; {run_time}"
            command = (LOCKTUNE, "probe", "--only", "locks", "--", "sh", "-c", script)
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            spent = sum(map(int, re.findall(r"run_time_ns:\s+(\d+)", done.stderr)))
            events = kernel_waits(json.loads(done.stdout)["locks"])
            costs.append((spent / events, events))
        cost, events = statistics.median_low(costs)
        print(f"churn {workload}: {cost:.0f} ns for each of {events} events (median of 5 runs)")


def plan_time() -> None:
    """Time `plan` on 1,000 made-up hot locks and the largest public matrix, with no ring given."""
    matrix = symmetric(MATRICES / "kcores/dual-amd-epyc-9754-128-core-processor-by-fwyzard.csv")
    cpus = range(len(matrix))

    def lock(number: int) -> dict[str, Any]:
        waiters = 4 + number % 500
        scope, kind = [("kernel", "spinlock"), ("kernel", "mutex"), ("user", "mutex")][number % 3]
        totals = {"contended": 5_000_000, "wait_ns": waiters * 10**10, "mean_hold_ns": 500}
        depth = {"queue_depth": {"mean": waiters, "max": len(cpus) - 1}}
        return {"name": f"lock{number}", "scope": scope, "kind": kind} | totals | depth

    profile = {
        "schema_version": 1,
        "workload": {"description": "made up", "duration_s": 10},
        "latency": {"cpus": list(cpus), "matrix_ns": matrix, "stable": True},
        "locks": [lock(number) for number in range(1000)],
    }
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(profile), file=file, flush=True)
        times = []
        for _ in range(5):
            started = time.monotonic()
            forecasts = run(LOCKTUNE, "plan", file.name).count(b"[[lock.candidate]]")
            times.append(time.monotonic() - started)
    print(
        f"{len(cpus)} CPUs, {forecasts} forecasts: {statistics.median(times):.2f} s (median of 5)"
    )


BENCHMARKS: dict[str, Callable[[], None]] = {
    "latency": latency,
    "order": order,
    "plan-time": plan_time,
    "lock-counts": lock_counts,
    "tracer-cost": tracer_cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    BENCHMARKS[parser.parse_args().name]()
