# SPDX-License-Identifier: MIT
"""Compare the forecasts for kernel locks with the simulator. Run it through scripts/bench."""

import argparse
import math
import random
import statistics
from dataclasses import replace

from forecast_profiles import KINDS, candidates
from simulator import (
    POLICIES,
    STOCK,
    Case,
    Comparison,
    Machine,
    compare,
    in_parallel,
    print_table,
    public,
    servers,
)

NEAR_FORECAST = 0.25
NEAR_THE_BEST = 0.9
RANGE_SLACK = 0.05


def machines(grid: str) -> list[Machine]:
    """The model may be changed to suit the development machines, and never the others."""
    if grid == "development":
        return servers() + [
            public("dual Xeon E5-2680 v4", "dual-*-e5-2680-v4-*", 56, 2),
            public("EPYC 74F3", "amd-epyc-74f3-*", 48, 1),
            public("Xeon Phi 7210", "intel-xeon-phi-7210-*", 64, 1),
        ]
    return [
        public("dual Xeon E5-2698 v3", "dual-*-e5-2698v3-*", 64, 2),
        public("dual Xeon 6336Y", "dual-*-6336y-*", 96, 2),
        public("dual Xeon 8358", "dual-*-8358-*", 64, 2),
        public("dual Xeon 8375C", "intel-xeon-platinum-8375c-*", 128, 2),
        public("Threadripper 3990X", "amd-ryzen-threadripper-3990x-*", 64, 1),
        public("EPYC 9754", "amd-epyc-9754-*", 128, 1),
        public("dual EPYC 7302", "dual-amd-epyc-7302-*", 64, 2),
        public("dual EPYC 7702", "dual-amd-epyc-7702-*", 128, 2),
        public("dual EPYC 9454", "dual-amd-epyc-9454-*", 192, 2),
        public("dual EPYC 9654", "dual-amd-epyc-9654-*", 192, 2),
    ]


def cases(grid: str, count: int) -> list[Case]:
    chance, pool = random.Random(grid), machines(grid)

    def between(least: int, most: int) -> int:
        return round(math.exp(chance.uniform(math.log(least), math.log(most))))

    def draw(machine: Machine) -> Case:
        cpus = chance.choice([machine.cpus, machine.cpus, between(4, machine.cpus)])
        load = between(1, 32), between(20, 2000), between(200, 50_000)
        return Case(machine, cpus, *load, chance.choice([1, 1, 1, between(2, 64)]))

    return [draw(pool[index % len(pool)]) for index in range(count)]


def summarise(results: list[dict[str, Comparison]]) -> None:
    def row(name: str, found: list[Comparison]) -> list[str]:
        errors = [each.forecast / each.gain for each in found]
        near = sum(abs(error - 1) <= NEAR_FORECAST for error in errors)
        spread = f"{min(errors):.2f} to {max(errors):.2f}"
        return [name, f"{near} of {len(found)}", f"{statistics.median(errors):.2f}", spread]

    rows = [row(lock, [result[lock] for result in results if lock in result]) for lock in POLICIES]
    rows.append(row("all", [each for result in results for each in result.values()]))
    print_table(["Policy", "Within 25%", "Median forecast over simulated", "Range"], rows)

    stock, shares = Comparison(gain=1, longest_wait=1, fairness=1, forecast=1), []
    for result in results:
        for kind in KINDS:
            rivals = [stock] + [each for lock, each in result.items() if STOCK[lock] == kind]
            if rivals == [stock]:
                continue
            chosen = max(rivals, key=lambda each: each.forecast)
            shares.append(chosen.gain / max(each.gain for each in rivals))
    near = sum(share >= NEAR_THE_BEST for share in shares)
    print(f"The best forecast is within 10% of the best lock in {near} of {len(shares)} choices.")
    print(f"The worst choice reaches {min(shares):.2f} of the best.")


def from_waits(case: Case) -> dict[str, tuple[Comparison, list[float]]]:
    """Return each policy's comparison with the forecast that `plan` makes, and its range."""
    planned = {stock: candidates(case, stock) for stock in KINDS}
    found = {lock: planned[STOCK[lock]].get(lock.partition(":")[0]) for lock in POLICIES}
    return {
        lock: (replace(compare(case, lock), forecast=candidate["gain"]), candidate["range"])
        for lock, candidate in found.items()
        if candidate
    }


def summarise_ranges(results: list[dict[str, tuple[Comparison, list[float]]]]) -> None:
    summarise([{lock: each for lock, (each, _) in result.items()} for result in results])
    found = [(each.gain, *span) for result in results for each, span in result.values()]
    below = sum(gain < (1 - RANGE_SLACK) * low for gain, low, _ in found)
    above = sum(gain > (1 + RANGE_SLACK) * high for gain, _, high in found)
    print(f"Of {len(found)} gains, {below} are over 5% below their range and {above} above it.")


def check(case: Case) -> dict[str, Comparison]:
    result = {lock: compare(case, lock) for lock in POLICIES}
    figures = " ".join(f"{each.gain:5.2f} ({each.forecast:4.2f})" for each in result.values())
    print(f"{figures}  {case}: {case.workload()}", flush=True)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench forecasts", description=__doc__)
    parser.add_argument("grid", nargs="?", choices=["development", "check"], default="check")
    parser.add_argument("--cases", type=int, default=100)
    arguments = parser.parse_args()
    print(f"Simulated (modelled) gains for {', '.join(POLICIES)}")
    drawn = cases(arguments.grid, arguments.cases)
    checked = in_parallel(check, drawn)
    print("\nGiven the workload:")
    summarise(checked)
    print("\nGiven only the stock lock's waits, for the cases with one user:")
    planned = in_parallel(from_waits, [case for case in drawn if case.identities == 1])
    summarise_ranges([result for result in planned if result])
