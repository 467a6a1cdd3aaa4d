# SPDX-License-Identifier: MIT
"""Helpers with which the benchmarks and the application tests run commands."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
LOCKTUNE = Path(os.environ.get("LOCKTUNE", CHECKOUT / "target/release/locktune"))
PATIENCE_S = 60

Word = str | Path | float


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(problem)


@contextlib.contextmanager
def started(*command: Word) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in its own process group, so that a hang leaves no descendant behind."""
    words, pipe = [str(word) for word in command], subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate(timeout=PATIENCE_S)
    said = errors.decode(errors="replace")[-2000:]
    require(not process.returncode, f"{process.args!r} gave {process.returncode}:\n{said}")
    return output


def run(*command: Word) -> bytes:
    with started(*command) as process:
        return finish(process)


def figure(pattern: str, output: bytes) -> float:
    found = re.search(pattern, output.decode())
    if not found:
        sys.exit(f"nothing matches {pattern!r} in:\n{output.decode()}")
    return float(found[1])
