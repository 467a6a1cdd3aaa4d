# SPDX-License-Identifier: MIT
"""Compile a probe with BCC and attach it. The locktune binary embeds this script.

The arguments are the folder of the sources and the tracepoints, in the order to attach them. It
prints each one's program and link descriptors as JSON, and keeps them open until stdin ends.
"""

import json
import sys

from bcc import BPF


def attach(folder: str, tracepoints: list[str]) -> dict[str, list[int]]:
    entries = [
        f"int run_{name}(struct bpf_raw_tracepoint_args *ctx) {{ return on_{name}((__u64 *)ctx); }}"
        for name in tracepoints
    ]
    probe = BPF(text="\n".join(['#include "probe.h"', *entries]), cflags=[f"-I{folder}"])
    found = {}
    for name in tracepoints:
        probe.attach_raw_tracepoint(tp=name, fn_name=f"run_{name}")
        program = probe.load_func(f"run_{name}", BPF.RAW_TRACEPOINT)
        found[name] = [program.fd, probe.raw_tracepoint_fds[name.encode()]]
    return found


if __name__ == "__main__":
    print(json.dumps(attach(sys.argv[1], sys.argv[2:])), flush=True)
    sys.stdin.read()
