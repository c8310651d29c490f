import array
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jobs
import numpy as np
import pytest

import fedcomm

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
OPERATORS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def every_operation(rank):
    with fedcomm.connect() as comm:
        assert (comm.rank, comm.size, comm.world_ranks) == (rank, 3, (0, 1, 2))
        inputs = np.random.default_rng(1).integers(0, 40, (3, 5, 7))
        for dtype in TYPES:
            for op, reduce in (OPERATORS | (BITWISE if "int" in dtype else {})).items():
                values = inputs[rank].astype(dtype)
                comm.allreduce(values, op)
                assert np.array_equal(values, reduce.reduce(inputs)), (dtype, op)

        values = np.arange(6.0) * (rank + 1)
        mine = comm.reduce_scatter(values, [1, 0, 5])
        assert values[mine].tolist() == [[0], [], [6, 12, 18, 24, 30]][rank]

        values = np.full(300_000, rank)
        comm.broadcast(values, root=2)
        assert (values == 2).all()

        values = np.full((3, 2), rank, np.int16)
        comm.allgather(values)
        assert values.tolist() == [[0, 0], [1, 1], [2, 2]]

        values = np.full(3, rank, np.float32)
        comm.allgatherv(values, [0, 1, 2])
        assert values.tolist() == [1, 2, 2]

        assert comm.exchange(b"ab" * rank) == [b"", b"ab", b"abab"]
        comm.allreduce(np.empty(0))
        comm.barrier()

        comm.send(np.arange(rank + 1.0), (rank + 1) % 3, tag=7)
        values = np.zeros(5)
        assert comm.receive(values, (rank - 1) % 3, tag=7) == (rank - 1) % 3 + 1

        shared = comm.alloc(4, np.int32)
        shared += rank
        comm.allreduce(shared)
        if rank != 1:
            with comm.group("ends", [2, 0]) as ends:
                assert (ends.rank, ends.world_ranks) == (1 - rank // 2, (2, 0))
                assert ends.exchange(bytes([rank])) == [b"\2", b"\0"]
    return shared.tolist(), comm.describe(2)


def test_every_operation_gives_what_numpy_gives(job):
    label = "west (rank 2)" if job[0]["COMMUNICATOR"] == "federated" else "rank 2"
    assert jobs.results(job, every_operation) == [([3] * 4, label)] * 3


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def other_buffers(rank):
    with fedcomm.connect() as comm:
        doubles, raw = array.array("d", [1.5]), bytearray(np.float32(2).tobytes())
        halves = np.array([0x3FC0], np.uint16)  # 1.5 as a bfloat16
        text = b"hello" if rank == 0 else bytearray(5)
        comm.allreduce(doubles)
        comm.allreduce(OnlyDLPack(ones := np.ones(2)))
        assert ones.tolist() == [2, 2]
        comm.allreduce(memoryview(raw), dtype="float32")
        comm.allreduce(halves, dtype="bfloat16")
        comm.broadcast(text)
        return doubles[0], np.frombuffer(raw, np.float32)[0], halves[0], bytes(text)


def test_any_buffer_works_in_place():
    assert jobs.results(jobs.tcp(2), other_buffers) == [(3.0, 4.0, 0x4040, b"hello")] * 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda c: c.allreduce([1.0]), "a list is not a buffer"),
        (lambda c: c.allreduce(b"ab"), "read-only"),
        (lambda c: c.allreduce(np.zeros((2, 2)).T), "not contiguous"),
        (lambda c: c.allreduce(np.zeros(2, ">f8")), ">f8 cannot be sent"),
        (lambda c: c.allreduce(np.zeros(2, object), dtype="uint64"), "cannot be sent"),
        (lambda c: c.allreduce(bytearray(7), dtype="float32"), "not a whole number"),
        (lambda c: c.allreduce(np.zeros(2), "mean"), "no operator 'mean'"),
        (lambda c: c.broadcast(np.zeros(2), 2**32), "root is 4294967296"),
        (lambda c: c.reduce_scatter(np.zeros(2), [3]), "the buffer's 2 elements"),
        (lambda c: c.send(b"", 0), "not a peer"),
        (lambda c: c.alloc(-1), "cannot allocate"),
    ],
)
def test_bad_arguments_are_refused_and_leave_the_communicator_usable(call, words):
    with fedcomm.connect(communicator="local") as comm:
        with pytest.raises(fedcomm.InvalidError, match=words):
            call(comm)
        comm.barrier()


def test_a_closed_communicator_says_so():
    comm = fedcomm.connect(communicator="local")
    comm.close()
    comm.close()
    with pytest.raises(fedcomm.ClosedError):
        comm.barrier()
    with pytest.raises(TypeError, match="one process"):
        pickle.dumps(comm)


def test_settings_come_from_keywords_and_then_from_the_environment_as_it_is_now(monkeypatch):
    with pytest.raises(fedcomm.InvalidError, match="set COMMUNICATOR to one of .*tcp"):
        fedcomm.connect()
    monkeypatch.setenv("COMMUNICATOR", "federatd")
    with pytest.raises(fedcomm.InvalidError, match="did you mean federated"):
        fedcomm.connect()
    with pytest.raises(fedcomm.InvalidError, match="did you mean COMMUNICATOR_TIMEOUT"):
        fedcomm.connect(communicator="local", timout=3)
    with fedcomm.connect(communicator="local", timeout=1.5, rank=None) as comm:
        assert comm.communicator == "local"


