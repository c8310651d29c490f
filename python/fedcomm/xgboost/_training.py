"""Prepares one Booster to train on one matrix: the ranks compare all that decides the model, and agree on the bins."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from .. import _agreement
from .._comm import Comm
from .._errors import InvalidError, UnsupportedError
from . import _bins, _categories, _columns, _matrices, _parameters
from ._columns import Columns
from ._metrics import Evaluation
from ._route import Layout, Route


@dataclasses.dataclass(frozen=True)
class _Shape:
    """What the ranks' matrices hold besides features. A rank with no rows takes the others' word."""

    rows: int  # of all ranks
    empty_ranks: int
    weighted: bool  # at any rank
    labels: int  # for each row
    margins: int  # for each row
    bounded: bool
    grouped: bool

    @classmethod
    def summed(cls, comm: Comm, rows: int, info: dict[str, Any]) -> "_Shape":
        own = [len(info[name]) // max(rows, 1) for name in ("label", "base_margin", "label_lower_bound")]
        own.append(rows > 0 and len(info["group"]) > 0)
        sums = np.array([rows, rows > 0, len(info["weight"]) > 0, *own], np.int64)
        comm.allreduce(sums)
        total, holders, weighted, *others = sums.tolist()
        _agreement.warn_of_few_holders(comm, holders)
        labels, margins, bounded, grouped = own if rows else [round(value / max(holders, 1)) for value in others]
        return cls(total, comm.size - holders, weighted > 0, labels, margins, bool(bounded), bool(grouped))

    def terms(self) -> dict[str, Any]:
        return {
            "the labels of a row": self.labels,
            "the base margins of a row": self.margins,
            "the use of label bounds": self.bounded,
            "the use of query groups": self.grouped,
        }

    def neutral_row(self, ranking: bool) -> dict[str, Any]:
        """Return what a row holds that adds nothing to any sum: it has no weight, or is alone in its query."""
        bounds = np.ones(int(self.bounded))
        info = {"label": np.ones(self.labels), "base_margin": np.zeros(self.margins)}
        info |= {"label_lower_bound": bounds, "label_upper_bound": bounds}
        return info | ({"group": np.ones(1, np.uint32)} if ranking else {"weight": np.zeros(1)})


class Training:
    """Making one is a collective. XGBoost then trains on the agreed matrix, which may be a copy of the user's."""

    def __init__(
        self, comm: Comm, route: Route, booster: xgboost.Booster, matrix: xgboost.DMatrix, custom_objective: bool
    ) -> None:
        self._comm, self._route, self._booster, self.matrix = comm, route, booster, matrix
        self.evaluation: Evaluation | None = None
        self._info = _matrices.info_of(matrix)
        own, self.columns = self._agree_on_columns()
        shape = _Shape.summed(comm, matrix.num_row(), self._info)
        settings = self._agree_on_settings(own, shape, custom_objective)
        max_bin, ranking = settings["max_bin"], settings["objective"].startswith("rank:")
        self._outputs = max(settings["num_class"], settings["num_target"])

        if not route.sums_only and not _matrices.is_binned(matrix):  # elsewhere, finding the bins checks this
            _bins.refuse_own_scaling(comm, _matrices.table_of(route, matrix, own, self.columns), self.columns)

        # XGBoost would make other calls, or fail, at a rank that lacks rows or weights.
        if matrix.num_row() == 0:
            self.agreed = self._copy(own, shape, max_bin, scipy.sparse.csr_matrix((1, own.count), dtype=np.float32))
            _matrices.set_info(self.agreed, self._info | shape.neutral_row(ranking))
        elif self._can_train_as_it_is(own):
            self.agreed = matrix
        else:
            self.agreed = self._copy(own, shape, max_bin, None)
            _matrices.set_info(self.agreed, self._info)
        self.layout = self._find_layout() if route.sums_only else Layout()
        self._needs_weights = (shape.weighted or shape.empty_ranks > 0) and not ranking and not custom_objective
        _matrices.fill_in_categories(comm, route, matrix, self.columns)
        # XGBoost takes these from a rank's own matrix, if that has rows.
        booster.feature_names = booster.feature_names or self.columns.names
        booster.feature_types = self.columns.types or booster.feature_types

    @contextlib.contextmanager
    def ready_for_round(self) -> Iterator[None]:
        """Give the agreed matrix any labels or weights that the script has set since the last round."""
        # A callback may have called set_param. Reading the result here also keeps its calls out of the round.
        _parameters.check(_parameters.settings(self._booster), self._route)
        if self.agreed is not self.matrix:
            now = _matrices.info_of(self.matrix)
            changed = {name: values for name, values in now.items() if values.tobytes() != self._info[name].tobytes()}
            _matrices.set_info(self.agreed, changed)
            for name, values in changed.items():
                if len(values) == 0:
                    self.agreed.set_info(**{name: values})
            self._info = now
        if not self._needs_weights or len(self.agreed.get_weight()):
            yield
            return
        self.agreed.set_weight(np.ones(self.agreed.num_row(), np.float32))
        try:
            yield
        finally:
            self.agreed.set_weight(np.empty(0, np.float32))  # it may be the script's own matrix

    def objective_without_rows(self, *_: Any) -> tuple[Any, Any]:
        """Return the gradient and the hessian of the one row of padding where a rank has none."""
        zeros = np.zeros((1, self._outputs), np.float32)
        return zeros, zeros

    def _find_layout(self) -> Layout:
        starts, _ = self.agreed.get_quantile_cut()
        # The edges of a column of numbers begin with its lower bound, which is no bin's.
        numeric = [kind != "c" for kind in self.agreed.feature_types or ["q"] * self.agreed.num_col()]
        bins = np.diff(starts).astype(np.int64) - numeric
        cells = self.matrix.num_row() * self.matrix.num_col()
        missing = np.array([cells - self.agreed.num_nonmissing()], np.int64)
        self._comm.allreduce(missing)
        return Layout(int(bins.sum()), 0 if missing[0] else int(bins[0]))

    def _agree_on_columns(self) -> tuple[Columns, Columns]:
        """Return this rank's columns, and the agreed ones."""
        binned = _matrices.is_binned(self.matrix)
        with _agreement.shared_refusal(self._comm):
            own = _matrices.columns_of(self._route, self.matrix)
        terms = {
            "the kind of matrix": "QuantileDMatrix" if binned else "DMatrix",
            "the checksum of the bins": _checksum(*self.matrix.get_quantile_cut()) if binned else None,
            "the checksum of feature_weights": _checksum(self._info["feature_weights"]),
        }
        count_rows = functools.partial(_matrices.category_rows, self._route, self.matrix, own)
        return own, _columns.agree(self._comm, "train on a matrix", own, terms, count_rows)

    def _agree_on_settings(self, own: Columns, shape: _Shape, custom_objective: bool) -> dict[str, Any]:
        """Compare the parameters and the starting model, and return the former."""
        if self.matrix.num_row() == 0 and shape.labels > 1:
            self._booster.set_param("num_target", str(shape.labels))
        settings = _parameters.settings(self._booster)
        with _agreement.shared_refusal(self._comm):
            _parameters.check(settings, self._route)
            _check_rows(shape, settings["objective"], custom_objective)
            self._keep_the_models_categories(own)
        terms = settings | shape.terms()
        terms["num_target"] = max(settings["num_target"], shape.labels)
        terms["the use of a custom objective"] = custom_objective
        terms["the checksum of the starting model"] = _parameters.model_checksum(self._booster)
        _agreement.agree(self._comm, "make the first round", terms)
        return settings

    def _keep_the_models_categories(self, own: Columns) -> None:
        """A model that has trees already goes on with the codes that it has."""
        if not self.columns.categories or self._booster.num_boosted_rounds() == 0:
            return
        known = _categories.stored_in(self._booster)
        if not known or known == self.columns.categories:
            return
        if _matrices.is_binned(self.matrix):
            raise InvalidError(
                "the QuantileDMatrix has other categories than the starting model; "
                "build it with feature_types=model.get_categories(), or use a DMatrix"
            )
        for i, names in self.columns.categories.items():
            if not set(names) <= set(known.get(i, ())):
                raise InvalidError(
                    f"the column {own.label(i)!r} has categories that the starting model lacks; train a new model"
                )
        self.columns = dataclasses.replace(self.columns, categories=known)

    def _can_train_as_it_is(self, own: Columns) -> bool:
        if _matrices.is_binned(self.matrix):
            return True
        # A DMatrix sketches its rows in its first round, and keeps those bins.
        origin = _matrices.origins.get(self.matrix)
        built_here = origin is not None and origin.route() is self._route
        return not self._route.sums_only and built_here and own.categories == self.columns.categories

    def _copy(self, own: Columns, shape: _Shape, max_bin: int, padding: Any) -> xgboost.DMatrix:
        """Return the matrix's features, or the padding in their place, with the agreed codes and bins."""
        bins = self.matrix if _matrices.is_binned(self.matrix) else None
        if bins is None:
            table = _matrices.table_of(self._route, self.matrix, own, self.columns)
            arguments = table.arguments(None if self._route.sums_only else _matrices.cache_suffix(self._comm))
            if self._route.sums_only:
                bins = _bins.reference(self._comm, self._route, table, self.columns, shape.rows, max_bin)
        if padding is not None:
            arguments = _matrices.arguments_for(self.matrix, padding, own, self.columns)
        arguments["nthread"] = self.matrix.nthread
        if bins is None:
            return self._route.alone(lambda: xgboost.DMatrix(**arguments))
        return self._route.alone(lambda: xgboost.QuantileDMatrix(**arguments, ref=bins, max_bin=max_bin))


def _checksum(*arrays: Any) -> str:
    return _agreement.checksum(b"".join(array.tobytes() for array in arrays))


def _check_rows(shape: _Shape, objective: str, custom_objective: bool) -> None:
    if shape.rows == 0:
        raise InvalidError("no rank has a row to train on; check how the data is loaded")
    if objective.startswith("rank:") and not shape.grouped:
        raise InvalidError(f"{objective} would take each rank's rows for one query; give qid or group")
    if shape.grouped and shape.empty_ranks and not objective.startswith("rank:") and not custom_objective:
        raise InvalidError(
            f"{objective} cannot train on query groups while a rank has no rows; drop qid, which it ignores"
        )
    if objective.startswith("rank:") and shape.weighted:
        raise UnsupportedError(f"{objective} would scale the queries' weights within each rank; drop the weights")
