"""What each objective finds from one rank's labels alone, and how to find it from those of all ranks."""

import dataclasses
from typing import Any

import lightgbm
import numpy as np

from .. import _agreement
from .._comm import Comm
from .._errors import InvalidError, UnsupportedError
from .._scores import Floats
from . import _percentiles
from ._parameters import as_list, is_on
from ._table import Table, floats

# The tests compare each of these with training on the pooled rows.
SPELLINGS = {
    "regression": ("regression_l2", "l2", "mean_squared_error", "mse", "l2_root", "root_mean_squared_error", "rmse"),
    "regression_l1": ("l1", "mean_absolute_error", "mae"),
    "huber": (),
    "fair": (),
    "poisson": (),
    "quantile": (),
    "mape": ("mean_absolute_percentage_error",),
    "gamma": (),
    "tweedie": (),
    "binary": (),
    "multiclass": ("softmax",),
    "multiclassova": ("multiclass_ova", "ova", "ovr"),
    "cross_entropy": ("xentropy",),
    "cross_entropy_lambda": ("xentlambda",),
    "lambdarank": (),
    "rank_xendcg": ("xendcg", "xe_ndcg", "xe_ndcg_mart", "xendcg_mart"),
    "custom": ("none", "null", "na"),
}
LOGARITHMIC = ("poisson", "gamma", "tweedie")
_RANKING = ("lambdarank", "rank_xendcg")
# LightGBM finds their starting score from sums, or they have none.
_POOLED_ALREADY = ("binary", "multiclass", "multiclassova", *_RANKING, "custom")
_RELEASE = tuple(int(part) for part in lightgbm.__version__.split(".")[:2])
_EPSILON = float(np.float32(1e-15))  # LightGBM's bound on a probability
_MOST_QUANTILE_LEAVES = 511  # from 512, their sum looks like a histogram


@dataclasses.dataclass(frozen=True)
class Totals:
    """Of all ranks' training rows."""

    rows: int
    mean_label: float
    weighted: bool
    grouped: bool
    has_init_score: bool


