"""Time the tcp plugin's allreduce between two network namespaces, with and without encryption."""

import argparse
import json
import secrets
import statistics
import subprocess
import sys

from common import FEDCOMM, environment, print_table
from federations import isolate

SIZES = ["8", "64KiB", "1MiB", "16MiB", "128MiB"]

# Rank 0 stays in this script's own namespace, and rank 1 gets another at the far end of a veth pair.
WIRE = """
ip link add near type veth peer name far netns {far}
ip address add 10.77.0.1/24 dev near
ip link set near up
nsenter --target {far} --net sh -ec 'ip address add 10.77.0.2/24 dev far; ip link set far up'
"""


def microseconds(far: int, encryption: str, seconds: float) -> list[float]:
    job = {
        "COMMUNICATOR": "tcp",
        "COMMUNICATOR_ADDRESS": "10.77.0.1:9091",
        "COMMUNICATOR_WORLD_SIZE": "2",
        "COMMUNICATOR_TOKEN": secrets.token_hex(32),
        "COMMUNICATOR_ENCRYPTION": encryption,
        "COMMUNICATOR_SHARED_MEMORY": "off",
        "COMMUNICATOR_LOG_LEVEL": "error",
    }
    bench = [str(FEDCOMM), "bench", "--json", "--alloc", f"--time={seconds}s", "--sizes", ",".join(SIZES)]
    second = ["nsenter", "--target", str(far), "--net", *bench]
    with subprocess.Popen(second, env=environment(COMMUNICATOR_RANK="1", **job)):
        env = environment(COMMUNICATOR_RANK="0", **job)
        output = subprocess.run(bench, env=env, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    if any(row["wrong"] for row in rows):
        sys.exit(f"with encryption {encryption}, a sum was wrong")
    return [row["median_us"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="roughly how long to spend on each size")
    options = parser.parse_args()
    isolate()
    holder = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
        assert far.stdout is not None
        far.stdout.readline()
        subprocess.run(["sh", "-ec", WIRE.format(far=far.pid)], check=True, timeout=30)
        times: dict[str, list[list[float]]] = {"off": [], "on": []}
        for _ in range(options.rounds):
            for encryption, rounds in times.items():
                rounds.append(microseconds(far.pid, encryption, options.seconds))
    plain, encrypted = ([statistics.median(each) for each in zip(*rounds, strict=True)] for rounds in times.values())
    rows = [
        [size, f"{a:,.0f}", f"{b:,.0f}", f"{b / a:.2f}"] for size, a, b in zip(SIZES, plain, encrypted, strict=True)
    ]
    header = ["size", "plain", "encrypted", "ratio (target from 1 MiB: at most 2)"]
    print_table("Allreduce of float64 between two namespaces, microseconds", header, rows)


if __name__ == "__main__":
    main()
