"""Under masks, XGBoost's histograms cross as int64, and still give the model of the pooled rows."""

import contextlib
import json

import jobs
import magnitudes
import pytest
import sites
import xgboost

PARAMS = {"max_depth": 4, "max_bin": 64, "min_child_weight": 0.01, "lambda": 0.01}
ROUNDS = 10


def trains(rank):
    found = {}
    with sites.context():
        for case in magnitudes.CASES:
            matrix = xgboost.QuantileDMatrix(**magnitudes.site(rank, case), max_bin=PARAMS["max_bin"])
            found[case] = matrix, sites.train(matrix, PARAMS, ROUNDS)
    for case, (matrix, booster) in found.items():
        rows = magnitudes.pooled(case)
        pooled = xgboost.QuantileDMatrix(**rows, ref=matrix, max_bin=PARAMS["max_bin"]) if rank == 0 else None
        boosters = [booster, sites.train(pooled, PARAMS, ROUNDS)] if pooled else [booster]
        found[case] = [one.inplace_predict(rows["data"]) for one in boosters]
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
        magnitudes.assert_close(own[case][0], found[0][case][1], 1e-5)


def test_a_level_is_one_call_of_8_bytes_a_value_and_the_root_totals_are_none(run):
    _, timeline = run
    narrow, wide = magnitudes.sums_in(timeline)
    trees = ROUNDS * len(magnitudes.CASES)
    assert len(narrow) >= trees * PARAMS["max_depth"] - len(magnitudes.CASES)
    assert sum(wide) < 0.02 * sum(narrow)
    events = json.loads(timeline.read_text())
    assert sum(event["name"].endswith("sum float64") for event in events if event["ph"] == "B") < trees / 2
