# SPDX-License-Identifier: MIT
"""Run the coherence simulator on the public latency matrices, and compare locks there."""

import functools
import json
import os
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from commands import CHECKOUT, LOCKTUNE, require

MATRICES = CHECKOUT.parent / "shared/data/latency"
SIMULATE = LOCKTUNE.parent / "examples" / "locktune-simulate"
# Each policy with each kind of lock that it fits, and the baseline that is the stock lock there.
STOCK = {
    "cna": "qspinlock",
    "combiner": "qspinlock",
    "ron": "qspinlock",
    "tclock": "qspinlock",
    "cst": "mutex",
    "tclock:mutex": "mutex",
    "cst:rwsem": "rwsem",
    "tclock:rwsem": "rwsem",
}
POLICIES = [lock for lock in STOCK if lock not in ("cna", "combiner")]

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Machine:
    name: str
    matrix: Path
    cpus: int
    nodes: int


def public(name: str, pattern: str, cpus: int, nodes: int) -> Machine:
    found = list(MATRICES.glob(f"*/{pattern}.csv"))
    require(len(found) == 1, f"{MATRICES} must have one matrix that matches {pattern}")
    return Machine(name, found[0], cpus, nodes)


def servers() -> list[Machine]:
    """Return the machines on which the locks were tuned."""
    return [
        public("dual Xeon 6242", "dual-*-6242-*", 64, 2),
        public("dual Xeon 8360Y", "dual-*-8360y-*", 128, 2),
        public("Graviton3", "aws-graviton3", 64, 1),
        public("EPYC 7773X", "amd-epyc-7773x", 128, 1),
        public("dual EPYC 7742", "dual-amd-epyc-7742-*", 256, 2),
    ]


@dataclass(frozen=True)
class Case:
    """A machine and a workload. `options` are further ones for the simulator."""

    machine: Machine
    cpus: int
    lines: int = 4
    work_ns: int = 100
    think_ns: int = 2000
    identities: int = 1
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.machine.name}, {self.cpus}"

    def given(self, *options: str) -> "Case":
        return replace(self, options=self.options + options)

    def workload(self) -> str:
        users = f", {self.identities} users" if self.identities > 1 else ""
        return f"{self.lines} lines, {self.work_ns} ns, {self.think_ns} ns apart{users}"


@functools.cache
def simulate(case: Case, lock: str) -> dict[str, Any]:
    """Return the simulator's report. `lock` is a value for --lock, and may end in `:KIND`."""
    name, _, kind = lock.partition(":")
    values = {"lock": name, "kind": kind, "nodes": case.machine.nodes, "cpus": case.cpus}
    values |= {"lines": case.lines, "work-ns": case.work_ns, "think-ns": case.think_ns}
    values |= {"identities": case.identities}
    options = [f"--{key}={value}" for key, value in values.items() if value != ""]
    command = [str(SIMULATE), str(case.machine.matrix), "--json", *options, *case.options]
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


@dataclass(frozen=True)
class Comparison:
    """A lock beside the stock lock. The gain and the longest wait are ratios."""

    gain: float
    longest_wait: float
    fairness: float
    forecast: float


def compare(case: Case, lock: str, *options: str) -> Comparison:
    """Compare a lock with its stock lock. Only the former gets `options`."""
    ours, stock = simulate(case.given(*options), lock), simulate(case, STOCK[lock])
    gain, longest_wait = (ours[key] / stock[key] for key in ("ops_per_s", "max_wait_ns"))
    return Comparison(gain, longest_wait, ours["fairness"], ours["forecast"])


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Simulated time does not depend on the load, so every CPU can be used."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, items))


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)
