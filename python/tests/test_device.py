"""GPU arrays: on a stand-in for the CUDA driver, and under `make test-gpu` with CuPy and PyTorch."""

import ctypes
import os
import shutil
import subprocess
import sys
import types
import venv

import jobs
import numpy as np
import pytest

import fedcomm


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The stand-in driver. The stand-in NCCL is in a folder where no loader looks."""
    folder = tmp_path_factory.mktemp("cuda")
    subprocess.run(["sh", jobs.ROOT / "tests/gpu/testdata/build.sh", folder], check=True)
    (folder / "nccl").mkdir()
    (folder / "libnccl.so.2").rename(folder / "nccl/libnccl.so.2")
    return folder / "libcuda.so.1"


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


class StandInTensor:
    """Like PyTorch's, it hides its memory while it needs gradients."""

    is_cpu, device = False, None

    def __init__(self, array, requires_grad):
        self.array, self.requires_grad = array, requires_grad

    @property
    def __cuda_array_interface__(self):
        if self.requires_grad:
            raise RuntimeError("this tensor needs gradients")
        return self.array.__cuda_array_interface__ | {"stream": None}

    def __dlpack_device__(self):
        return 2, self.array.gpu.ordinal

    def detach(self):
        return StandInTensor(self.array, requires_grad=False)

    def tolist(self):
        return self.array.tolist()


def with_stand_in_parameters(rank, driver):
    gpu = StandInGPU(driver, 3 - rank)
    cuda = types.SimpleNamespace(current_stream=lambda device: types.SimpleNamespace(cuda_stream=gpu.stream.value))
    sys.modules["torch"] = types.SimpleNamespace(Tensor=StandInTensor, cuda=cuda)
    with fedcomm.connect(device_transport="adapter") as comm:
        every_collective(comm, lambda values: StandInTensor(StandInArray(gpu, values), requires_grad=True))


def test_a_models_parameters_on_a_gpu_are_taken(driver):
    jobs.results(jobs.tcp(), with_stand_in_parameters, driver)


CONNECT = "import fedcomm; fedcomm.connect(communicator='nccl', rank=0, world_size=1).close()"
PIP = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages/nvidia/nccl/lib"


@pytest.mark.parametrize("folder", [PIP, "lib"], ids=["pip", "conda"])
def test_nccl_is_found_in_an_environment_that_is_not_activated(driver, tmp_path, folder):
    venv.create(tmp_path, symlinks=True)
    environment = {
        "PYTHONPATH": os.pathsep.join([str(jobs.ROOT / "python"), os.path.dirname(np.__path__[0])]),
        "LD_LIBRARY_PATH": str(driver.parent),
        "STANDIN_DIR": str(tmp_path),
    }

    def python(*arguments):
        command = [tmp_path / "bin/python", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=jobs.LIMIT, check=False)

    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(driver.parent / "nccl/libnccl.so.2", tmp_path / folder)
    connected = python("-c", CONNECT)
    assert connected.returncode == 0, connected.stderr
    assert "Device calls use nccl" in python("-m", "fedcomm", "devices").stdout


def with_cupy(rank):
    import cupy

    with fedcomm.connect() as comm, cupy.cuda.Stream(non_blocking=True):
        every_collective(comm, cupy.array)


def with_torch(rank):
    import torch

    with fedcomm.connect() as comm, torch.cuda.stream(torch.cuda.Stream()):
        every_collective(comm, lambda values: torch.tensor(values, device="cuda"))
        every_collective(comm, lambda values: torch.tensor(values, device="cuda", dtype=torch.bfloat16))
        every_collective(comm, lambda values: torch.nn.Parameter(torch.tensor(values, device="cuda")))
        every_collective(comm, lambda values: torch.tensor(values, requires_grad=True))
        every_collective(comm, lambda values: torch.tensor(values, dtype=torch.bfloat16))


@pytest.mark.gpu
@pytest.mark.parametrize("function", [with_cupy, with_torch])
def test_collectives_work_on_a_real_gpu(job, function):
    jobs.results(job, function)


@pytest.mark.gpu
def test_pips_nccl_carries_calls_on_a_real_gpu(tmp_path):
    # NCCL lets ranks share a GPU only if it takes them for separate machines.
    shared = {"NCCL_SOCKET_IFNAME": "lo", "COMMUNICATOR_LOG_LEVEL": "info", "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    job = [own | shared | {"NCCL_HOSTID": f"rank{rank}"} for rank, own in enumerate(jobs.tcp())]
    jobs.results(job, with_torch, log=tmp_path)
    assert "device calls use nccl" in (tmp_path / "0.log").read_text()
