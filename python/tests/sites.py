"""Unlike sites for the tests of the trainers, and a way to run many scenarios in one job of processes."""

import contextlib
import traceback

import jobs
import numpy as np
import pandas as pd
import pytest
import xgboost

import fedcomm

ROWS = [300, 40, 0, 120]
EVERY = range(len(ROWS))
PARAMS = {"nthread": 1, "max_depth": 3, "max_bin": 32}
WARDS = ["abc", "bd", "", "dec"]


def features(rank, seed=0):
    """Sites differ in size and in the range of column 0. One has no rows, and one never measured column 2."""
    random = np.random.default_rng([seed, rank])
    x = random.normal(size=(ROWS[rank], 4)).astype(np.float32)
    x[:, 0] += rank
    x[:, 3] = np.round(x[:, 3])
    signal = np.sin(x[:, 0]) + x[:, 1] / 2 + x[:, 2] * x[:, 3] / 3 + random.normal(0, 0.3, len(x)) + rank / 4
    x[random.random(x.shape) < 0.05] = np.nan
    if rank == 1:
        x[:, 2] = np.nan
    return x, signal


def site(rank, task="number", seed=0):
    """Return the arguments of a site's DMatrix. Site 1 lacks the highest class."""
    x, signal = features(rank, seed)
    classes = np.digitize(signal, [0, 1]).clip(0, 1 if rank == 1 else 2)
    queries = {"qid": np.arange(len(x)) // 10 + 1000 * rank} if len(x) else {}
    return {"data": x} | {
        "number": {"label": signal},
        "positive": {"label": np.exp(signal / 2)},
        "binary": {"label": classes // 2},
        "classes": {"label": classes},
        "two numbers": {"label": np.column_stack([signal, signal**2])},
        "two flags": {"label": np.column_stack([classes // 2, classes % 2])},
        "queries": {"label": classes // 2} | queries,
        "times": {
            "label_lower_bound": np.exp(signal),
            "label_upper_bound": np.where(classes == 1, np.inf, np.exp(signal)),
        },
    }[task]


def weighted(rank, task="number", seed=0):
    """Only site 0 has weights."""
    rows = site(rank, task, seed)
    return rows | {"weight": np.linspace(0.5, 3, ROWS[0])} if rank == 0 else rows


def wards(rank, seed=0, shared=False):
    """Each site has called astype("category") on wards of its own, unless they share a dtype."""
    x, signal = features(rank, seed)
    ward = np.resize(list(WARDS[rank]), len(x)).astype(str)
    frame = pd.DataFrame({"age": x[:, 0], "ward": pd.Categorical(ward, list("abcde") if shared else None)})
    frame["beds"] = np.arange(len(x)) % 7 * (1.0 if rank else 1)  # an int at one site, and a float at the others
    return {"data": frame, "label": signal + [ord(w) % 3 for w in ward], "enable_categorical": True}


class Batches(xgboost.DataIter):
    def __init__(self, rows, cache=None):
        super().__init__(cache_prefix=cache and str(cache / "pages"))
        self.rows, self.start = rows, 0

    def reset(self):
        self.start = 0

    def next(self, input_data):
        if self.start >= max(len(self.rows["label"]), 1):
            return False
        batch = {name: self.rows[name][self.start : self.start + 110] for name in ("data", "label")}
        if "enable_categorical" in self.rows:  # each batch knows only its own wards
            batch["data"] = batch["data"].assign(ward=lambda frame: frame["ward"].cat.remove_unused_categories())
        input_data(**batch)
        self.start += 110
        return True


def pooled(make, *arguments, **keywords):
    """Return the arguments of the DMatrix of all sites' rows."""
    parts = [make(rank, *arguments, **keywords) for rank in EVERY if ROWS[rank]]
    whole = dict(parts[0])
    for name, first in parts[0].items():
        if isinstance(first, pd.DataFrame):
            frame = pd.concat([part[name] for part in parts])
            whole[name] = frame.astype(dict.fromkeys(first.select_dtypes("category"), "category"))
        elif isinstance(first, np.ndarray):
            whole[name] = np.concatenate([part.get(name, np.ones(len(part["data"]))) for part in parts])
    return whole


def context(**arguments):
    return fedcomm.xgboost.CommunicatorContext(**arguments)


def train(matrix, params=None, rounds=4, **more):
    return xgboost.train(PARAMS | (params or {}), matrix, rounds, verbose_eval=False, **more)


def _play(rank, spare_jobs, scenarios):
    found, comm = {}, None
    with contextlib.ExitStack() as stack:
        for (name, (function, *arguments)), job in zip(scenarios.items(), spare_jobs, strict=True):
            comm = comm or stack.enter_context(fedcomm.connect(**job[rank], timeout=60))
            try:
                found[name] = function(comm, *arguments)
                comm.barrier()
            except (Exception, pytest.fail.Exception) as failure:  # noqa: BLE001 (the test inspects it)
                # pytest's own cannot be pickled.
                error = failure if isinstance(failure, Exception) else AssertionError(str(failure))
                error.add_note(traceback.format_exc())
                found[name] = error
                comm.abort(f"{name} failed")
                stack.close()
                comm = None
    return found


def play(scenarios, new_job=lambda: jobs.tcp(len(ROWS))):
    """Run each {name: (function, *arguments)} as function(comm, *arguments), and return the sites' outcomes by name.

    A failure ends its job, so each scenario has a spare one.
    """
    spare_jobs = [new_job() for _ in scenarios]
    by_rank = jobs.results([{}] * len(spare_jobs[0]), _play, spare_jobs, scenarios)
    return {name: [found[name] for found in by_rank] for name in scenarios}


def returned(outcomes):
    """Return the outcomes, or raise the first cause among them."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    for error in sorted(errors, key=lambda error: isinstance(error, fedcomm.Error)):
        raise error
    return outcomes
