"""The transformers, scorers and estimators on unlike sites, one of them empty, against the stock ones on the pooled rows."""

import contextlib
import functools
import pickle
import types
import warnings

import jobs
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sites
import sklearn.impute
import sklearn.metrics
import sklearn.preprocessing
import xgboost
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, TweedieRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import fedcomm
from fedcomm import _quantiles


def text(rank):
    """Each site has wards and codes of its own. Site 1 has no region at all, which pandas reads as floats."""
    rows = sites.ROWS[rank]
    region = np.resize(np.array(["north", np.nan, "süd", "north"], object), rows)
    columns = {
        "ward": np.resize(list(sites.WARDS[rank]), rows).astype(object),
        "region": np.full(rows, np.nan) if rank == 1 else region,
        "grade": np.arange(rows) % (rank + 2) * (1.0 if rank else 1),
        "postcode": np.where(np.arange(rows) % 9, 7, 7 if rank == 1 else 70_000 + rank),
        "insured": np.arange(rows) % 5 < rank,
    }
    return pd.DataFrame(columns)


def numbers(rank):
    """The columns differ in scale by 18 orders. One is constant, one has a large mean, and only one site has gaps in it."""
    x = sites.features(rank)[0].astype(np.float64) * [1e9, 1e-9, 1, 1]
    late = 1e9 + np.arange(len(x), dtype=np.float64)
    late[: 3 * (rank == 3)] = np.nan
    return np.column_stack([x, np.full(len(x), 0.1), late])


TABLES = {
    "text": text,
    "text array": lambda rank: text(rank)[["ward", "region"]].to_numpy(object),
    "categories": lambda rank: text(rank)[["ward", "grade"]].astype({"ward": "category"}),
    "codes": lambda rank: text(rank)[["grade"]].where(lambda frame: frame != 1),
    "nullable": lambda rank: TABLES["codes"](rank).astype("Int64"),
    "halves": lambda rank: text(rank)[["grade"]] + 0.5,
    "measures": lambda rank: np.arange(sites.ROWS[rank])[:, None] + 0.25 + rank,
    "codes that are rare at one site": lambda rank: np.arange(sites.ROWS[rank])[:, None] % 30,
    "numbers": numbers,
    "frame": lambda rank: pd.DataFrame(numbers(rank), columns=list("abcdef")).assign(never=np.nan),
    "sparse": lambda rank: scipy.sparse.csr_matrix(numbers(rank)[:, 2:4]),
}
TRANSFORMERS = [
    ("OrdinalEncoder", {}, "text"),
    ("OrdinalEncoder", {"encoded_missing_value": -2, "max_categories": 3}, "text array"),
    ("OrdinalEncoder", {"handle_unknown": "use_encoded_value", "unknown_value": -1}, "categories"),
    ("OneHotEncoder", {}, "text"),
    ("OneHotEncoder", {"min_frequency": 45, "sparse_output": False}, "text"),
    ("OneHotEncoder", {"min_frequency": 0.2, "drop": "first"}, "categories"),
    ("OneHotEncoder", {"categories": [list("eab"), [0, 1, 9]], "handle_unknown": "ignore"}, "categories"),
    (
        "OneHotEncoder",
        {"categories": [[0.25, 1.25, 7.25]], "handle_unknown": "ignore", "min_frequency": 0.005},
        "measures",
    ),
    ("OneHotEncoder", {}, "halves"),
    ("OrdinalEncoder", {}, "codes that are rare at one site"),
    ("StandardScaler", {}, "numbers"),
    ("StandardScaler", {"with_std": False}, "frame"),
    ("StandardScaler", {"with_mean": False}, "sparse"),
    ("SimpleImputer", {"add_indicator": True}, "numbers"),
    ("SimpleImputer", {"missing_values": pd.NA}, "nullable"),
    ("SimpleImputer", {"strategy": "median"}, "frame"),
    ("SimpleImputer", {"strategy": "median", "keep_empty_features": True}, "frame"),
    ("SimpleImputer", {"strategy": "median", "add_indicator": True}, "sparse"),
    ("SimpleImputer", {"strategy": "most_frequent"}, "text array"),
    ("SimpleImputer", {"strategy": "most_frequent"}, "codes"),
    ("SimpleImputer", {"strategy": "constant", "fill_value": "none"}, "text array"),
    ("SimpleImputer", {"strategy": "constant", "add_indicator": True}, "frame"),
]


def whole(make):
    parts = [make(rank) for rank in sites.EVERY if sites.ROWS[rank]]
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts)
    return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)


def assert_same(found, expected):
    found, expected = (table.toarray() if scipy.sparse.issparse(table) else table for table in (found, expected))
    assert found.shape == expected.shape
    if expected.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-12)


