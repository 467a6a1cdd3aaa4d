# SPDX-License-Identifier: MIT
"""Measure what top costs, in a real terminal. Run it through scripts/bench."""

import contextlib
import itertools
import json
import shlex
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands import CHECKOUT, LOCKTUNE, PATIENCE_S, Word, figure, require, run, started

STORED = CHECKOUT / "tests/it/recording-1.jsonl"
VIEWS = ["overview", "locks", "batches", "handovers", "bypass", "TLB", "compare"]
LIVE_S = 30
DAY_S = 86_400
FRAMES = 20


@dataclass
class Top:
    socket: Path

    def tmux(self, *words: Word) -> bytes:
        return run("tmux", "-u", "-f/dev/null", "-S", self.socket, *words)

    def read(self, name: str) -> bytes:
        pid = int(self.tmux("display", "-p", "#{pane_pid}"))
        return Path(f"/proc/{pid}/{name}").read_bytes()

    def cpu_ms(self) -> float:
        return int(self.read("schedstat").split()[0]) / 1e6

    def memory_mb(self, field: str) -> float:
        return figure(rf"{field}:\s+(\d+)", self.read("status")) * 1024 / 1e6

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while text.encode() not in self.tmux("capture-pane", "-p"):
            require(time.monotonic() < deadline, f"top never showed {text}")
            time.sleep(0.05)

    def ms_per_key(self, keys: str) -> float:
        """Return top's CPU time per key, in ms. A pause after each gives it a frame of its own."""
        before = self.cpu_ms()
        for key in keys:
            self.tmux("send-keys", "-l", key)
            time.sleep(0.15)
        return (self.cpu_ms() - before) / len(keys)


@contextlib.contextmanager
def opened(folder: Path, *options: Word) -> Iterator[Top]:
    top = Top(Path(tempfile.mkdtemp(dir=folder), "tmux"))
    command = shlex.join(map(str, ["exec", LOCKTUNE, "top", *options]))
    top.tmux("new-session", "-d", "-x200", "-y60", command)
    try:
        top.wait_for("waiting")
        yield top
    finally:
        top.tmux("kill-server")


def live(folder: Path) -> None:
    load = f"{CHECKOUT}/target/guest/churn mmap 2 600 & sysbench threads --threads=4 --time=600 run"
    profile = folder / "profile.json"
    run(LOCKTUNE, "probe", "--only=latency,syscall", "--latency-budget=1", "-o", profile)
    with started(LOCKTUNE, "run", "--policy=cst", "--", "sh", "-c", load) as program:
        options = [f"--pid={program.pid}", f"--profile={profile}", f"--record={folder}/live"]
        with opened(folder, *options) as top:
            top.wait_for("cst")
            before = top.cpu_ms()
            time.sleep(LIVE_S)
            share = (top.cpu_ms() - before) / 1000 / LIVE_S
            now, peak = top.memory_mb("VmRSS"), top.memory_mb("VmHWM")
    print(f"Live, recording: {share:.2%} of a core; {now:.0f} MB, and {peak:.0f} MB at the peak")


def write(path: Path, lines: Iterator[dict[str, Any]]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
    return path


def day(folder: Path, header: dict[str, Any], samples: list[dict[str, Any]]) -> None:
    def lines() -> Iterator[dict[str, Any]]:
        yield header
        for second, sample in zip(range(1, DAY_S + 1), itertools.cycle(samples)):
            sender = {"pid": second, "process": "brief", "cause": "exit", "requests": 1}
            yield {"sample": sample | {"end_s": second, "seconds": 1, "senders": [sender]}}

    path = write(folder / "day", lines())
    with opened(folder, "--replay", path, "--speed=4096") as top:
        found = []
        for moment in ["x 1:", "x 12:", "END"]:
            top.wait_for(moment)
            found.append(f"{top.memory_mb('VmRSS'):.1f}")
    size = path.stat().st_size / 1e6
    print(f"Replay of a day ({size:.0f} MB), after 1, 12 and 24 hours: {', '.join(found)} MB")


def large(folder: Path, header: dict[str, Any], samples: list[dict[str, Any]]) -> None:
    sample = next(sample for sample in samples if sample["handovers"])
    hot = next(lock for lock in sample["locks"] if "queue" in lock)

    def lock(number: int) -> Any:
        name, waits = {"name": f"lock{number}"}, {"total_ns": -number % 10_007}
        return hot | {"id": hot["id"] | name, "waits": hot["waits"] | waits}

    locks = [lock(number) for number in range(1, 10_001)]
    groups = [list(range(first, first + 4)) for first in range(0, 512, 4)]
    cells = [[20 + 10 * (row ^ column).bit_length() for column in range(128)] for row in range(128)]
    latency = {"map": {"groups": groups, "cells_ns": cells}, "ring": list(range(512))}
    metadata = header["recording"] | {"latency": header["recording"]["latency"] | latency}
    periods = (
        {"sample": sample | {"end_s": at, "locks": locks, "marks": []}} for at in range(1, 13)
    )
    path = write(folder / "large", itertools.chain([header | {"recording": metadata}], periods))

    with opened(folder, "--replay", path, "--speed=0.125") as top:
        top.ms_per_key("pb")
        step = top.ms_per_key("." * 8)
        frames = {
            name: top.ms_per_key(f"{key}r" * (FRAMES // 2)) for key, name in enumerate(VIEWS, 1)
        }
    print("512 CPUs and 10,000 locks at 200x60, to sort and draw a frame:")
    print("  " + ", ".join(f"{name} {ms:.1f} ms" for name, ms in frames.items()))
    print(f"  and {step:.0f} ms to read such a sample from a file, add it up and draw it")


if __name__ == "__main__":
    first, *rest = map(json.loads, STORED.read_text().splitlines())
    stored = [line["sample"] for line in rest if "sample" in line]
    with tempfile.TemporaryDirectory() as temporary:
        live(Path(temporary))
        day(Path(temporary), first, stored)
        large(Path(temporary), first, stored)
