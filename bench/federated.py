"""Allreduce through our hub, with and without masks, beside XGBoost's federation with mutual TLS."""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict

from common import FEDCOMM, environment, print_table
from federations import isolate, our_federation, xgboost_federation

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB]
REPEATED = 16 * MIB  # larger sizes take minutes, so only the first run has them
MEMORY_TARGET = 100  # MiB
MASKED_TARGETS = {"float64": 1.2, "int64": 2.5}  # from 1 MiB

# This mirrors `fedcomm bench`. It calls XGBoost's C function in place, which spares the copy that its Python makes.
PEER = """
import ctypes, json, sys, time
import numpy as np, xgboost
from xgboost.collective import Op, _map_dtype, allreduce, get_rank, get_world_size
from xgboost.core import _LIB

dtype, budget, sizes = np.dtype(sys.argv[1]), float(sys.argv[2]), map(int, sys.argv[3:])
with xgboost.collective.CommunicatorContext(dmlc_communicator="federated"):
    rank, world = get_rank(), get_world_size()
    assert world > 1
    for size in sizes:
        buf = np.empty(size // dtype.itemsize, dtype)
        arguments = buf.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(buf.size), _map_dtype(dtype), int(Op.SUM)

        def repeat(calls):
            times = []
            for _ in range(calls):
                buf.fill(rank + 1)
                if size >= 65536:
                    allreduce(np.zeros(1), Op.SUM)
                start = time.perf_counter()
                status = _LIB.XGCommunicatorAllreduce(*arguments)
                times.append(time.perf_counter() - start)
                assert status == 0
            assert (buf == world * (world + 1) // 2).all()
            return allreduce(np.array([np.median(times)]), Op.MAX)[0]

        median = repeat(min(max(int(budget / repeat(9 if size <= 1 << 20 else 1)), 3), 5000))
        print(json.dumps({"bytes": size, "median_us": median * 1e6, "wrong": 0}), flush=True)
"""


def medians(output: str) -> dict[int, float]:
    results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    if any(result["wrong"] for result in results):
        sys.exit(f"wrong results:\n{output}")
    return {result["bytes"]: result["median_us"] for result in results}


def bench(dtype: str, sizes: list[int], budget: float) -> list[str]:
    return ["bench", "--json", f"--type={dtype}", f"--sizes={','.join(map(str, sizes))}", f"--time={budget}s"]


def ours(parties: int, dtype: str, masks: str, sizes: list[int], budget: float) -> dict[int, float]:
    command = [str(FEDCOMM), "run", f"--world-size={parties}", *bench(dtype, sizes, budget)]
    env = environment(COMMUNICATOR_SECURE_AGGREGATION=masks, COMMUNICATOR_LOG_LEVEL="error")
    return medians(subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout)


def theirs(parties: int, dtype: str, sizes: list[int], budget: float) -> tuple[dict[int, float], float]:
    with xgboost_federation(parties) as federation:
        outputs = federation.run([sys.executable, "-c", PEER, dtype, str(budget), *map(str, sizes)])
        return medians(outputs[0]), federation.peak_mib()


def hub_peak(parties: int, masks: str, size: int) -> float:
    with our_federation(parties) as federation:
        command = [str(FEDCOMM), *bench("float64", [size], 0.1)]
        medians(federation.run(command, COMMUNICATOR_SECURE_AGGREGATION=masks)[0])
        return federation.peak_mib()


def label(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def compare(parties: int, sizes: list[int], runs: int, budget: float) -> float:
    """Print the times, and return the peak memory of XGBoost's server at the largest size."""
    times: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    peaks = []
    for run in range(runs):
        now = [size for size in sizes if run == 0 or size <= REPEATED]
        for dtype, modes in (("float64", ("off", "on")), ("int64", ("on",))) if now else ():
            result, peak = theirs(parties, dtype, now, budget)
            peaks.append(peak)
            results = {"XGBoost": result} | {masks: ours(parties, dtype, masks, now, budget) for masks in modes}
            for who, by_size in results.items():
                for size, micros in by_size.items():
                    times[dtype, who, size].append(micros)

    def cell(dtype: str, who: str, size: int, target: float = 0) -> list[str]:
        micros, peer = (statistics.median(times[dtype, name, size]) for name in (who, "XGBoost"))
        if who == "XGBoost":
            return [f"{micros:,.0f}"]
        verdict = [f"{target}x: {'met' if peer / micros >= target else 'missed'}"] if target else []
        return [f"{micros:,.0f} ({peer / micros:.2f}x)", *verdict]

    rows = [
        [label(size)]
        + cell("float64", "XGBoost", size)
        + cell("float64", "off", size, target=3 if size <= 4 * KIB else 2)
        + cell("float64", "on", size, target=MASKED_TARGETS["float64"] if size >= MIB else 1)
        + cell("int64", "XGBoost", size)
        + cell("int64", "on", size, target=MASKED_TARGETS["int64"] if size >= MIB else 1)
        for size in sizes
    ]
    header = ["Size", "float64: XGBoost", "fedcomm", "Target", "fedcomm, masked", "Target"]
    header += ["int64: XGBoost", "fedcomm, masked", "Target"]
    print_table(f"Allreduce sum, {parties} parties: microseconds, and how many times as fast as XGBoost", header, rows)
    return peaks[0]


def memory(parties: int, size: int, peer: float) -> None:
    peaks = [hub_peak(parties, masks, size) for masks in ("off", "on")]
    verdict = f"under {MEMORY_TARGET}: {'met' if max(peaks) < MEMORY_TARGET else 'missed'}"
    title = f"Peak memory of the server, {parties} parties of {label(size)} of float64: MiB"
    row = [*(f"{mib:,.0f}" for mib in (peer, *peaks)), verdict]
    print_table(title, ["XGBoost", "fedcomm", "fedcomm, masked", "Target"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parties", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="in bytes, multiples of 8")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each size in a run")
    options = parser.parse_args()
    isolate()
    peaks = {parties: compare(parties, options.sizes, options.runs, options.seconds) for parties in options.parties}
    memory(max(peaks), max(options.sizes), peaks[max(peaks)])


if __name__ == "__main__":
    main()
