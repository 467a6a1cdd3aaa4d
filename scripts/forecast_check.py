# SPDX-License-Identifier: MIT
"""Compare the model's forecasts for kernel locks with the simulator. Run it through scripts/bench."""

import argparse
import math
import random
import statistics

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

    rows = [row(lock, [result[lock] for result in results]) for lock in POLICIES]
    rows.append(row("all", [each for result in results for each in result.values()]))
    print_table(["Policy", "Within 25%", "Median forecast over simulated", "Range"], rows)

    stock, shares = Comparison(gain=1, longest_wait=1, fairness=1, forecast=1), []
    for result in results:
        for kind in dict.fromkeys(STOCK.values()):
            rivals = [stock] + [each for lock, each in result.items() if STOCK[lock] == kind]
            chosen = max(rivals, key=lambda each: each.forecast)
            shares.append(chosen.gain / max(each.gain for each in rivals))
    near = sum(share >= NEAR_THE_BEST for share in shares)
    print(f"The best forecast is within 10% of the best lock in {near} of {len(shares)} choices.")
    print(f"The worst choice reaches {min(shares):.2f} of the best.")


def check(case: Case) -> dict[str, Comparison]:
    result = {lock: compare(case, lock, "--planned") for lock in POLICIES}
    figures = " ".join(f"{each.gain:5.2f} ({each.forecast:4.2f})" for each in result.values())
    print(f"{figures}  {case}: {case.workload()}", flush=True)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench forecasts", description=__doc__)
    parser.add_argument("grid", nargs="?", choices=["development", "check"], default="check")
    parser.add_argument("--cases", type=int, default=100)
    arguments = parser.parse_args()
    print(f"Simulated (modelled) gains for {', '.join(POLICIES)}")
    summarise(in_parallel(check, cases(arguments.grid, arguments.cases)))