def rank_2_fails(rank, how):
    with fedcomm.connect() as comm:
        comm.barrier()
        if rank == 2 and how == "dies":
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2 and how == "raises":
            raise KeyError("patient 4711")
        if rank != 2 or how != "leaves":
            comm.allreduce(np.zeros(3 if rank == 2 else 4))


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        ("dies", fedcomm.PeerLostError),
        ("raises", fedcomm.AbortedError),
        ("leaves", fedcomm.PeerLeftError),
        ("differs", fedcomm.MismatchError),
    ],
)
def test_exceptions_are_typed_and_carry_the_rank_at_fault(job, how, kind):
    for error in jobs.outcomes(job, rank_2_fails, how)[:2]:
        assert (type(error), error.rank) == (kind, 2), error
        assert "4711" not in str(error)


def wait_in_a_thread(rank):
    with fedcomm.connect() as comm:
        got = np.zeros(1)
        with pytest.raises(TimeoutError):
            comm.receive(got, 1 - rank, timeout=0.05)
        comm.barrier()
        waiter = threading.Thread(target=comm.receive, args=(got, 1 - rank))
        waiter.start()
        time.sleep(0.2)
        comm.send(np.ones(1), 1 - rank)  # never reached if the waiting thread holds the GIL
        waiter.join()
        return got[0]


def test_other_threads_run_during_a_wait_and_a_receive_can_time_out():
    assert jobs.results(jobs.tcp(2), wait_in_a_thread) == [1, 1]


def interrupt_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


def interrupted(rank):
    with fedcomm.connect() as comm:
        if rank == 0:
            for wait in (lambda: comm.receive(bytearray(1), 1), lambda: time.sleep(60)):
                interrupt_soon()
                with pytest.raises(KeyboardInterrupt):
                    wait()
            comm.send(b"!", 1)  # earlier signals do not end later calls
            interrupt_soon()
            comm.barrier()
        comm.receive(bytearray(1), 0)
        comm.receive(bytearray(1), 0)


def test_ctrl_c_ends_a_wait_and_the_others_are_told():
    own, other = jobs.outcomes(jobs.tcp(2), interrupted)
    assert isinstance(own, KeyboardInterrupt)
    assert (type(other), other.rank) == (fedcomm.AbortedError, 0)


def chains(rank):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with fedcomm.connect() as comm, open(os.devnull, "w") as nowhere:
        if rank == 0:
            faulthandler.register(signal.SIGINT, nowhere, chain=True)
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        comm.receive(bytearray(1), 1 - rank)


def test_ctrl_c_works_after_another_library_has_put_its_handler_in_front():
    assert isinstance(jobs.outcomes(jobs.tcp(2), chains)[0], KeyboardInterrupt)


def join_interrupted(rank):
    interrupt_soon()
    fedcomm.connect()


def test_ctrl_c_ends_the_wait_to_join():
    assert isinstance(jobs.outcomes(jobs.tcp(2)[:1], join_interrupted)[0], KeyboardInterrupt)


def forks(rank):
    with fedcomm.connect() as comm:
        if (child := os.fork()) == 0:
            try:
                comm.barrier()
            except fedcomm.ForkedError as error:
                comm.close()
                os._exit(7 if "spawn" in str(error) else 1)
            os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        comm.barrier()
        return status


def test_a_fork_gets_a_clear_error_and_leaves_its_parent_alone():
    assert jobs.results(jobs.tcp(2), forks) == [7, 7]


def test_importing_loads_neither_the_library_nor_a_trainer():
    script = "import fedcomm, sys; print({'xgboost', 'lightgbm'} & {*sys.modules}, fedcomm._library._load.cache_info())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=jobs.ROOT / "python", text=True)
    assert printed.startswith("set()") and "currsize=0" in printed


def test_the_example_finds_the_pooled_means():
    sites = jobs.ROOT / "examples/data/site-{rank}.csv"
    done = jobs.command("run", "-n", 3, sys.executable, jobs.ROOT / "examples/python/mean.py", sites)
    assert done.stdout == "means of 569 rows: [14.13 19.29 91.97]\n"


def test_a_masked_array_is_refused():
    with fedcomm.connect(communicator="local") as comm, pytest.raises(fedcomm.InvalidError, match="has a mask"):
        comm.allreduce(np.ma.array([1.0, 1e9], mask=[False, True]))


def child_writes(rank):
    with fedcomm.connect() as comm:
        arrays = [comm.alloc(count) for count in (1, 512, 100_000)]
        for values in arrays:
            values[:] = 1
        child = os.fork()
        if child == 0:
            inherited = all((values == 1).all() for values in arrays)
            for values in arrays:
                values[:] = 50
            os._exit(7 if inherited else 1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for values in arrays:
            comm.allreduce(values)
        return status, set(np.concatenate(arrays))


def test_a_forked_child_has_its_own_copy_of_an_allocated_array():
    assert jobs.results(jobs.tcp(2), child_writes) == [(7, {2})] * 2


def threads_share(rank):
    def add(value):
        values = np.array([value])
        comm.allreduce(values)
        return values[0]

    with fedcomm.connect() as comm, ThreadPoolExecutor(2) as pool:
        handed_over = [pool.submit(add, 5).result(), add(6)]
        with ThreadPoolExecutor(2) as others:
            first = others.submit(add, 100 if rank else 1)  # the ranks' threads come in opposite orders
            time.sleep(0.005)
            second = others.submit(add, 1 if rank else 100)
        return handed_over, [first.exception(), second.exception()]


def test_threads_may_take_turns_but_calls_at_once_return_no_mixed_sum():
    for handed_over, errors in jobs.results(jobs.tcp(2), threads_share):
        assert handed_over == [10, 12]
        assert all(isinstance(error, fedcomm.Error) and "give each thread its own" in str(error) for error in errors)
