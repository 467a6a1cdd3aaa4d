# SPDX-License-Identifier: MIT
"""Compare applications' speed under each policy with glibc. Run it through scripts/bench."""

import argparse
import random
import statistics
from collections import defaultdict
from typing import Any

from applications import APPLICATIONS, THREADS, new_trial
from ratios import summarise

POLICIES = ["stock", "ron", "ron-ticket", "ron-plock", "tclock", "cst"]
ROUNDS = 8


def describe(locks: list[dict[str, Any]]) -> str:
    """Format the locks' counters for one run, and any fallbacks.

    A ratio near 1 may only mean that the policy had nothing to do, which these show.
    """
    counters = ("contended", "handovers", "combined")
    counts = [f"{sum(lock[name] for lock in locks) // ROUNDS} {name}" for name in counters]
    fallbacks = sorted({lock["fallback_reason"] for lock in locks} - {None})
    return "; fell back: ".join([", ".join(counts), *fallbacks])


def compare(application: str, size: float) -> None:
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    locks: dict[str, list[dict[str, Any]]] = defaultdict(list)
    contenders = ["glibc", *POLICIES]
    for _ in range(ROUNDS):
        # The machine drifts, so each round has its own glibc run, and its own order.
        for policy in random.sample(contenders, len(contenders)):
            with new_trial(policy, size) as trial:
                for name, rate in APPLICATIONS[application](trial).items():
                    rates[name][policy].append(rate)
                locks[policy] += trial.locks

    for name, measured in rates.items():
        print(f"\n{name}: {statistics.median(measured['glibc']):,.0f} a second on glibc")
        for policy in POLICIES:
            pairs = zip(measured[policy], measured["glibc"], strict=True)
            ratio = summarise([ours / theirs for ours, theirs in pairs])
            print(f"  {policy:10} {ratio}  {describe(locks[policy])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench applications", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(APPLICATIONS))
    parser.add_argument("--size", type=float, default=1, help="about the seconds in each run")
    arguments = parser.parse_args()
    for unknown in set(arguments.names) - set(APPLICATIONS):
        parser.error(f"there is no application called {unknown}")
    print(f"{THREADS} threads, {ROUNDS} rounds: ratio to glibc (95% interval), counts for a run")
    for chosen in arguments.names or APPLICATIONS:
        compare(chosen, arguments.size)
