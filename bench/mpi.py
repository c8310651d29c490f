"""Time the mpi plugin beside the same call from C, on the same Open MPI."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict

from common import FEDCOMM, ROOT, environment, print_table
from federations import isolate

PEERS = ROOT / ".tools" / "peers"
CONTENDERS = ("C", "Alloc", "slices")
LIMIT, FROM_KIB = 1.2, 1024  # the target for Alloc / C


def measure(who: str, op: str, options: argparse.Namespace) -> list[float]:
    sizes = [str(kib << 10) for kib in options.kib]
    command: list[object] = [PEERS / "bin/mpirun", "-n", options.ranks, "--oversubscribe", "--allow-run-as-root"]
    if who == "C":
        command += [PEERS / "bin/tcp_mpi", op, options.seconds, *sizes]
    else:
        command += [FEDCOMM, "bench", "--json", "--op", op, f"--time={options.seconds}s", f"--alloc={who == 'Alloc'}"]
        command += ["--sizes", ",".join(sizes)]
    settings = environment(COMMUNICATOR="mpi", COMMUNICATOR_PLUGIN_PATH=str(PEERS / "plugins"))
    done = subprocess.run(
        list(map(str, command)), env=settings, capture_output=True, text=True, timeout=300, check=False
    )
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or len(rows) != len(sizes) or any(row["wrong"] for row in rows):
        sys.exit(f"{who} failed, or gave wrong results:\n{done.stdout}{done.stderr}")
    return [row["median_us"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["allreduce", "reduce-scatter", "allgather", "broadcast"])
    parser.add_argument("--kib", nargs="+", type=int, default=[1, 1024, 4096, 16384, 65536], help="sizes in KiB")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each size")
    options = parser.parse_args()
    isolate()
    for op in options.ops:
        runs = defaultdict(list)
        for _ in range(options.rounds):
            for who in CONTENDERS:
                runs[who].append(measure(who, op, options))
        rows = []
        for i, kib in enumerate(options.kib):
            c, alloc, slices = (statistics.median(run[i] for run in runs[who]) for who in CONTENDERS)
            size = f"{kib >> 10} MiB" if kib % 1024 == 0 else f"{kib} KiB"
            verdict = "" if kib < FROM_KIB else "met" if alloc / c <= LIMIT else "MISSED"
            cells = [f"{c:.1f}", f"{alloc:.1f}", f"{alloc / c:.2f}", verdict, f"{slices:.1f}", f"{slices / c:.2f}"]
            rows.append([size, *cells])
        header = ["Size", "C (µs)", "Alloc (µs)", "Alloc / C", f"At most {LIMIT}", "Slices (µs)", "Slices / C"]
        print_table(f"The mpi plugin: {op} of float64, {options.ranks} ranks", header, rows)


if __name__ == "__main__":
    main()
