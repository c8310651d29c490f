"""Compare the tcp plugin with Open MPI, Gloo and XGBoost's rabit. Run it with `make bench-tcp`."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

from common import FEDCOMM, ROOT, environment, print_table
from federations import isolate

PEERS = ROOT / ".tools" / "peers" / "bin"
KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB]
OPS = ["allreduce", "allgather", "broadcast", "reduce-scatter"]
NAMES = {
    "slices": "fedcomm, slices",
    "alloc": "fedcomm, Alloc",
    "mpi": "Open MPI",
    "gloo": "Gloo",
    "rabit": "rabit",
    "shm-alloc": "fedcomm, Alloc, shared memory",
    "shm-mpi": "Open MPI, shared memory",
}
BESIDE_MPI = ["slices", "alloc", "mpi"]

# Microseconds by size, for each operation, number of ranks and contender.
Results = dict[tuple[str, int, str], dict[int, float]]


def measure(who: str, op: str, ranks: int, sizes: list[int], seconds: float) -> list[float]:
    shared, kind = who.startswith("shm-"), who.removeprefix("shm-")
    command: list[object]
    settings = {}
    if kind == "mpi":
        network = ["--mca", "btl", "sm,self" if shared else "tcp,self", "--mca", "btl_tcp_if_include", "lo"]
        command = [PEERS / "mpirun", "-n", ranks, "--oversubscribe", "--allow-run-as-root", "--mca", "pml", "ob1"]
        command += [*network, PEERS / "tcp_mpi", op, seconds, *sizes]
    elif kind in ("gloo", "rabit"):
        python = PEERS / "python" if kind == "gloo" else sys.executable
        command = [python, ROOT / "bench" / "tcp_peer.py", kind, ranks, seconds, *sizes]
        settings = {"GLOO_SOCKET_IFNAME": "lo"}
    else:
        command = [FEDCOMM, "run", "-n", ranks, "bench", "--json", "--op", op, f"--time={seconds}s"]
        command += ["--sizes", ",".join(map(str, sizes)), f"--alloc={kind == 'alloc'}"]
        settings = {"COMMUNICATOR": "tcp", "COMMUNICATOR_SHARED_MEMORY": "on" if shared else "off"}
    done = subprocess.run(
        list(map(str, command)), env=environment(**settings), capture_output=True, text=True, timeout=300, check=False
    )
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or len(rows) != len(sizes) or any(row["wrong"] for row in rows):
        sys.exit(f"{NAMES[who]} failed, or gave wrong results:\n{done.stdout}{done.stderr}")
    return [row["median_us"] for row in rows]


def run(options: argparse.Namespace) -> Results:
    times: dict[tuple[str, int, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for round_ in range(options.rounds):
        print(f"round {round_ + 1} of {options.rounds}", file=sys.stderr)
        for op in options.ops:
            main = op == "allreduce"
            sizes = options.sizes or (SIZES if main else SIZES[1:-1])
            for ranks in options.ranks:
                for who in options.only or (NAMES if main else BESIDE_MPI):
                    if main or who not in ("gloo", "rabit"):
                        for size, time in zip(sizes, measure(who, op, ranks, sizes, options.seconds), strict=True):
                            times[op, ranks, who][size].append(time)
    return {key: {size: statistics.median(each) for size, each in row.items()} for key, row in times.items()}


def label(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def report(results: Results) -> None:
    for op in dict.fromkeys(op for op, _, _ in results):
        rows, sizes = [], []
        for (its_op, ranks, who), row in results.items():
            if its_op == op:
                sizes = list(row)
                mpi = results.get((op, ranks, "shm-mpi" if who.startswith("shm-") else "mpi"), row)
                cells = [
                    f"{time:,.{time < 100:d}f}" + ("" if mpi is row else f" ({time / mpi[size]:.2f})")
                    for size, time in row.items()
                ]
                rows.append([ranks, NAMES[who], *cells])
        print_table(f"{op}: µs (and the ratio to Open MPI)", ["ranks", "", *map(label, sizes)], rows)
    verdicts = [
        [ranks, what, f"{figure:.3f}", limit, "met" if figure <= limit else "MISSED"]
        for ranks, what, figure, limit in targets(results)
    ]
    print_table("Targets for allreduce: our time over the peer's", ["ranks", "", "ratio", "at most", ""], verdicts)


def targets(results: Results) -> Iterator[tuple[int, str, float, float]]:
    mean, everything = statistics.geometric_mean, range(1 << 40)
    for ranks, alloc_limit, slices_limit in (2, 1.0, 1.25), (4, 1.25, 1.5):
        for what, ours, peer, sizes, summary, limit in (
            ("Alloc / Open MPI, mean from 64 KiB", ["alloc"], "mpi", everything[64 * KIB :], mean, alloc_limit),
            ("slices / Open MPI, mean from 64 KiB", ["slices"], "mpi", everything[64 * KIB :], mean, slices_limit),
            ("either / Open MPI, worst size", ["slices", "alloc"], "mpi", everything, max, 2.0),
            ("either / Gloo, worst size", ["slices", "alloc"], "gloo", everything, max, 1.0),
            ("either / rabit, worst size", ["slices", "alloc"], "rabit", everything, max, 1.0),
            ("either / rabit, worst up to 4 KiB", ["slices", "alloc"], "rabit", everything[: 4 * KIB + 1], max, 0.2),
            ("Alloc / Open MPI, shared memory, mean from 1 MiB", ["shm-alloc"], "shm-mpi", everything[MIB:], mean, 1.0),
        ):
            ratios = [
                results["allreduce", ranks, who][size] / time
                for who in ours
                for size, time in results.get(("allreduce", ranks, peer), {}).items()
                if size in sizes and ("allreduce", ranks, who) in results
            ]
            if ratios:
                yield ranks, what, summary(ratios), limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 4])
    parser.add_argument("--sizes", nargs="+", type=int, help="in bytes, each a multiple of 8")
    parser.add_argument("--only", nargs="+", choices=NAMES, help="the contenders to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.08, help="roughly how long to spend on each size")
    options = parser.parse_args()
    isolate()  # rabit listens on every interface
    report(run(options))


if __name__ == "__main__":
    main()
