"""Time allreduce on device memory: the adapter against plain copies, and the nccl plugin against the same in process.

The latter calls NCCL through our own code too, so the ratio is the price of the process boundary alone.

It needs a GPU, and nothing but Python's standard library.
"""

import argparse
import json
import statistics
import subprocess
from typing import NamedTuple

from common import FEDCOMM, environment, print_table


class Way(NamedTuple):
    transport: str
    settings: dict[str, str]
    flags: tuple[str, ...] = ()


TCP = {"COMMUNICATOR": "tcp", "COMMUNICATOR_DEVICE_TRANSPORT": "adapter"}
WAYS = {
    "pageable copies": Way("pageable", TCP, ("--pageable",)),
    "adapter": Way("adapter", TCP),
    "nccl plugin": Way("nccl", {"COMMUNICATOR": "nccl"}),
    "nccl plugin, mapped": Way("nccl", {"COMMUNICATOR": "nccl", "COMMUNICATOR_NCCL_MAPPING": "on"}),
    "nccl in process": Way("nccl", {"COMMUNICATOR": "nccl", "COMMUNICATOR_IN_PROCESS": "on"}),
}
# Each ratio is the first way's time over the second's, with its target at 128 MiB.
RATIOS = [("pageable copies", "adapter", "at least 1.5"), ("nccl plugin", "nccl in process", "at most 1.1")]


def microseconds(way: Way, ranks: int, size: str, gpu_each: bool) -> float:
    # NCCL lets ranks share a GPU only if it takes them for separate machines.
    share = [] if gpu_each else ["COMMUNICATOR_DEVICE=0", "NCCL_HOSTID=rank{rank}", "NCCL_SOCKET_IFNAME=lo"]
    bench = [str(FEDCOMM), "bench", "--device", "auto", "--sizes", size, "--time", "1s", "--json", *way.flags]
    command = [str(FEDCOMM), "run", "-n", str(ranks), "--", "env", *share, *bench]
    env = environment(COMMUNICATOR_LOG_LEVEL="error", **way.settings)
    result = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    if result["transport"] != way.transport:
        raise SystemExit(f"wanted to time {way.transport}, but {result['transport']} ran")
    return float(result["median_us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--sizes", default="8,1MiB,128MiB")
    parser.add_argument("--gpu-each", action="store_true", help="give each rank a GPU of its own, not all GPU 0")
    args = parser.parse_args()
    subprocess.run([str(FEDCOMM), "devices"], env=environment(), check=True, timeout=300)
    rows = []
    for size in args.sizes.split(","):
        turns = [
            [microseconds(way, args.ranks, size, args.gpu_each) for way in WAYS.values()] for _ in range(args.runs)
        ]
        medians = dict(zip(WAYS, map(statistics.median, zip(*turns, strict=True)), strict=True))
        ratios = [f"{medians[a] / medians[b]:.2f}" for a, b, _ in RATIOS]
        rows.append([size, *(f"{m:.0f}" for m in medians.values()), *ratios])
    header = ["size", *WAYS, *(f"{a} / {b} (target at 128 MiB: {target})" for a, b, target in RATIOS)]
    print_table(f"Allreduce of float64 on the GPU, {args.ranks} ranks, microseconds", header, rows)


if __name__ == "__main__":
    main()
