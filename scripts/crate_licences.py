# SPDX-License-Identifier: MIT
"""Print the crates that are linked into locktune, each with its licence, and then their notices."""

import json
import subprocess
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
NOTICE_PREFIXES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout.decode()


def linked_crates() -> list[dict[str, Any]]:
    """Return Cargo's metadata for each crate in the binary, other than locktune's own."""
    tree = cargo("tree", "--package=locktune", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    return [it for it in packages if it["source"] and (it["name"], f"v{it['version']}") in linked]


def main() -> None:
    crates_by_notice: dict[str, list[str]] = {}
    print("locktune links these Rust crates:\n")
    for crate in linked_crates():
        print(f"  {crate['name']} {crate['version']}: {crate['license']}")
        for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if path.is_file() and path.name.upper().startswith(NOTICE_PREFIXES):
                notice = path.read_text(encoding="utf-8", errors="replace").strip()
                crates_by_notice.setdefault(notice, []).append(crate["name"])

    for notice, crates in crates_by_notice.items():
        print(f"\n---- From {', '.join(crates)} ----\n\n{notice}")


if __name__ == "__main__":
    main()
