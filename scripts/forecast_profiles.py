# SPDX-License-Identifier: MIT
"""Ask `locktune plan` for its forecasts, from what `probe` would see of a simulated stock lock."""

import csv
import json
import subprocess
import tempfile
import tomllib
from typing import Any

from commands import LOCKTUNE
from simulator import Case, simulate

KINDS = {"qspinlock": "spinlock", "mutex": "mutex", "rwsem": "rwsem"}


def latency(case: Case) -> dict[str, Any]:
    with case.machine.matrix.open() as file:
        below = list(csv.reader(file))
    cpus = range(case.cpus)
    matrix = [[float(below[max(i, j)][min(i, j)] or 0) for j in cpus] for i in cpus]
    return {"cpus": list(cpus), "matrix_ns": matrix, "stable": True}


def candidates(case: Case, stock: str) -> dict[str, Any]:
    """Return the plan's candidates by policy, or nothing if the lock is too quiet to be planned.

    The profile covers one second, and takes every acquisition as contended.
    """
    report = simulate(case, stock)
    wait_ns = report["ops_per_s"] * report["mean_wait_ns"]
    lock = {
        "name": "simulated",
        "scope": "kernel",
        "kind": KINDS[stock],
        "contended": round(report["ops_per_s"]),
        "wait_ns": round(wait_ns),
        "queue_depth": {"mean": max(1, wait_ns / 1e9), "max": case.cpus - 1},
    }
    workload = {"description": "simulated", "duration_s": 1}
    profile = {"schema_version": 1, "workload": workload, "latency": latency(case), "locks": [lock]}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(profile, file)
        file.flush()
        plan = subprocess.run([LOCKTUNE, "plan", file.name], capture_output=True, check=True)
    found = tomllib.loads(plan.stdout.decode())["lock"][0].get("candidate", [])
    return {candidate["policy"]: candidate for candidate in found}
