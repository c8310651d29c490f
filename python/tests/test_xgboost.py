"""The routes of CommunicatorContext, and their faults."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import data
import jobs
import networks
import numpy as np
import pytest
import xgboost
from xgboost.tracker import RabitTracker

import fedcomm

PARAMS = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1}
HAS_FEDERATED = xgboost.build_info().get("USE_FEDERATED") and xgboost.__version__ < "3.3"
BRIDGED = ["federated", "rabit"] if HAS_FEDERATED else ["rabit"]
ROUTES = ["direct", *BRIDGED]


def fit(rank, rounds=10, **more):
    train = xgboost.DMatrix(*data.shard(rank))
    return bytes(xgboost.train(PARAMS, train, rounds, **more).save_raw("json"))


def on_own_tracker(rank, arguments):
    with xgboost.collective.CommunicatorContext(**arguments, dmlc_task_id=str(rank)):
        return fit(rank)


def reference(size):
    tracker = RabitTracker(host_ip="127.0.0.1", n_workers=size, sortby="task")
    tracker.start()
    models = jobs.results([{}] * size, on_own_tracker, tracker.worker_args())
    tracker.wait_for()
    return models[0]


@pytest.fixture(scope="module")
def model():
    return reference(3)


def context(route):
    return fedcomm.xgboost.CommunicatorContext(route=route, allow_peer_visible=route != "direct")


def bridged(rank, route):
    with context(route) as comm:
        assert (xgboost.collective.get_rank(), xgboost.collective.get_world_size()) == (rank, comm.size)
        return fit(rank)


@pytest.mark.parametrize("route", BRIDGED)
def test_the_model_is_that_of_xgboosts_own_tracker(route, model, tmp_path):
    assert jobs.results(jobs.tcp(), bridged, route, log=tmp_path) == [model] * 3
    log = (tmp_path / "1.log").read_text()
    assert log.count(f"takes the {route} route") == 1 and "real feature values" in log and "WARN" not in log


def by_default(rank):
    with fedcomm.xgboost.CommunicatorContext():
        return fit(rank)


def test_the_default_is_the_direct_route_which_needs_no_consent(job, tmp_path):
    found = jobs.results(job, by_default, log=tmp_path)
    log = (tmp_path / "0.log").read_text()
    assert log.count("takes the direct route") == 1 and "WARN" not in log
    assert ("securely aggregated" in log) == (job[0]["COMMUNICATOR"] == "federated")
    assert len(set(found)) == 1


def rank_1_uses_another_thread(rank, route):
    with context(route), ThreadPoolExecutor(1) as pool:
        return pool.submit(fit, rank) if rank == 1 else fit(rank)  # nobody asks for the thread's exception


@pytest.mark.parametrize("route", ["direct", "rabit"])
def test_training_on_another_thread_is_refused_at_every_rank(route):
    other, own = jobs.outcomes(jobs.tcp(2), rank_1_uses_another_thread, route)
    assert (type(own), type(other), other.rank) == (fedcomm.UnsupportedError, fedcomm.AbortedError, 1)
    assert "another thread" in str(own) and "another thread" in str(other)


def isolated(rank, door, route):
    networks.isolate(door)
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    return bridged(rank, route), os.readlink("/proc/self/ns/net")


def test_on_the_rabit_route_parties_need_reach_only_the_hub(federated, model, tmp_path_factory):
    door = str(tmp_path_factory.mktemp("n") / "hub")
    with contextlib.closing(networks.door_to(federated.port, door)):
        models, namespaces = zip(*jobs.results(federated(), isolated, door, "rabit"), strict=True)
    assert models == (model,) * 3 and len({*namespaces, os.readlink("/proc/self/ns/net")}) == 4


@pytest.mark.parametrize("route", ROUTES)
def test_a_cut_link_to_the_hub_changes_nothing(federated, route, model):
    expected = jobs.results(federated(), bridged, route) if route == "direct" else [model] * 3
    job = federated()
    with contextlib.closing(networks.Relay(("127.0.0.1", federated.port), cut_after=400_000)) as relay:
        job[1]["COMMUNICATOR_ADDRESS"] = relay.address
        assert jobs.results(job, bridged, route) == expected
    assert relay.cuts == 3


class AtRound(xgboost.callback.TrainingCallback):
    def __init__(self, act):
        self.act = act

    def after_iteration(self, model, epoch, evals_log):
        return epoch == 3 and self.act()


def rank_1_stops(rank, route, how, folder):
    act = {"dies": lambda: data.die(folder), "raises": lambda: {}["patient 4711"], "finishes": lambda: True}[how]
    with context(route):
        fit(rank, callbacks=[AtRound(act)] * (rank == 1))


@pytest.mark.parametrize(
    ("job", "route"), [("tcp", "direct"), *(("federated", route) for route in ROUTES)], indirect=["job"]
)
def test_a_killed_party_is_named_within_seconds(job, route, tmp_path):
    for error in jobs.outcomes(job, rank_1_stops, route, "dies", tmp_path)[::2]:
        assert (type(error), error.rank) == (fedcomm.PeerLostError, 1), error
        assert data.seconds_to_hear(tmp_path, error) < 10


@pytest.mark.parametrize("route", ROUTES)
def test_a_partys_exception_stays_its_own_and_the_others_hear_only_its_type(route, tmp_path):
    other, own, _ = jobs.outcomes(jobs.tcp(), rank_1_stops, route, "raises", tmp_path)
    assert isinstance(own, KeyError)
    assert (type(other), other.rank) == (fedcomm.AbortedError, 1)
    assert "KeyError" in str(other) and "4711" not in str(other)


@pytest.mark.parametrize("route", ROUTES)
def test_a_party_that_finishes_early_is_named(route, tmp_path):
    other = jobs.outcomes(jobs.tcp(2), rank_1_stops, route, "finishes", tmp_path)[0]
    assert isinstance(other, fedcomm.MismatchError) and "stops early" in str(other) and "rank 1" in str(other), other


def waits_inside_xgboost():
    xgboost.collective.allreduce(np.ones(9), xgboost.collective.Op.SUM)


def interrupted(rank, route):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with context(route) as comm:
        comm.barrier()
        if rank == 0:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            waits_inside_xgboost()
        comm.receive(bytearray(1), 0)


@pytest.mark.parametrize("route", ROUTES)
def test_ctrl_c_ends_a_wait_inside_xgboost(route):
    own, other = jobs.outcomes(jobs.tcp(2), interrupted, route)
    assert isinstance(own, KeyboardInterrupt)
    assert (type(other), other.rank) == (fedcomm.AbortedError, 0)


def rank_1_idles(rank, route):
    with fedcomm.xgboost.CommunicatorContext(route=route, timeout=1) as comm:
        return waits_inside_xgboost() if rank == 0 else comm.receive(bytearray(1), 0)


@pytest.mark.parametrize("route", ROUTES)
def test_a_wait_inside_xgboost_has_the_communicators_limit(route):
    started = time.monotonic()
    assert isinstance(jobs.outcomes(jobs.tcp(2), rank_1_idles, route)[0], fedcomm.TimedOutError)
    assert time.monotonic() - started < 60


def consenting(rank, who, route):
    with fedcomm.xgboost.CommunicatorContext(allow_peer_visible=rank in who, route=route):
        return fit(rank, rounds=1)


@pytest.mark.parametrize(("route", "masks"), [(BRIDGED[0], "on"), ("rabit", "off")])
def test_in_a_federation_the_other_routes_need_every_partys_consent(federated, route, masks):
    for error in jobs.outcomes(federated(COMMUNICATOR_SECURE_AGGREGATION=masks), consenting, [0, 1], route):
        assert (type(error), error.rank) == (fedcomm.UnsupportedError, 2)
        assert "west" in str(error) and "real feature values" in str(error) and "allow_peer_visible=True" in str(error)


def with_version(rank, versions):
    xgboost.__version__ = versions[rank]
    return bridged(rank, "direct")


@pytest.mark.parametrize(
    ("versions", "kind"),
    [(["3.2.0", "3.4.1"], fedcomm.MismatchError), (["2.1.4", "2.0.3"], fedcomm.UnsupportedError)],
)
def test_releases_that_cannot_work_together_are_refused(versions, kind):
    for error in jobs.outcomes(jobs.tcp(2), with_version, versions):
        assert (type(error), error.rank) == (kind, 1) and versions[1] in str(error)


def test_a_world_of_one_trains_alone():
    with fedcomm.xgboost.CommunicatorContext(communicator="local"):
        assert fit(0) and not xgboost.collective.is_distributed()


def test_the_example_trains_one_model(tmp_path):
    example, sites = jobs.ROOT / "examples/python/train_xgboost.py", jobs.ROOT / "examples/data/site-{rank}.csv"
    done = jobs.command("run", "-n", 3, sys.executable, example, sites, tmp_path / "{rank}.json")
    assert len({(tmp_path / f"{rank}.json").read_text() for rank in range(3)}) == 1
    assert done.stdout.count("[19]") == 1 and np.isclose(float(done.stdout.split("logloss:")[-1]), 0.03, atol=0.03)
