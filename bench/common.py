"""Helpers that the benchmarks share."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FEDCOMM = ROOT / "bin" / "fedcomm"


def environment(**settings: str) -> dict[str, str]:
    """Return this process's environment with these communicator settings in place of the user's."""
    theirs = ("COMMUNICATOR", "XGBOOST_COMMUNICATOR", "FEDERATED_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | settings


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under a heading."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
