"""GPU arrays: on a stand-in for the CUDA driver, and under `make test-gpu` with CuPy and PyTorch."""

import ctypes
import subprocess

import jobs
import numpy as np
import pytest

import fedcomm


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("cuda") / "libcuda.so.1", jobs.ROOT / "tests/gpu/testdata/cuda.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True
    )
    return library


class StandInGPU:
    def __init__(self, library, ordinal):
        self.driver, self.ordinal = ctypes.CDLL(library), ordinal
        device, context, self.stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), ordinal)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)

    def call(self, name, *arguments):
        assert self.driver[name](*arguments) == 0, name


class StandInArray:
    """Its upload is still queued on its stream when a call gets it."""

    def __init__(self, gpu, values, **interface):
        self.gpu, self.host, self.pointer = gpu, np.array(values), ctypes.c_uint64()
        self.copy = ctypes.c_size_t(self.host.nbytes), gpu.stream
        gpu.call("cuMemAlloc_v2", ctypes.byref(self.pointer), self.copy[0])
        gpu.call("cuMemHostRegister_v2", self.host.ctypes, self.copy[0], 1)
        gpu.call("cuMemcpyHtoDAsync_v2", self.pointer, self.host.ctypes, *self.copy)
        described = {"shape": self.host.shape, "typestr": self.host.dtype.str, "data": (self.pointer.value, False)}
        self.__cuda_array_interface__ = described | {"version": 3, "stream": gpu.stream.value} | interface

    def __dlpack_device__(self):
        return 2, self.gpu.ordinal

    def tolist(self):
        self.gpu.call("cuMemcpyDtoHAsync_v2", self.host.ctypes, self.pointer, *self.copy)
        self.gpu.call("cuStreamSynchronize", self.gpu.stream)
        return self.host.tolist()


def every_collective(comm, make):
    """Run on three ranks. make turns a list into a GPU array of floats."""
    arrays = [make([comm.rank + 1.0] * 3) for _ in range(5)]
    comm.allreduce(arrays[0])
    comm.broadcast(arrays[1], 2)
    comm.allgather(arrays[2])
    comm.allgatherv(arrays[3], [0, 1, 2])
    mine = comm.reduce_scatter(arrays[4], [1, 1, 1], "max")
    found = [array.tolist() for array in arrays]
    assert found[:4] == [[6, 6, 6], [3, 3, 3], [1, 2, 3], [2, 3, 3]] and found[4][mine] == [3]


def on_the_stand_in(rank, driver):
    gpu, kept = StandInGPU(driver, 3 - rank), []  # not the GPU that this rank would get by default

    def make(values, **interface):
        kept.append(StandInArray(gpu, values, **interface))
        return kept[-1]

    with fedcomm.connect(device_transport="adapter") as comm:
        with pytest.raises(fedcomm.InvalidError, match="not contiguous"):
            comm.allreduce(make([1.0, 2.0], strides=(16,)))
        with pytest.raises(fedcomm.UnsupportedError, match="host memory only"):
            comm.send(make([1.0]), 0)
        with fedcomm.Engine(comm) as engine, pytest.raises(fedcomm.UnsupportedError, match="host memory only"):
            engine.allreduce("x", make([1.0]))
        every_collective(comm, make)


def test_collectives_work_on_device_memory_after_its_stream(job, driver):
    jobs.results(job, on_the_stand_in, driver)


def with_cupy(rank):
    import cupy

    with fedcomm.connect() as comm, cupy.cuda.Stream(non_blocking=True):
        every_collective(comm, cupy.array)


def with_torch(rank):
    import torch

    with fedcomm.connect() as comm, torch.cuda.stream(torch.cuda.Stream()):
        every_collective(comm, lambda values: torch.tensor(values, device="cuda"))
        every_collective(comm, lambda values: torch.tensor(values, device="cuda", dtype=torch.bfloat16))
        every_collective(comm, lambda values: torch.tensor(values, requires_grad=True))
        every_collective(comm, lambda values: torch.tensor(values, dtype=torch.bfloat16))


@pytest.mark.gpu
@pytest.mark.parametrize("function", [with_cupy, with_torch])
def test_collectives_work_on_a_real_gpu(job, function):
    jobs.results(job, function)