class Objective:
    """Making one checks this rank's labels, as LightGBM would when only this rank could be told."""

    def __init__(self, params: dict[str, Any], table: Table, continued: bool) -> None:
        self.params, self._dataset, self._continued = params, table.dataset, continued
        self.name = _name(params.get("objective", "regression"))
        self.classes = int(params.get("num_class", 1))
        self.labels, self.weights = table.labels(), table.weights()
        levels = {"regression_l1": 0.5, "mape": 0.5, "quantile": float(np.float32(params.get("alpha", 0.9)))}
        self.level = levels.get(self.name)  # of the quantile that makes a leaf's value
        self._check_labels()

    def _check_labels(self) -> None:
        labels = self.labels
        if self.name in LOGARITHMIC and (labels < 0).any():
            raise InvalidError(f"a label is negative, which {self.name} cannot take; correct it, or use regression")
        if self.name.startswith("cross_entropy") and ((labels < 0) | (labels > 1)).any():
            raise InvalidError(f"a label is not from 0 to 1, as {self.name} needs; correct it")
        if self.name == "cross_entropy" and (self.weights < 0).any():
            raise InvalidError("a weight is negative, which cross_entropy cannot take; correct it")
        if self.name == "cross_entropy_lambda" and (self.weights <= 0).any():
            raise InvalidError("a weight is not positive, as cross_entropy_lambda needs; drop that row")
        if self.name == "multiclass" and ((labels <= -1) | (labels >= self.classes)).any():
            raise InvalidError(f"a label is not from 0 to {self.classes - 1}; set num_class for all ranks' classes")
        if self.name in _RANKING and len(labels) and self._dataset.group is None:
            raise InvalidError(f"{self.name} needs queries; give group")
        grades = len(as_list(self.params.get("label_gain", range(31))))
        if self.name == "lambdarank" and not np.isin(labels, range(grades)).all():
            raise InvalidError(f"a label is not a whole number from 0 to {grades - 1}; correct it, or set label_gain")

    def check_pooling(self) -> None:
        """Refuse the options under which the starting score or the leaves would be means of the ranks' own."""
        params = self.params
        if getattr(self._dataset, "position", None) is not None:  # from LightGBM 4.1
            raise UnsupportedError("position would have each rank estimate its own position bias; leave it out")
        quantized = is_on(params.get("use_quantized_grad"))
        if quantized and not is_on(params.get("boost_from_average", True)):
            raise UnsupportedError("use_quantized_grad needs boost_from_average across ranks; leave that on")
        if self.name == "mape" and (self.weights != 1).any():
            raise UnsupportedError(
                "with weights, mape would take each rank's first weight for the hessian of all its rows; "
                "use l1, and divide the weights by the labels"
            )
        if self.level is None:
            return
        first = (4, 7) if self.name == "mape" or (self.weights != 1).any() else (4, 6)
        if _RELEASE < first:
            raise UnsupportedError(
                f"LightGBM {lightgbm.__version__} interpolates the quantiles of {self.name} otherwise than fedcomm; "
                "install LightGBM 4.7 or later, or use the objective huber"
            )
        # Each tree is grown twice, and must come out the same.
        options = {
            "bagging": int(params.get("bagging_freq", 0)) > 0 and float(params.get("bagging_fraction", 1)) < 1,
            "feature_fraction": float(params.get("feature_fraction", 1)) < 1,
            "feature_fraction_bynode": float(params.get("feature_fraction_bynode", 1)) < 1,
            "extra_trees": is_on(params.get("extra_trees")),
            f"boosting={params.get('boosting')}": str(params.get("boosting", "gbdt")).lower() not in ("gbdt", "gbrt"),
            "data_sample_strategy=goss": str(params.get("data_sample_strategy")).lower() == "goss",
            "use_quantized_grad": quantized,
            "tree_learner=voting": params["tree_learner"] == "voting",
            "reg_sqrt": is_on(params.get("reg_sqrt")),
            f"over {_MOST_QUANTILE_LEAVES} leaves": int(params.get("num_leaves", 31)) > _MOST_QUANTILE_LEAVES,
        }
        for option in (option for option, chosen in options.items() if chosen):
            raise UnsupportedError(
                f"with {option}, the leaves of the objective {params['objective']} would be means of the ranks' own "
                "quantiles; leave that option out, or use the objective huber"
            )

    def pool(self, comm: Comm) -> Totals:
        """Sum what the ranks' rows hold besides features, and refuse what LightGBM would refuse of the pooled rows."""
        labels, has_rows = self.labels, len(self.labels) > 0
        if self.name in ("regression", "fair") and is_on(self.params.get("reg_sqrt")):
            labels = floats(np.sign(labels) * np.sqrt(abs(labels)))
        uses = {"group": self._dataset.group is not None, "init_score": self._dataset.init_score is not None}
        flags = [True, (self.weights != 1).any(), not (labels > 0).any(), *uses.values()]
        counts = np.array([len(labels), *(flag and has_rows for flag in flags)], np.int64)
        comm.allreduce(counts)
        rows, holders, weighted, without_positives, grouped, scored = counts.tolist()
        _agreement.warn_of_few_holders(comm, holders)
        if {grouped, scored} - {0, holders}:
            terms = {f"the use of {name}": used or not has_rows for name, used in uses.items()}
            _agreement.agree(comm, "compare the Datasets", terms)
        if rows == 0:
            raise InvalidError("no rank has a row to train on; check how the data is loaded")
        if without_positives == holders and self.name in (*LOGARITHMIC, "cross_entropy_lambda"):
            raise InvalidError(f"no rank has a label above 0, which {self.name} needs; check the labels")
        if without_positives and self.name == "binary" and float(self.params.get("neg_bagging_fraction", 1)) < 1:
            raise UnsupportedError(
                "LightGBM would ignore neg_bagging_fraction at a rank with no positive row; use scale_pos_weight"
            )
        sums = np.array([self.weights.sum(), (self.weights * labels).sum()])
        comm.allreduce(sums)
        if not sums[0] > 0:
            raise InvalidError("the weights of all ranks' rows add up to nothing; give some rows a positive weight")
        return Totals(rows, float(sums[1] / sums[0]), weighted > 0, grouped > 0, scored > 0)

    def starting_score(self, comm: Comm, totals: Totals) -> float | None:
        """Return that of the pooled rows, or None where LightGBM takes no mean of the ranks' own."""
        if self.name in _POOLED_ALREADY or totals.has_init_score or self._continued:
            return None
        if self.level is not None:
            one_leaf = np.zeros(len(self.labels), np.intp)
            return float(np.float32(self.percentiles(comm, self.labels, one_leaf, 1, totals.weighted)[0]))
        mean = totals.mean_label
        if self.name == "cross_entropy":
            inside = min(max(mean, _EPSILON), 1 - _EPSILON)
            return float(np.log(inside / (1 - inside)))
        if self.name not in (*LOGARITHMIC, "cross_entropy_lambda"):
            return mean
        if mean <= 0:
            raise InvalidError(f"no label above 0 has any weight, which {self.name} needs; check the weights")
        return float(np.log(mean if self.name in LOGARITHMIC else np.expm1(mean)))

    def percentiles(self, comm: Comm, values: Floats, leaves: Any, count: int, weighted: bool) -> Floats:
        """Return this objective's quantile of all ranks' values in each of `count` leaves."""
        assert self.level is not None
        weights = self.weights if weighted else None
        if self.name == "mape":
            weights = floats(floats(1 / np.maximum(abs(self.labels), 1)) * self.weights)
        return _percentiles.pooled(comm, values, leaves, weights, count, self.level)


def _name(given: Any) -> str:
    if callable(given):
        return "custom"
    for name, others in SPELLINGS.items():
        if str(given).lower() in (name, *others):
            return name
    raise UnsupportedError(
        f"the objective {given} has not been compared with training on pooled rows; "
        "use one that fedcomm's docs list, or a custom objective"
    )
