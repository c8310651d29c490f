"""Price the plugin boundary: the same small call with and without a plugin process."""

import argparse
import json
import statistics
import subprocess

from common import FEDCOMM, environment, print_table

WAYS = {
    "in process": {"COMMUNICATOR_IN_PROCESS": "on"},
    "plugin": {},
    "plugin, gRPC only": {"COMMUNICATOR_PLUGIN_CHANNEL": "grpc"},
}
JOBS = [("tcp", 1), ("tcp", 2), ("federated", 2)]
TARGET = 15  # microseconds


def microseconds(kind: str, ranks: int, settings: dict[str, str]) -> float:
    command = [str(FEDCOMM), "run", "-n", str(ranks), "bench", "--sizes", "8", "--json"]
    env = environment(COMMUNICATOR=kind, COMMUNICATOR_LOG_LEVEL="error", **settings)
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=120)
    return float(json.loads(result.stdout)["median_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    rows = []
    for kind, ranks in JOBS:
        turns = [[microseconds(kind, ranks, settings) for settings in WAYS.values()] for _ in range(runs)]
        medians = [statistics.median(way) for way in zip(*turns, strict=True)]
        added = medians[1] - medians[0]
        rows.append([kind, ranks, *(f"{m:.1f}" for m in medians), f"{added:+.1f}", f"{added / TARGET:.2f}"])
    header = ["communicator", "ranks", *WAYS, "the plugin adds", f"over the target of {TARGET} (at most 1)"]
    print_table(f"Allreduce of 8 bytes, microseconds, median of {runs} runs", header, rows)


if __name__ == "__main__":
    main()
