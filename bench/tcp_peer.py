"""Times an allreduce in Gloo or rabit the way `fedcomm bench` times us.

Usage: tcp_peer.py gloo|rabit RANKS SECONDS BYTES...
"""

import ctypes
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# Binds an in-place sum to a buffer ahead of time, to keep Python's share of a call small.
Bind = Callable[[Any], Callable[[], object]]


def measure(bind: Bind, rank: int, ranks: int, seconds: float, size: int) -> None:
    buffer, shared = np.empty(size // 8), np.zeros(ranks)
    call, barrier, share = bind(buffer), bind(np.zeros(1)), bind(shared)

    def most(value: float) -> float:
        shared.fill(0)
        shared[rank] = value
        share()
        return float(shared.max())

    def repeat(calls: int) -> float:
        times = []
        for _ in range(calls):
            buffer.fill(rank + 1)
            if size >= 64 << 10:
                barrier()
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return most(sorted(times)[calls // 2])

    estimate = repeat(9 if size <= 1 << 20 else 1)
    median = repeat(min(max(int(seconds / estimate), 3), 5000))
    wrong = most(float(np.count_nonzero(buffer != ranks * (ranks + 1) // 2)))
    if rank == 0:
        print(json.dumps({"median_us": median * 1e6, "wrong": wrong}), flush=True)


def gloo(rank: int, ranks: int, meeting: Any, seconds: float, sizes: list[int]) -> None:
    import torch

    def bind(buffer: Any) -> Callable[[], object]:
        tensors = [torch.from_numpy(buffer)]
        return lambda: group.allreduce(tensors).wait()

    torch.distributed.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=ranks)
    group = torch.distributed.group.WORLD
    for size in sizes:
        measure(bind, rank, ranks, seconds, size)
    torch.distributed.destroy_process_group()


def rabit(_: int, ranks: int, meeting: Any, seconds: float, sizes: list[int]) -> None:
    import xgboost

    def bind(buffer: Any) -> Callable[[], object]:
        # The Python wrapper would copy the buffer. The two constants mean float64 and sum.
        arguments = (buffer.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(buffer.size), 2, 2)
        return lambda: xgboost.core._LIB.XGCommunicatorAllreduce(*arguments)

    xgboost.set_config(verbosity=0)
    with xgboost.collective.CommunicatorContext(**meeting):
        for size in sizes:
            measure(bind, xgboost.collective.get_rank(), ranks, seconds, size)


def run(worker: Callable[..., None], ranks: int, meeting: Any, start: str) -> None:
    rest = (ranks, meeting, float(sys.argv[3]), [int(size) for size in sys.argv[4:]])
    context: Any = multiprocessing.get_context(start)
    processes = [context.Process(target=worker, args=(rank, *rest), daemon=True) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            sys.exit(f"a rank ended with status {process.exitcode}")


def main() -> None:
    ranks = int(sys.argv[2])
    if sys.argv[1] == "gloo":
        import torch  # noqa: F401 (loaded once, for all the forked ranks)

        with tempfile.TemporaryDirectory() as folder:
            run(gloo, ranks, folder, "fork")
    else:
        import xgboost

        tracker = xgboost.RabitTracker(n_workers=ranks, host_ip="127.0.0.1")
        tracker.start()
        run(rabit, ranks, tracker.worker_args(), "spawn")
        tracker.wait_for(timeout=10)


if __name__ == "__main__":
    main()
