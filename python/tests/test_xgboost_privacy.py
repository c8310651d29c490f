"""What leaves a party on the direct route, and what happens when the route cannot be proven."""

import collections
import contextlib
import ctypes
import json
import os
import subprocess
from pathlib import Path

import jobs
import numpy as np
import sites
import xgboost
from sites import context, train
from xgboost.core import _LIB

import fedcomm
from fedcomm.xgboost._direct import Direct


def incomes(rank):
    """Return values that no grid point equals, since the last bit of each is set."""
    values = np.random.default_rng(rank).lognormal(10 + rank, 1, (200, 2)).astype(np.float32)
    return (values.view(np.uint32) | 1).view(np.float32)


def listening_ports():
    """Return the TCP ports on which this process listens."""
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(descriptor))
    rows = [
        line.split() for table in Path("/proc/self/net").glob("tcp*") for line in table.read_text().splitlines()[1:]
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


def trains_on_incomes(rank, route):
    x = incomes(rank)
    y = np.log(x[:, 0] / x[:, 1]) > 0
    with context(route=route):
        ports = listening_ports()
        matrix = xgboost.DMatrix(x, y)
        params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"], "colsample_bynode": 0.9}
        booster = train(matrix, params | {"max_bin": 256}, evals=[(matrix, "train")])
        xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(x, y, eval_set=[(x[:50], y[:50])], verbose=False)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return ports, [value for tree in trees for value in tree["split_conditions"]]


def recorded(recorder, route):
    """Return all parties' calls, their listening ports, and the values that show in calls and in thresholds."""
    found, by_rank = recorder(trains_on_incomes, route)
    ports, thresholds = zip(*found, strict=True)
    calls = [call for own in by_rank for call in own]
    planted = np.concatenate([incomes(rank).ravel() for rank in range(3)])
    return (
        calls,
        [port for own in ports for port in own],
        shown(planted, calls),
        np.intersect1d(planted, np.float32(thresholds[0])),
    )


def shown(values, calls):
    """Return the values that some call holds as a float32, as a float64 or as text."""
    sent = b"".join(data for _, _, data in calls)
    text = b"".join(data for kind, _, data in calls if kind != "allreduce")
    narrow = np.concatenate([np.frombuffer(sent, np.uint32, len(sent) // 4 - 1, shift) for shift in range(4)])
    wide = np.concatenate([np.frombuffer(sent, np.uint64, len(sent) // 8 - 1, shift) for shift in range(8)])
    found = np.isin(values.view(np.uint32), narrow) | np.isin(values.astype(np.float64).view(np.uint64), wide)
    return values[found | [str(value).encode() in text for value in values]]


def test_only_sums_and_the_agreement_leave_a_party_and_no_port_is_open(recorder):
    calls, ports, in_calls, in_thresholds = recorded(recorder, "direct")
    assert {operator for kind, operator, _ in calls if kind == "allreduce"} == {"sum"}
    assert sum(kind == "allreduce" for kind, _, _ in calls) > 150
    assert {kind for kind, _, _ in calls} == {"allreduce", "barrier", "allgather", "allgatherv"}
    announcements = [json.loads(data) for kind, _, data in calls if kind == "allgatherv"]
    assert {key for announcement in announcements for key in announcement} == {
        "protocol",
        "step",
        "terms",
        "columns",
        "shown",
    }
    gathered = [data for kind, _, data in calls if kind == "allgather"]
    lengths = {int.from_bytes(data, "little") for data in gathered if len(data) == 8}
    assert lengths == {len(data) for kind, _, data in calls if kind == "allgatherv"}
    assert all(json.loads(data)["Routes"] == ["direct"] for data in gathered if len(data) != 8)
    # The parties' rows differ in everything, so nothing that all say alike can be of one party's rows.
    assert min(collections.Counter(json.dumps(announcement) for announcement in announcements).values()) >= 3
    assert (ports, list(in_calls), list(in_thresholds)) == ([], [], [])


def test_the_same_checks_find_the_values_and_the_ports_of_the_rabit_route(recorder):
    _, ports, in_calls, in_thresholds = recorded(recorder, "rabit")
    assert ports and len(in_calls) > 500 and len(in_thresholds) > 5


HOOK = jobs.ROOT / "cmd/libfedcomm/xgboost_hook.c"
WRONG_HOOKS = {
    "none": ("", "", None),
    "slots swapped": ("ALLREDUCE_SLOT = 3, BROADCAST_SLOT = 4", "ALLREDUCE_SLOT = 4, BROADCAST_SLOT = 3", "arrive"),
    "a slot too far": ("BROADCAST_SLOT = 4", "BROADCAST_SLOT = 5", "arrive"),
    "another class": ("9RabitCommE", "9OtherCommE", "group was not found"),
    "other fields": ("{-1, 0, 1800}", "{-1, 0, 1801}", "world size were not found"),
    "rank and size swapped": ("fields->rank = rank", "fields->rank = size", "arrive"),
    "failures swallowed": ("if (failure) api.throw_error(failure);", "", "arrive"),
}


def learns(rank, folder):
    found = {}
    for number, (name, (right, wrong, _)) in enumerate(WRONG_HOOKS.items()):
        assert right in HOOK.read_text()
        library = folder / f"{number}.so"
        build = ["cc", "-shared", "-fPIC", "-I", HOOK.parent, "-o", library, "-x", "c", "-", "-ldl"]
        subprocess.run(build, input=HOOK.read_text().replace(right, wrong), text=True, check=True)
        learn = ctypes.CDLL(str(library)).hook_learn
        learn.restype = ctypes.c_char_p
        found[name] = learn(ctypes.c_void_p(_LIB._handle))
    return found


def test_a_hook_with_a_wrong_layout_refuses_itself(tmp_path):
    (found,) = jobs.results([{}], learns, tmp_path)
    for name, (_, _, words) in WRONG_HOOKS.items():
        assert (words in found[name].decode()) if words else found[name] is None, name


def rank_1_bypasses_its_sums(rank, consent):
    if rank == 1:
        Direct.together = lambda self, phase, work: work()
    with context(allow_peer_visible=consent):
        return bytes(train(xgboost.DMatrix(**sites.site(rank % 2))).save_raw())


def test_after_a_failed_calibration_another_route_needs_consent_in_a_federation(federated, tmp_path):
    for error in jobs.outcomes(federated(), rank_1_bypasses_its_sums, False):
        assert isinstance(error, fedcomm.UnsupportedError) and "allow_peer_visible=True" in str(error)
        assert "failed its calibration at south" in str(error) and "another model" in str(error)
    for job, consent in (federated(), True), (jobs.tcp(), False):
        assert len(set(jobs.results(job, rank_1_bypasses_its_sums, consent, log=tmp_path))) == 1
    assert (tmp_path / "0.log").read_text().count("the direct route failed its calibration") >= 2
    (record,) = tmp_path.glob("xgboost-*.rank-2.record")  # only the federation has one
    assert "real feature values" in json.loads(record.read_text())["sent"][0]["content"]
