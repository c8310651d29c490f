"""What leaves a party when LightGBM trains."""

import json
import os

import data
import jobs
import lightgbm
import numpy as np
import pytest

import fedcomm

BASE = {"num_leaves": 6, "num_threads": 1, "verbosity": -1}
PARAMS = [{"objective": name} for name in ("binary", "l2", "poisson", "cross_entropy", "l1")]
PARAMS += [{"objective": name, "num_class": 2} for name in ("multiclass", "multiclassova")]
SUMS = {("allreduce", "sum"), ("reduce-scatter", "sum")}
SPLIT_BYTES = 94 + 4 * 32


def site(rank):
    x, y = data.shard(rank, 3001)
    return x, y, np.random.default_rng(rank).integers(1, 9, len(y)) / 4  # whose sums are exact in any order


def trains(rank, shared_bins):
    x, y, weights = site(rank)
    with fedcomm.connect():
        train = lightgbm.Dataset(x, y, weight=weights)
        for params in PARAMS:
            fedcomm.lightgbm.train(BASE | params, train, 2, [train], shared_bins=shared_bins)
        model = fedcomm.lightgbm.LGBMClassifier(n_estimators=1, class_weight="balanced", **BASE)
        model.set_params(shared_bins=shared_bins).fit(x, y)


def own_values_shown(rank, calls):
    """Return the names of this site's counts and totals that some call holds, unless as its part of a sum."""
    _, y, weights = site(rank)
    values = {
        "rows": np.int32(len(y)),
        "positives": np.int32(y.sum()),
        "negatives": np.int32(len(y) - y.sum()),
        "weight, and l2's hessians": weights.sum(),
        "weight of positives": weights @ y,
        "mean label": weights @ y / weights.sum(),
    }
    shown = b"".join(sent for kind, operator, sent in calls if (kind, operator) not in SUMS)
    announcements = b"".join(sent for _, _, sent in calls if sent.startswith(b'{"step"'))
    return {name for name, value in values.items() if value.tobytes() in shown or f" {value}".encode() in announcements}


def test_only_sums_the_agreement_and_the_best_splits_leave_a_party(recorder):
    _, by_rank = recorder(trains, True)
    for rank, calls in enumerate(by_rank):
        assert own_values_shown(rank, calls) == set()
        others = [(kind, sent) for kind, operator, sent in calls if (kind, operator) not in SUMS and sent]
        splits = [sent for kind, sent in others if len(sent) == 2 * SPLIT_BYTES and not sent.startswith(b'{"step"')]
        assert len(splits) > 60
        for sent in splits:  # LightGBM leaves stale bytes of the site's own histogram after each record
            assert not any(sent[94:SPLIT_BYTES] + sent[SPLIT_BYTES + 94 :])
        for kind, sent in others:
            is_length = kind == "allgather" and len(sent) == 8
            assert is_length or sent in splits or json.loads(sent)["protocol"]


def test_the_same_check_finds_every_value_when_lightgbm_goes_its_own_way(recorder):
    _, by_rank = recorder(trains, False)
    assert [len(own_values_shown(rank, calls)) for rank, calls in enumerate(by_rank)] == [6] * 3


VISIBLE = {
    "shared_bins=False": ({}, {"shared_bins": False}),
    "use_quantized_grad": ({"use_quantized_grad": True, "quant_train_renew_leaf": True}, {}),
    "tree_learner=voting": ({"tree_learner": "voting"}, {}),
}


def consents(rank):
    x, y, weights = site(rank)
    train = lightgbm.Dataset(x, y + 100 * rank * (np.arange(len(y)) == 0), weight=weights if rank else None)
    errors = []
    with fedcomm.connect():
        for option, (params, options) in VISIBLE.items():
            with pytest.raises(fedcomm.UnsupportedError, match=f"at south .* {option} .*allow_peer_visible=True"):
                fedcomm.lightgbm.train(BASE | params, train, 1, allow_peer_visible=rank != 1, **options)
            model = fedcomm.lightgbm.LGBMRegressor(n_estimators=20, allow_peer_visible=True, **BASE | params | options)
            model.fit(x, y, sample_weight=weights if rank else None)
            errors.append(np.mean((model.predict(x) - y) ** 2))
    return errors


def test_options_that_show_own_values_need_every_partys_consent_and_are_recorded(federated, tmp_path):
    assert np.max(jobs.results(federated(), consents)) < 0.21  # the labels' variance is 0.25
    records = [json.loads(file.read_text()) for file in sorted(tmp_path.glob("lightgbm-*.rank-1.record"))]
    for record, words in zip(records, ["bin edges", "largest gradients", "best splits"], strict=True):
        assert (record["format"], record["rank"], record["parties"][1]) == (1, 1, "south (rank 1)")
        assert words in record["sent"][0]["content"] and record["sent"][0]["summed"] is False


def consents_without_a_folder(rank, folder):
    (folder / str(rank)).mkdir()
    os.chdir(folder / str(rank))
    if rank == 1:
        (folder / "1").rmdir()
    fedcomm.lightgbm.train(BASE, lightgbm.Dataset(*data.shard(rank)), 1, shared_bins=False, allow_peer_visible=True)


def test_a_party_that_cannot_record_its_consent_stops_the_job(federated, tmp_path):
    for error in jobs.outcomes(federated(), consents_without_a_folder, tmp_path):
        assert "south (rank 1) cannot write the run record" in str(error)


def changes_the_records(rank):
    callbacks = [lightgbm.reset_parameter(max_cat_threshold=[32, 8])]
    fedcomm.lightgbm.train(BASE, lightgbm.Dataset(*data.shard(rank)), 2, callbacks=callbacks)


def test_a_gather_that_cannot_be_accounted_for_is_refused():
    for error in jobs.outcomes(jobs.tcp(2), changes_the_records):
        assert isinstance(error, fedcomm.UnsupportedError) and "cannot account for" in str(error)
