"""Compare the engine with blocking calls, and its tuner with a grid of fixed settings."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from common import FEDCOMM, ROOT, environment, print_table
from federations import our_federation
from links import link

TENSORS = str(ROOT / "bin" / "tensors")
THRESHOLDS = [64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20]
CYCLES = ["250us", "1ms", "4ms", "16ms", "64ms"]
FAR = "federated, 3 parties, 40 ms"

Run = Callable[[Sequence[str]], str]  # runs a command on every rank, and returns what rank 0 printed
Ways = dict[str, dict[str, Any]]


def near(ranks: int, shared_memory: str) -> Run:
    env = environment(COMMUNICATOR="tcp", COMMUNICATOR_SHARED_MEMORY=shared_memory, COMMUNICATOR_LOG_LEVEL="error")
    launch = [str(FEDCOMM), "run", "-n", str(ranks), "--"]
    return lambda command: subprocess.check_output([*launch, *command], env=env, text=True, timeout=300)


@contextmanager
def far() -> Iterator[Run]:
    """Three parties with masks on, each 40 ms and 100 Mbit/s from the hub."""
    with our_federation(3) as federation, ExitStack() as links:
        for settings in federation.settings:
            settings["COMMUNICATOR_ADDRESS"] = links.enter_context(link(f"127.0.0.1:{federation.port}")).address
        yield lambda command: federation.run(command)[0]


def tensors(run: Run, ways: Sequence[str], **flags: int) -> Ways:
    output = run([TENSORS, *(f"-{name}={value}" for name, value in flags.items()), *ways])
    return {way["way"]: way for way in map(json.loads, output.splitlines())}


def median(runs: Sequence[Ways], way: str) -> float:
    return statistics.median(float(ways[way]["median_ms"]) for ways in runs)


def speedups(jobs: dict[str, list[Ways]], target: int) -> None:
    rows = []
    for job, runs in jobs.items():
        blocking, engine = median(runs, "blocking"), median(runs, "tuned")
        rows.append([job, f"{blocking:.2f}", f"{engine:.2f}", f"{blocking / engine:.1f}x", f"{target}x"])
    print_table("A step of 200 tensors of 4 KiB, ms", ["job", "blocking", "engine", "speed-up", "target"], rows)


def tuning(jobs: dict[str, list[Ways]]) -> None:
    rows = []
    for job, runs in jobs.items():
        fixed = {way: median(runs, way) for way in runs[0] if "," in way}
        best, tuned = min(fixed, key=lambda way: fixed[way]), median(runs, "tuned")
        steps = statistics.median(ways["tuned"]["tuning_steps"] for ways in runs)
        times = [f"{ms:.2f}" for ms in (fixed[best], max(fixed.values()), tuned)]
        rows.append([job, best, *times, f"{tuned / fixed[best]:.2f}", f"{steps:.0f}"])
    header = ["job", "best bytes,cycle", "best", "worst", "tuned", "tuned / best (target 1.15)", "steps to tune"]
    print_table("The tuner and a grid of fixed settings, ms a step", header, rows)


def tcp(runs: int) -> None:
    jobs = {
        f"tcp, {ranks} ranks, shared memory {shared}": [
            tensors(near(ranks, shared), ["blocking", "tuned"]) for _ in range(runs)
        ]
        for ranks in (2, 4)
        for shared in ("off", "on")
    }
    speedups(jobs, 3)


def grid(runs: int) -> None:
    ways = ["tuned", *(f"{threshold},{cycle}" for threshold in THRESHOLDS for cycle in CYCLES)]
    loads = {"200 x 4 KiB": {"steps": 15}, "64 x 128 KiB": {"tensors": 64, "bytes": 128 << 10, "steps": 3}}
    run = near(2, "off")
    tuning({f"tcp, {load}": [tensors(run, ways, **flags) for _ in range(runs)] for load, flags in loads.items()})


def wan(runs: int) -> None:
    ways = [f"{threshold},{cycle}" for threshold in THRESHOLDS[1:4] for cycle in CYCLES[::2]]
    with far() as run:
        found = tensors(run, ["blocking", "tuned", *ways], steps=1, turns=runs)
    speedups({FAR: [found]}, 30)
    tuning({FAR: [found]})


def main() -> None:
    parts = {part.__name__: part for part in (tcp, grid, wan)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)


if __name__ == "__main__":
    main()
