import os
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from launching import run, started, train, until

import fedcomm


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 3, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def total(comm, part):
    sums = np.array([np.sum(part)])
    comm.allreduce(sums)
    return comm.rank, int(sums[0])


def test_results_come_in_rank_order(client):
    parts = [client.submit(np.arange, n) for n in (3, 4, 5)]
    assert fedcomm.dask.run(client, total, parts) == [(0, 19), (1, 19), (2, 19)]
    chosen = sorted(client.nthreads())[:0:-1]
    assert fedcomm.dask.run(client, lambda _: distributed.get_worker().address, workers=chosen) == chosen


def test_jobs_at_once_share_workers_of_one_thread(client):
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda n: fedcomm.dask.run(client, total, [n] * 3)[0][1], range(3))
    assert list(results) == [0, 3, 6]


def test_the_built_in_trainer(client, expected, tmp_path):
    def rank(comm):
        settings = {"COMMUNICATOR": "tcp", "COMMUNICATOR_ADDRESS": "127.0.0.1:9091"}
        settings["COMMUNICATOR_TOKEN"] = comm.exchange(secrets.token_hex().encode())[0].decode()
        run(*train(tmp_path / "m.json"), COMMUNICATOR_RANK=comm.rank, COMMUNICATOR_WORLD_SIZE=comm.size, **settings)

    fedcomm.dask.run(client, rank)
    assert (tmp_path / "m.json").read_bytes() == expected


def test_workers_can_be_the_parties_of_a_federation(client, tmp_path):
    workers, roster = sorted(client.nthreads()), tmp_path / "roster.json"
    names = ["hub", "north", "south", "west"]
    for name in names:
        run("fedcomm", "keygen", name, "--dir", tmp_path)
    hub, *parties = (tmp_path / f"{name}.pub" for name in names)
    run("fedcomm", "roster", "--address", "127.0.0.1:9095", "--hub", hub, "--out", roster, *parties)
    for worker, party in zip(workers, parties, strict=True):
        client.run(
            lambda key: os.environ.update(COMMUNICATOR_KEY=key), str(party.with_suffix(".key")), workers=[worker]
        )
    try:
        with started("fedcomm", "hub", "--roster", roster, "--key", hub.with_suffix(".key")):
            settings = {"communicator": "federated", "roster": str(roster), "join_timeout": 30}
            until(lambda: run("ss", "-Hltn", "sport = 9095"))
            assert fedcomm.dask.run(client, total, [1, 2, 3], **settings) == [(0, 6), (1, 6), (2, 6)]
    finally:
        client.run(lambda: os.environ.pop("COMMUNICATOR_KEY"))


def test_the_first_cause_is_raised(client):
    def rank(comm):
        if comm.rank == 2:
            time.sleep(0.2)
            raise KeyError("no such column")
        comm.barrier()

    with pytest.raises(KeyError, match="no such column") as raised:
        fedcomm.dask.run(client, rank)
    assert "on rank 2" in raised.value.__notes__[-1]
    with pytest.raises(fedcomm.MismatchError):
        fedcomm.dask.run(client, lambda comm: comm.allreduce(np.zeros(comm.rank)))


def test_mistakes_are_refused(client):
    with pytest.raises(fedcomm.InvalidError, match="2 items for 3 workers"):
        fedcomm.dask.run(client, total, [1, 2])
    with pytest.raises(fedcomm.InvalidError, match="each once"):
        fedcomm.dask.run(client, total, workers=["tcp://127.0.0.1:1"])
    with pytest.raises(fedcomm.InvalidError, match="did you mean federated"):
        fedcomm.dask.run(client, total, communicator="federatd")


@pytest.mark.parametrize("size", [3, 1])
def test_a_killed_worker_is_named(client, size):
    def rank(comm):
        if comm.rank == size - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        comm.barrier()

    client.wait_for_workers(3)
    with pytest.raises(fedcomm.PeerLostError) as raised:
        fedcomm.dask.run(client, rank, workers=sorted(client.nthreads())[:size])
    assert raised.value.rank == size - 1
