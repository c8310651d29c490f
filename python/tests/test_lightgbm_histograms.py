"""Under masks, LightGBM's histograms cross as int64, and still give the model of the pooled rows."""

import contextlib

import jobs
import lightgbm
import magnitudes
import pytest
import sites

import fedcomm

PARAMS = {"num_leaves": 8, "max_bin": 63, "learning_rate": 0.3, "num_threads": 1, "verbosity": -1}
PARAMS |= {"force_col_wise": True, "min_data_in_leaf": 0}
ROUNDS = 10


def trains(rank):
    found = {}
    with fedcomm.connect():
        for case in magnitudes.CASES:
            own, rows = lightgbm.Dataset(**magnitudes.site(rank, case)), magnitudes.pooled(case)
            # Across ranks LightGBM estimates a leaf's rows from its hessians, so only those limit a leaf.
            params = PARAMS | {"min_sum_hessian_in_leaf": 5 * rows["weight"].mean()}
            boosters = [fedcomm.lightgbm.train(params, own, ROUNDS)]
            if rank == 0:
                boosters.append(lightgbm.train(params, lightgbm.Dataset(**rows, reference=own), ROUNDS))
            found[case] = [booster.predict(rows["data"]) for booster in boosters]
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histograms")
    timeline = folder / "timeline.json"
    with contextlib.closing(jobs.Federation(folder, [f"site-{rank}" for rank in sites.EVERY])) as federation:
        return jobs.results([own | {"COMMUNICATOR_TIMELINE": str(timeline)} for own in federation()], trains), timeline


@pytest.mark.parametrize("case", magnitudes.CASES)
def test_gradients_of_any_size_give_the_pooled_model(run, case):
    found, _ = run
    for own in found:
        magnitudes.assert_close(own[case][0], found[0][case][1], 1e-6)


def test_histograms_cross_in_8_bytes_a_value(run):
    _, timeline = run
    narrow, wide = magnitudes.sums_in(timeline)
    assert len(narrow) >= len(magnitudes.CASES) * (ROUNDS * (PARAMS["num_leaves"] - 1) - 1)
    assert sum(wide) < 0.03 * sum(narrow)
