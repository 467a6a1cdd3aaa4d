# SPDX-License-Identifier: MIT
"""Draw docs/scaling.svg: simulated throughput against CPUs. Run it through scripts/bench."""

import functools

from commands import CHECKOUT
from matplotlib import pyplot
from simulator import Case, Machine, in_parallel, servers, simulate

# Each row of the chart is one kind of lock. Each curve has a label, a colour and a line style.
ROWS = {
    "Spinlock": {
        "combiner": ("ideal combiner", "#999999", ":"),
        "tclock": ("TCLocks", "#0072b2", "-o"),
        "ron": ("RON", "#d55e00", "-s"),
        "cna": ("CNA", "#999999", "--"),
        "qspinlock": ("stock", "#000000", "-"),
    },
    "Mutex": {
        "cst": ("CST", "#009e73", "-^"),
        "tclock:mutex": ("TCLocks", "#0072b2", "-o"),
        "mutex": ("stock", "#000000", "-"),
    },
}
TITLE = """\
Simulated: throughput of one kernel lock against CPUs. No figure here is from hardware.
Each section writes 4 cache lines and works for 100 ns, and a CPU then works alone for 2 µs.
A transfer costs the machine's measured latency. There is no preemption or bandwidth limit."""


def millions_per_s(machine: Machine, lock: str, cpus: int) -> float:
    return float(simulate(Case(machine, cpus), lock)["ops_per_s"]) / 1e6


def draw(machines: list[Machine]) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "locktune", "font.size": 9})
    figure, rows = pyplot.subplots(
        len(ROWS), len(machines), sharey="row", figsize=(10, 6), layout="constrained"
    )
    for row, (kind, curves) in zip(rows, ROWS.items(), strict=True):
        for axes, machine in zip(row, machines, strict=True):
            counts = [1 << power for power in range(1, machine.cpus.bit_length())]
            for lock, (label, colour, style) in curves.items():
                rates = in_parallel(functools.partial(millions_per_s, machine, lock), counts)
                axes.plot(counts, rates, style, color=colour, label=label, markersize=3)
            axes.set(title=f"{kind}, {machine.name}", xlabel="CPUs", xscale="log")
            axes.set_xticks(counts, map(str, counts))
            axes.minorticks_off()
        row[0].set(ylabel="million sections a second", ylim=(0, None))
        row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.suptitle(TITLE, fontsize=10)
    figure.savefig(CHECKOUT / "docs/scaling.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    _, two_sockets, mesh, _, chiplets = servers()
    draw([mesh, two_sockets, chiplets])
