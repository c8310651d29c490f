"""Real XGBoost in CommunicatorContext. `make test` runs this file once for each of several releases."""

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
ROUTES = ["federated", "rabit"] if HAS_FEDERATED else ["rabit"]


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
    return fedcomm.xgboost.CommunicatorContext(route=route, allow_peer_visible=route == "rabit")


def bridged(rank, route):
    with context(route) as comm:
        assert (xgboost.collective.get_rank(), xgboost.collective.get_world_size()) == (rank, comm.size)
        return fit(rank)


@pytest.mark.parametrize("route", ROUTES)
def test_the_model_is_that_of_xgboosts_own_tracker(job, route, model, tmp_path):
    assert jobs.results(job, bridged, route, log=tmp_path) == [model] * 3
    log = (tmp_path / "1.log").read_text()
    assert log.count(f"takes the {route} route") == 1 and "real feature values" in log and "WARN" not in log


def on_another_thread(rank, route):
    with context(route), ThreadPoolExecutor(1) as pool:
        pool.submit(xgboost.train, PARAMS, xgboost.DMatrix(*data.shard(rank)), 1).result()


@pytest.mark.parametrize("route", ROUTES)
def test_training_alone_on_another_thread_gets_a_warning(route, tmp_path):
    jobs.results(jobs.tcp(), on_another_thread, route, log=tmp_path)
    assert all("saw only this one's rows" in (tmp_path / f"{rank}.log").read_text() for rank in range(3))


def with_own_bins(rank):
    early = xgboost.QuantileDMatrix(*data.shard(rank))
    with pytest.warns(UserWarning, match="build it inside"), context(None):
        return early.num_row()


def test_a_quantile_matrix_built_too_early_gets_a_warning():
    assert all(jobs.results(jobs.tcp(2), with_own_bins))


@pytest.mark.parametrize("size", [2, 5])
def test_other_world_sizes_give_that_model_too(size):
    assert jobs.results(jobs.tcp(size), bridged, "rabit") == [reference(size)] * size


def isolated(rank, door, route):
    networks.isolate(door)
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    return bridged(rank, route), os.readlink("/proc/self/ns/net")


def test_parties_need_reach_only_the_hub(federated, model, tmp_path_factory):
    door = str(tmp_path_factory.mktemp("n") / "hub")
    with contextlib.closing(networks.door_to(federated.port, door)):
        models, namespaces = zip(*jobs.results(federated(), isolated, door, "rabit"), strict=True)
    assert models == (model,) * 3 and len({*namespaces, os.readlink("/proc/self/ns/net")}) == 4


@pytest.mark.parametrize("route", ROUTES)
def test_a_cut_link_to_the_hub_changes_nothing(federated, route, model):
    job = federated()
    with contextlib.closing(networks.Relay(("127.0.0.1", federated.port), cut_after=600_000)) as relay:
        job[1]["COMMUNICATOR_ADDRESS"] = relay.address
        assert jobs.results(job, bridged, route) == [model] * 3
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


@pytest.mark.parametrize("route", ROUTES)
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
    assert (type(other), other.rank) == (fedcomm.PeerLeftError, 1), other


def interrupted(rank, route):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with context(route) as comm:
        comm.barrier()
        if rank == 0:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            fit(rank)
        comm.receive(bytearray(1), 0)


@pytest.mark.parametrize("route", ROUTES)
def test_ctrl_c_ends_a_wait_inside_xgboost(route):
    own, other = jobs.outcomes(jobs.tcp(2), interrupted, route)
    assert isinstance(own, KeyboardInterrupt)
    assert (type(other), other.rank) == (fedcomm.AbortedError, 0)


def rank_1_idles(rank, route):
    with fedcomm.xgboost.CommunicatorContext(route=route, timeout=2) as comm:
        return fit(rank) if rank == 0 else comm.receive(bytearray(1), 0)


@pytest.mark.parametrize("route", ROUTES)
def test_a_wait_inside_xgboost_has_the_communicators_limit(route):
    started = time.monotonic()
    assert isinstance(jobs.outcomes(jobs.tcp(2), rank_1_idles, route)[0], fedcomm.TimedOutError)
    assert time.monotonic() - started < 60


def consenting(rank, who, route):
    with fedcomm.xgboost.CommunicatorContext(allow_peer_visible=rank in who, route=route):
        return fit(rank, rounds=1)


def test_under_masks_the_rabit_route_needs_every_partys_consent(federated):
    for error in jobs.outcomes(federated(), consenting, [0, 1], "rabit"):
        assert (type(error), error.rank) == (fedcomm.UnsupportedError, 2)
        assert "west" in str(error) and "partial sums" in str(error) and "allow_peer_visible=True" in str(error)
    assert len(set(jobs.results(federated(COMMUNICATOR_SECURE_AGGREGATION="off"), consenting, [], "rabit"))) == 1


def test_the_masked_route_is_taken_where_the_build_has_it(federated, tmp_path):
    found = jobs.outcomes(federated(), consenting, [], None, log=tmp_path)
    if HAS_FEDERATED:
        assert "histograms are securely aggregated" in (tmp_path / "0.log").read_text() and len(set(found)) == 1
    else:
        assert all(isinstance(error, fedcomm.UnsupportedError) for error in found)


def with_version(rank, versions):
    xgboost.__version__ = versions[rank]
    return bridged(rank, "rabit")


@pytest.mark.parametrize(
    ("versions", "kind"),
    [(["3.2.0", "3.4.1"], fedcomm.MismatchError), (["2.1.4", "2.0.3"], fedcomm.UnsupportedError)],
)
def test_releases_that_cannot_work_together_are_refused(versions, kind):
    for error in jobs.outcomes(jobs.tcp(2), with_version, versions):
        assert (type(error), error.rank) == (kind, 1) and versions[1] in str(error)


def wrappers_twice(rank, route):
    x, y = data.shard(rank)
    valid = data.shard(rank, seed=1)
    found = []
    with fedcomm.connect() as comm:
        for _ in range(2):
            with fedcomm.xgboost.CommunicatorContext(comm=comm, route=route):
                model = xgboost.XGBClassifier(n_estimators=60, n_jobs=1, max_depth=3, early_stopping_rounds=2)
                model.fit(x, y, eval_set=[valid], verbose=False)
                shared = xgboost.collective.broadcast(f"from {rank}", 1)
            found.append((model.best_iteration, model.predict_proba(data.shard(9)[0]).tobytes(), shared))
        comm.barrier()
    assert found[0] == found[1] and not xgboost.collective.is_distributed()
    return found[0]


@pytest.mark.parametrize("route", ROUTES)
def test_scikit_learn_wrappers_stop_early_together_and_a_communicator_serves_again(route):
    ((best, _, shared),) = set(jobs.results(jobs.tcp(), wrappers_twice, route))
    assert 0 < best < 57 and shared == "from 1"


def test_a_world_of_one_trains_alone():
    with fedcomm.xgboost.CommunicatorContext(communicator="local"):
        assert fit(0) and not xgboost.collective.is_distributed()


def test_the_example_trains_one_model(tmp_path):
    example, sites = jobs.ROOT / "examples/python/train_xgboost.py", jobs.ROOT / "examples/data/site-{rank}.csv"
    done = jobs.command("run", "-n", 3, sys.executable, example, sites, tmp_path / "{rank}.json")
    assert len({(tmp_path / f"{rank}.json").read_text() for rank in range(3)}) == 1
    assert "[19]" in done.stdout and np.isclose(float(done.stdout.split("logloss:")[-1]), 0.03, atol=0.03)