def transforms(comm, name, options, table):
    stock = getattr(sklearn.impute if name == "SimpleImputer" else sklearn.preprocessing, name)(**options)
    ours = clone(getattr(fedcomm.sklearn, name)(**options))
    rows = whole(TABLES[table])
    expected = stock.fit_transform(rows)
    start = sum(sites.ROWS[: comm.rank])
    assert_same(ours.fit_transform(TABLES[table](comm.rank)), expected[start : start + sites.ROWS[comm.rank]])
    assert_same(pickle.loads(pickle.dumps(ours)).transform(rows), expected)
    assert list(ours.get_feature_names_out()) == list(stock.get_feature_names_out())


def scales_in_weighted_batches(comm):
    def weights(rank):
        return np.arange(sites.ROWS[rank]) % 3 + rank / 2

    ours = fedcomm.sklearn.StandardScaler().set_output(transform="pandas")
    stock = sklearn.preprocessing.StandardScaler()
    for shift in (0, 5):
        ours.partial_fit(numbers(comm.rank)[:, :4] + shift, sample_weight=weights(comm.rank))
        stock.partial_fit(whole(numbers)[:, :4] + shift, sample_weight=whole(weights))
    for name in ("mean_", "var_", "scale_", "n_samples_seen_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(stock, name), rtol=1e-7)
    assert list(ours.transform(numbers(comm.rank)[:, :4]).columns) == ["x0", "x1", "x2", "x3"]


def finds_random_quantiles(comm, seed):
    random = np.random.default_rng(seed)
    values = np.round(random.standard_cauchy(200), random.integers(0, 6)) * 10.0 ** random.integers(-30, 30)
    groups, owners, level = random.integers(0, 5, 200), random.integers(0, 3, 200), random.random()
    found = _quantiles.interpolated(comm, values[owners == comm.rank], groups[owners == comm.rank], 6, level)
    expected = [np.quantile(values[groups == group], level) for group in range(5)]
    np.testing.assert_allclose(found, [*expected, np.nan], rtol=1e-12)


def labelled(rank, task):
    rows = sites.site(rank, task)
    names = {"binary": np.array(["no", "yes"]), "classes": np.array([10, 20, 70_000])}
    return np.nan_to_num(rows["data"]), names[task][rows["label"]] if task in names else rows["label"]


def pooled_rows(task):
    return whole(lambda rank: labelled(rank, task)[0]), whole(lambda rank: labelled(rank, task)[1])


def scores(comm, task, model, weighted):
    """Return the names of the scorers that scikit-learn can apply here. Ours give the same."""
    (x, y), (all_x, all_y) = labelled(comm.rank, task), pooled_rows(task)
    if task == "binary":  # scikit-learn's scorers take 1 for the positive class
        y, all_y = (y == "yes").astype(int), (all_y == "yes").astype(int)
    model.fit(all_x, all_y)
    own = {"sample_weight": np.arange(len(y)) % 4 + 1.0} if weighted else {}
    everyones = {"sample_weight": whole(lambda rank: np.arange(sites.ROWS[rank]) % 4 + 1.0)} if weighted else {}
    checked = set()
    for name in fedcomm.sklearn.get_scorer_names():
        try:
            expected = sklearn.metrics.get_scorer(name)(model, all_x, all_y, **everyones)
        except (ValueError, AttributeError):
            continue
        tolerance = 2e-3 if "roc_auc" in name or name == "average_precision" else 1e-6
        found = fedcomm.sklearn.get_scorer(name)(model, x, y, **own)
        assert found == pytest.approx(expected, rel=tolerance), (name, found, expected)
        checked.add(name)
    return checked


SMALL = {
    "n_estimators": 4,
    "num_leaves": 4,
    "n_jobs": 1,
    "verbosity": -1,
    "min_child_samples": 0,
    "min_child_weight": 5,
}


def few_values(x):
    """With a bin for each value, the pooled rows have the same bins by themselves."""
    return np.round(x).clip(-2, 4)


def classifies(comm, task, class_weight):
    (x, y), (all_x, all_y) = labelled(comm.rank, task), pooled_rows(task)
    models = []
    for kind, rows, labels in (fedcomm.lightgbm, few_values(x), y), (lightgbm, few_values(all_x), all_y):
        model = clone(kind.LGBMClassifier(class_weight=class_weight, min_data_in_bin=1, **SMALL))
        evaluation = {"eval_set": [(rows.copy(), labels)], "eval_class_weight": [class_weight]}
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # LightGBM now prefers eval_X
            models.append(model.fit(rows, labels, sample_weight=abs(rows[:, 1]) + 1, **evaluation))
    ours, stock = pickle.loads(pickle.dumps(models))
    assert ours.classes_.tolist() == stock.classes_.tolist() and ours.get_params() == stock.get_params()
    np.testing.assert_allclose(ours.predict_proba(few_values(all_x)), stock.predict_proba(few_values(all_x)), atol=1e-6)
    assert ours.best_score_["valid_0"] == pytest.approx(stock.best_score_["valid_0"])


def regresses_and_ranks(comm):
    (x, y), (all_x, all_y) = labelled(comm.rank, "queries"), pooled_rows("queries")
    for name in ("LGBMRegressor", "LGBMRanker"):
        predictions = []
        for kind, rows, labels in (fedcomm.lightgbm, x, y), (lightgbm, all_x, all_y):
            queries = {"group": [10] * (len(rows) // 10)} if name == "LGBMRanker" else {}
            model = getattr(kind, name)(min_data_in_bin=1, **SMALL)
            model.fit(pd.DataFrame(few_values(rows), columns=list("abcd")), labels, **queries)
            assert list(model.feature_names_in_) == list("abcd")
            predictions.append(model.predict(pd.DataFrame(few_values(all_x), columns=list("abcd"))))
        np.testing.assert_allclose(*predictions, atol=1e-6)


def refuses_at_every_rank(comm):
    odd, x = comm.rank == 1, numbers(comm.rank)
    model = LogisticRegression().fit(*pooled_rows("binary"))
    rows, labels = labelled(comm.rank, "binary")
    mistakes = {
        "south .* has False for 'with_mean'": lambda: fedcomm.sklearn.StandardScaler(with_mean=not odd).fit(x),
        "south .* lacks the columns": lambda: fedcomm.sklearn.SimpleImputer().fit(x[:, odd:]),
        "at south .*, StandardScaler raised ValueError": lambda: fedcomm.sklearn.StandardScaler().fit(
            x + (np.inf if odd else 0)
        ),
        "use median for that column": lambda: fedcomm.sklearn.SimpleImputer(strategy="most_frequent").fit(x),
        "a function as strategy": lambda: fedcomm.sklearn.SimpleImputer(strategy=np.max).fit(x),
        "mix text and numbers": lambda: fedcomm.sklearn.OneHotEncoder().fit([["a" if odd else 1]] * 10),
        "south .* has 'r2' for 'the scorer'": lambda: fedcomm.sklearn.get_scorer("r2" if odd else "f1")(
            model, rows, labels
        ),
        "at south .*, scoring by f1 raised ValueError": lambda: fedcomm.sklearn.get_scorer("f1")(
            model, rows[:, odd:], labels
        ),
        "at south .*, a label is missing": lambda: fedcomm.lightgbm.LGBMClassifier().fit(x[:1], [np.nan if odd else 1]),
        "no pooled scorer 'max_error'": lambda: fedcomm.sklearn.get_scorer("max_error"),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(fedcomm.Error, match=words):
            mistake()


def keeps_the_values_of_single_rows(comm):
    x, y = labelled(comm.rank, "number")
    # Site 1 has too few rows to tell that its own are identifiers.
    names = np.array([[f"patient {comm.rank}-{i}"] for i in range(5 if comm.rank == 1 else len(y))], object)
    names = names.reshape(-1, 1)
    regressor = TweedieRegressor().fit(*pooled_rows("number"))
    mistakes = [
        ("continuous numbers.*LGBMRegressor", fedcomm.lightgbm.LGBMClassifier().fit, x, y),
        ("continuous numbers", fedcomm.lightgbm.LGBMRegressor(class_weight="balanced").fit, x, y),
        ("continuous numbers.*categories=", fedcomm.sklearn.OrdinalEncoder().fit, y[:3, None]),
        ("continuous numbers.*r2", fedcomm.sklearn.get_scorer("accuracy"), regressor, x, y),
        ("identifiers", fedcomm.lightgbm.LGBMClassifier().fit, x, np.arange(len(y))),
        ("identifiers", fedcomm.sklearn.OneHotEncoder().fit, names),
        ("identifiers.*constant", fedcomm.sklearn.SimpleImputer(strategy="most_frequent").fit, names),
        ("does not list", fedcomm.sklearn.OneHotEncoder(categories=[["nobody"]]).fit, names),
    ]
    with announcements() as sent:
        for words, function, *arguments in mistakes:
            with pytest.raises(fedcomm.InvalidError, match=f"at north .*{words}"):
                function(*arguments)
        fedcomm.sklearn.OneHotEncoder(categories=[["nobody"]], handle_unknown="ignore").fit(names)
    assert sent and not any(str(value) in "".join(sent) for value in [*y.tolist(), "patient"])


def keeps_its_ratio_of_classes(comm):
    x, y = labelled(comm.rank, "binary")
    ratio = (sites.ROWS[comm.rank] + 1) / 7
    folds = [(np.arange(len(y)),) * 2]
    with announcements() as sent:
        for name, value in ("scale_pos_weight", ratio), ("class_weight", {"yes": ratio}):
            with pytest.raises(fedcomm.MismatchError, match=f"differ in {name}.*is_unbalance"):
                fedcomm.lightgbm.LGBMClassifier(**SMALL, **{name: value}).fit(x, y)
        grid = {"scale_pos_weight": [ratio]}
        with pytest.raises(fedcomm.MismatchError, match="differ in the search's candidates"):
            GridSearchCV(fedcomm.lightgbm.LGBMClassifier(**SMALL), grid, cv=folds, error_score="raise").fit(x, y)
    assert len(set(comm.exchange("".join(text for text in sent if "count the" not in text).encode()))) == 1
    assert not any("checksum" in text for text in sent if "candidates" in text)
    fedcomm.lightgbm.LGBMClassifier(**SMALL, scale_pos_weight=2 if comm.rank else 2.0).fit(x, y)


def scores_several_labels_in_a_search(comm):
    for kind, task in (xgboost.XGBRegressor, "two numbers"), (xgboost.XGBClassifier, "two flags"):
        own, everyones = sites.site(comm.rank, task), sites.pooled(sites.site, task)
        folds = [(np.arange(sites.ROWS[comm.rank]),) * 2]
        with sites.context():
            search = GridSearchCV(kind(n_estimators=2, n_jobs=1), {"max_depth": [2]}, cv=folds)
            search.fit(own["data"], own["label"])
        assert search.best_score_ == pytest.approx(search.score(everyones["data"], everyones["label"]))


def runs_the_manuals_search(comm):
    manual = (jobs.ROOT / "docs/xgboost-lightgbm.md").read_text().partition("## Pipelines")[2]
    code = manual.partition("```python\n")[2].partition("```")[0]
    names = {"make_column_transformer": make_column_transformer, "Pipeline": Pipeline, "GridSearchCV": GridSearchCV}
    names |= {"np": np, "fedcomm": types.SimpleNamespace(sklearn=fedcomm.sklearn, connect=contextlib.nullcontext)}
    quick = functools.partial(fedcomm.lightgbm.LGBMClassifier, **SMALL)
    names["fedcomm"].lightgbm = types.SimpleNamespace(LGBMClassifier=quick)
    names |= {"X": text(comm.rank)[["ward", "grade"]], "y": sites.site(comm.rank, "binary")["label"]}
    exec(code, names)  # noqa: S102 (it is the project's own manual)
    assert len(set(comm.exchange(repr(names["search"].best_score_).encode()))) == 1
    assert names["search"].best_score_ > 0.5


@contextlib.contextmanager
def announcements():
    """Collect what this rank sends unmasked."""
    sent, exchange = [], fedcomm.Comm.exchange

    def recording(comm, data):
        sent.append(data.decode())
        return exchange(comm, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fedcomm.Comm, "exchange", recording)
        yield sent


SCORED = {
    "binary": ("binary", LogisticRegression(), False),
    "binary, weighted, by margins": ("binary", RidgeClassifier(), True),
    "classes, weighted": ("classes", LogisticRegression(), True),
    "numbers": ("positive", TweedieRegressor(power=1), False),
    "numbers, weighted": ("positive", TweedieRegressor(power=1), True),
}
SCENARIOS = {
    **{f"{name} {options} on {table}": (transforms, name, options, table) for name, options, table in TRANSFORMERS},
    **{f"scores of {name}": (scores, *arguments) for name, arguments in SCORED.items()},
    **{f"random quantiles {seed}": (finds_random_quantiles, seed) for seed in range(5)},
    "values of single rows": (keeps_the_values_of_single_rows,),
    "a site's ratio of classes": (keeps_its_ratio_of_classes,),
    "the manual's search": (runs_the_manuals_search,),
    "several labels in a search": (scores_several_labels_in_a_search,),
    "balanced classes": (classifies, "classes", "balanced"),
    "classes with names and weights": (classifies, "binary", {"yes": 3}),
    **{f.__name__: (f,) for f in (scales_in_weighted_batches, regresses_and_ranks, refuses_at_every_rank)},
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sklearn")
    with contextlib.closing(jobs.Federation(folder, [*jobs.PARTIES, "east"])) as federation:
        return sites.play(SCENARIOS, federation)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_site_gets_the_result_of_the_pooled_rows(played, name):
    sites.returned(played[name])


def test_every_scorer_is_compared(played):
    compared = [sites.returned(played[f"scores of {name}"])[0] for name in SCORED]
    assert set.union(*compared) == set(fedcomm.sklearn.get_scorer_names())
