# SPDX-License-Identifier: MIT
"""Count tune's false wins, and how often it finds a planted gain. Run it through scripts/bench."""

import argparse
import statistics
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from applications import text
from commands import LOCKTUNE

CANDIDATES = 6
PLANTED_GAIN = 1.2
# The candidates name locks that do not exist, so none of them changes anything. To plant a gain,
# the load compresses less data when the candidate called "planted" is in force. The shell's clock
# leaves out the time to load the library, which would favour stock. `status` prints this script
# too, so the pattern must not match itself.
LOAD = """
"$1" status --json | grep -q 'plant[e]d' && input=less || input=whole
LC_ALL=C TIMEFORMAT='took %R'
time xz -T2 -1 --block-size=16KiB <"$2/$input" >/dev/null
"""


def winners(folder: Path, names: list[str], budget: str) -> dict[str, Any]:
    plan = folder / "plan.toml"
    tables = (f"[[lock]]\nscope = 'user'\nname = '{name}'\npolicy = 'cst'\n" for name in names)
    plan.write_text("schema_version = 1\n" + "".join(tables))
    options = [f"--plan={plan}", f"--budget={budget}", r"--score=took (\S+)", "--lower-is-better"]
    load = ["bash", "-c", LOAD, "-", str(LOCKTUNE), str(folder)]
    command = [str(LOCKTUNE), "tune", *options, "--", *load]
    won = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {lock["name"]: lock["trial"] for lock in tomllib.loads(won).get("lock", [])}


def check(folder: Path, runs: int, budget: str) -> None:
    whole = text(0.1)
    (folder / "whole").write_bytes(whole)
    (folder / "less").write_bytes(whole[: round(len(whole) / PLANTED_GAIN)])
    decoys = [f"decoy{number}" for number in range(CANDIDATES)]
    false_wins, found = 0, []
    for number in range(1, runs + 1):
        false_wins += bool(winners(folder, decoys, budget))
        planted = winners(folder, ["planted", *decoys[1:]], budget).get("planted")
        found += [planted] if planted else []
        print(f"{number} runs of each: {false_wins} false wins, {len(found)} found", flush=True)
    gain = statistics.median(trial["gain"] for trial in found)
    rounds = statistics.median(trial["rounds"] for trial in found)
    print(f"The planted {PLANTED_GAIN}x was put at {gain:.2f}x after {rounds} rounds, as medians.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench tune", description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--budget", default="15", help="seconds for each run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as temporary:
        check(Path(temporary), arguments.runs, arguments.budget)
