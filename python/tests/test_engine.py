"""The asynchronous calls, from Python and from C."""

import gc
import json
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jobs
import numpy as np
import pytest
from test_c import compiled

import fedcomm


def every_call(rank):
    with fedcomm.connect() as comm, fedcomm.Engine(comm) as engine:

        def worker(number):
            for step in range(10):
                values = np.full(3, number * step + rank)
                engine.allreduce(f"worker {number}", values).wait()
                assert (values == 3 * number * step + 3).all()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(worker, range(4)))

        sent, gathered = b"abc" if rank == 1 else bytearray(3), np.full(3, rank, np.int8)
        starts = [lambda: engine.broadcast("sent", sent, root=1), lambda: engine.allgather("gathered", gathered)]
        for handle in [start() for start in starts[:: 1 if rank else -1]]:
            handle.wait()
            assert handle.done()
        assert (bytes(sent), gathered.tolist(), engine.stats()["operations"]) == (b"abc", [0, 1, 2], 42)

        with pytest.raises(fedcomm.MismatchError, match="1 float64.*2 float64"):
            engine.allreduce("odd", np.zeros(1 + rank // 2)).wait()

        totals = np.ones(rank)
        for step in range(rank):
            engine.allreduce("uneven", totals[step : step + 1]).wait()
        engine.join().wait()
        return totals.tolist()


def test_every_call_works_from_threads_in_any_order(job):
    assert jobs.results(job, every_call) == [[], [2], [2, 1]]


def interrupted(rank):
    with fedcomm.connect() as comm, fedcomm.Engine(comm, fusion_threshold=0, cycle_time=0.002) as engine:
        values = np.ones(1)
        if rank == 0:
            dropped = np.ones(1 << 16)
            watch = weakref.ref(dropped)
            engine.allreduce("dropped", dropped)
            del dropped
            gc.collect()
            assert watch() is not None

            handle = engine.allreduce("late", values)
            with pytest.raises(fedcomm.TimedOutError):
                handle.wait(0.05)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                handle.wait()
            assert not handle.done()
        comm.barrier()
        if rank == 1:
            engine.allreduce("dropped", np.ones(1 << 16)).wait()
            handle = engine.allreduce("late", values)
        handle.wait()
        assert (values[0], engine.stats()["fusion_threshold"], engine.stats()["cycle_time"]) == (2, 0, 0.002)

        unmatched = engine.allreduce(f"only on {rank}", values)
        comm.barrier()
    assert rank == 1 or watch() is None
    with pytest.raises((fedcomm.ClosedError, fedcomm.PeerLeftError)):
        unmatched.wait()


def test_an_operation_outlives_its_waits_and_keeps_its_buffer():
    jobs.results(jobs.tcp(2), interrupted)


def rank_1_raises(rank):
    with fedcomm.connect() as comm, fedcomm.Engine(comm) as engine:
        if rank == 1:
            raise KeyError("patient 4711")
        engine.allreduce("x", np.ones(1)).wait()


def test_the_others_hear_of_an_exception_and_not_of_a_closed_engine():
    other, _ = jobs.outcomes(jobs.tcp(2), rank_1_raises)
    assert isinstance(other, fedcomm.AbortedError) and "KeyError" in str(other) and "4711" not in str(other)


def alone(rank):
    with fedcomm.connect() as comm:
        for options in [{"cycle_time": -1}, {"cycle_time": float("nan")}, {"cache_size": 1 << 21}]:
            with pytest.raises(fedcomm.InvalidError):
                fedcomm.Engine(comm, **options)
        engine = fedcomm.Engine(comm)
        for name in ["", "a\0b", np.ones(1)]:
            with pytest.raises(fedcomm.InvalidError, match="name"):
                engine.allreduce(name, np.ones(1)).wait()
        first = np.ones(1)
        watch = weakref.ref(first)
        engine.allreduce("first", first)
        del first
        engine.join().wait()
        for number in range(100):
            engine.allreduce(str(number), np.ones(1))
        assert watch() is None, "a buffer whose handle was dropped is kept for ever"


def test_bad_arguments_are_refused_and_the_timeline_shows_the_names(tmp_path):
    path = tmp_path / "trace.json"
    jobs.results([{"COMMUNICATOR": "local", "COMMUNICATOR_TIMELINE": str(path)}], alone)
    assert {"first", "negotiate"} <= {event.get("name") for event in json.loads(path.read_text())}


def test_every_call_works_from_c(tmp_path):
    assert jobs.command("run", "-n", 2, compiled("python/tests/engine_calls.c", tmp_path)).stdout == "done\n"
