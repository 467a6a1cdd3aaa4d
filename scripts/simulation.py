# SPDX-License-Identifier: MIT
"""Make the simulated figures for the kernel's lock policies. Run it through scripts/bench."""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace

from simulator import (
    POLICIES,
    Case,
    Comparison,
    compare,
    in_parallel,
    print_table,
    servers,
    simulate,
)

SHOWN = ["cna", "combiner", *POLICIES]
COSTS = {
    "as they are": [],
    "transfers halved": ["--scale-transfers=0.5"],
    "transfers doubled": ["--scale-transfers=2"],
    "CPU costs halved": ["--scale-cpu=0.5"],
    "CPU costs doubled": ["--scale-cpu=2"],
    "lines can be stolen": ["--steal"],
    "the data is fetched at once": ["--overlap=4"],
}


def full_machines() -> list[Case]:
    """Return each server with all its CPUs, after one socket of the first."""
    return [Case(servers()[0], 16)] + [Case(machine, machine.cpus) for machine in servers()]


def compare_all(cases: list[Case], lock: str, *options: str) -> list[Comparison]:
    return in_parallel(lambda case: compare(case, lock, *options), cases)


def span(values: list[float]) -> str:
    return f"{min(values):.2f} to {max(values):.2f}"


def gains() -> None:
    """Throughput over the stock lock's, and the worst fairness and longest wait."""
    cases = full_machines()
    found = {lock: compare_all(cases, lock) for lock in SHOWN}
    columns = [[f"{each.gain:.2f}" for each in column] for column in found.values()]
    rows = [list(row) for row in zip(map(str, cases), *columns, strict=True)]
    for lock in POLICIES:
        found[lock] += compare_all(cases, lock, "--planned")
    fairness = [f"{min(each.fairness for each in column):.2f}" for column in found.values()]
    waits = [f"{max(each.longest_wait for each in column):.1f}" for column in found.values()]
    rows += [["Least fairness", *fairness], ["Longest wait over stock's", *waits]]
    print_table(["Machine, CPUs", *SHOWN], rows)


def costs() -> None:
    """The same machines under other cost rules."""

    def row(name: str) -> list[str]:
        cases = [case.given(*COSTS[name]) for case in full_machines()]

        def ratio(ours: str, theirs: str) -> str:
            pairs = zip(compare_all(cases, ours), compare_all(cases, theirs), strict=True)
            return span([first.gain / second.gain for first, second in pairs])

        found = [compare_all(cases, lock) for lock in ("ron", "tclock", "cst")]
        fairness = min(each.fairness for each in itertools.chain(*found))
        wait = max(each.longest_wait for each in itertools.chain(*found))
        over_stock = [span([each.gain for each in column]) for column in found]
        rivals = ratio("tclock", "combiner"), ratio("tclock", "ron"), ratio("cst", "cna")
        return [name, *over_stock, *rivals, f"{fairness:.2f}", f"{wait:.1f}"]

    heading = ["Costs", "ron", "tclock", "cst", "tclock / combiner", "tclock / ron", "cst / cna"]
    print_table([*heading, "Fairness", "Longest wait"], map(row, COSTS))


def shallow() -> None:
    """The least gain where a policy has little to win."""
    few = [Case(machine, cpus) for machine in servers() for cpus in (2, 4, 8)]
    groups = {
        "2 to 8 CPUs": few,
        "2 to 8 CPUs, 1 line": [replace(case, lines=1) for case in few],
        "2 to 8 CPUs, 200 ns apart": [replace(case, think_ns=200) for case in few],
        "2 to 8 CPUs, 1 line, 200 ns apart": [replace(case, lines=1, think_ns=200) for case in few],
        "All CPUs, 1 line": [replace(case, lines=1) for case in full_machines()],
    }

    def least(cases: list[Case], lock: str) -> str:
        return f"{min(each.gain for each in compare_all(cases, lock)):.2f}"

    rows = ([name, *(least(cases, lock) for lock in POLICIES)] for name, cases in groups.items())
    print_table(["Load", *POLICIES], rows)


def lines() -> None:
    """TCLocks' throughput over RON's, as sections write more."""

    def row(count: int) -> list[str]:
        cases = [replace(case, lines=count) for case in full_machines()]
        pairs = zip(compare_all(cases, "tclock"), compare_all(cases, "ron"), strict=True)
        return [str(count), span([ours.gain / theirs.gain for ours, theirs in pairs])]

    print_table(["Lines", "tclock / ron"], map(row, [1, 2, 4, 16, 64]))


def textbook() -> None:
    """Millions of sections a second under locks whose behaviour is well known."""
    socket, counts = Case(servers()[1], 2, think_ns=100).given("--sections=5000"), [2, 4, 8, 16, 32]

    def row(lock: str) -> list[str]:
        reports = [simulate(replace(socket, cpus=cpus), lock) for cpus in counts]
        return [lock, *(f"{report['ops_per_s'] / 1e6:.2f}" for report in reports)]

    print_table(["CPUs of one socket", *map(str, counts)], in_parallel(row, ["tas", "mcs"]))


PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part for part in (gains, lines, shallow, costs, textbook)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench simulation", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    for name in names:
        print(f"{PARTS[name].__doc__} All are simulated.\n")
        PARTS[name]()
