"""Gives a script's own metrics for the rows of all ranks, or refuses those that the ranks' values do not determine.

Each rank calls the function on parts of its own rows, to learn how the values of parts make that of the whole.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from ._comm import Comm
from ._errors import InvalidError
from ._scores import Floats

# A way to combine values: what weighs each, if they are not just added, and the power that is averaged.
_WAYS = [("weight", 1), ("rows", 1), ("queries", 1), ("weight", 2), ("rows", 2), (None, 1)]
_TOLERANCE = 5e-4  # of a value that float32 or round() has blurred
_REMEDY = "use a built-in metric such as auc, which is that of the pooled rows"


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some rows of an evaluation set. A metric can read it as it would a DMatrix or a Dataset."""

    scores: Any
    label: Any
    weight: Any  # as the trainer gives them: for each row or query, or else None or empty
    group: Any  # the rows of each query, or else None or empty

    def get_label(self) -> Any:
        return self.label.copy()

    def get_weight(self) -> Any:
        return self.weight

    def get_group(self) -> Any:
        return self.group

    def get_field(self, field: str) -> Any:
        return {"label": self.get_label(), "weight": self.weight}[field]

    get_float_info = get_field

    def get_uint_info(self, field: str) -> Any:
        return {"group_ptr": np.cumsum([0, *self.group])}[field]

    def num_row(self) -> int:
        return len(self.scores)

    num_data = num_row

    def sizes(self) -> dict[str | None, float]:
        weight = np.sum(self.weight, dtype=np.float64) if _given(self.weight) else self.num_row()
        queries = len(self.group) if _given(self.group) else self.num_row()
        return {"weight": float(weight), "rows": self.num_row(), "queries": queries, None: 1}

    def doubled(self) -> "Rows":
        fields = self.scores, self.label, self.weight, self.group
        return Rows(*(np.concatenate([field, field]) if _given(field) else field for field in fields))

    def splits(self) -> Iterator[tuple["Rows", "Rows"]]:
        """Yield pairs of parts that are unlike, as sites are: in their labels, and then in their errors."""
        lengths = np.asarray(self.group, np.intp) if _given(self.group) else np.ones(self.num_row(), np.intp)
        labels = self.label.reshape(self.num_row(), -1)[:, 0]
        errors = abs(self.scores.reshape(self.num_row(), -1)[:, 0] - labels)
        random = np.random.default_rng(0)
        for key in labels, errors:
            places = np.add.reduceat(key, lengths.cumsum() - lengths).argsort(kind="stable").argsort()
            chosen = random.random(len(lengths)) < 0.1 + 0.6 * places / len(lengths)
            if chosen.any() and not chosen.all():
                yield self._part(chosen, lengths), self._part(~chosen, lengths)

    def _part(self, queries: npt.NDArray[np.bool_], lengths: npt.NDArray[np.intp]) -> "Rows":
        rows = np.repeat(queries, lengths)
        weights, groups = self.weight, self.group
        if _given(weights):
            weights = np.asarray(weights)[rows if len(weights) == len(rows) else queries]
        if _given(groups):
            groups = np.asarray(groups)[queries]
        labels = self.label.reshape(len(rows), -1)[rows].reshape(-1, *self.label.shape[1:])
        return Rows(self.scores[rows], labels, weights, groups)


def _given(field: Any) -> bool:
    return field is not None and len(field) > 0


class CustomMetrics:
    """The custom metrics of one evaluation set, through the rounds of one training."""

    def __init__(self, comm: Comm, set_name: str, names: list[str]) -> None:
        self._comm, self._set_name, self._names = comm, set_name, names
        self._refuted = np.zeros((len(names), len(_WAYS)), bool)
        self._rounds = 0

    def pooled(self, rows: Rows | None, own: list[float], measure: Callable[[Rows], list[float]]) -> list[float]:
        """Return the values for all ranks' rows. `own` are those for this rank's, unless it has none."""
        values = self._combined(rows, own)
        self._rounds += 1
        # The first trees' scores can hide what a metric is, so rounds 1, 2, 4, 8 and so on are all tested.
        if self._rounds.bit_count() == 1 and self._ranks_differ(rows, own, values):
            self._refute(rows, own, measure)
            values = self._combined(rows, own)
        return [float(value) for value in values]

    def _combined(self, rows: Rows | None, own: list[float]) -> Floats:
        ways = self._refuted.argmin(axis=1).tolist()
        sums = np.zeros((len(ways), 2))
        if rows is not None:
            sizes = rows.sizes()
            sums[:] = [_terms(way, value, sizes) for way, value in zip(ways, own, strict=True)]
        self._comm.allreduce(sums)
        for i in np.flatnonzero(np.isnan(sums[:, 0])):
            raise InvalidError(
                f"the custom metric {self._names[i]} is NaN on some rank's rows of {self._set_name!r}, as where a "
                f"rank lacks a class; {_REMEDY}"
            )
        return np.array([_whole(way, terms) for way, terms in zip(ways, sums, strict=True)])

    def _ranks_differ(self, rows: Rows | None, own: list[float], values: Floats) -> bool:
        """They do not where one rank has all the rows, or where the function pools its value itself."""
        differing = np.array([rows is not None and not np.allclose(own, values, 1e-9, 0)], np.int64)
        self._comm.allreduce(differing)
        return bool(differing[0])

    def _refute(self, rows: Rows | None, own: list[float], measure: Callable[[Rows], list[float]]) -> None:
        unreadable = np.array([rows is not None and _measured(measure, rows.doubled()) is None], np.int64)
        self._comm.allreduce(unreadable)
        if unreadable[0]:
            raise InvalidError(
                f"the custom metrics {self._names} fail on other rows than those of {self._set_name!r}, so their "
                "value for the pooled rows cannot be found; let them read only the labels, weights and groups of "
                "their second argument, or return one value at all ranks, from sums by comm.allreduce"
            )
        refuted = np.zeros(self._refuted.shape, np.int64)
        for parts in rows.splits() if rows is not None else ():
            refuted |= _misfits(parts, own, measure)
        self._comm.allreduce(refuted)
        self._refuted |= refuted > 0
        for i in np.flatnonzero(self._refuted.all(axis=1)):
            raise InvalidError(
                f"the custom metric {self._names[i]} is no mean, root mean square or total over rows or queries, so "
                f"the ranks' own values do not give that of the pooled rows; {_REMEDY}, or score the finished model "
                "with fedcomm.sklearn.get_scorer"
            )


def _measured(measure: Callable[[Rows], list[float]], rows: Rows) -> list[float] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return measure(rows)
    except Exception:  # noqa: BLE001 (it is the script's function, on rows that the script did not give it)
        return None


def _misfits(parts: tuple[Rows, Rows], own: list[float], measure: Callable[[Rows], list[float]]) -> Any:
    """Return, by metric and way, whether the values of two parts fail to give that of the whole."""
    misfits = np.zeros((len(own), len(_WAYS)), bool)
    found = [_measured(measure, part) for part in parts]
    if None in found:  # a part may lack a class, which says nothing of the metric
        return misfits
    values = np.array(found, np.float64)
    sizes = [part.sizes() for part in parts]
    for i, way in np.ndindex(misfits.shape):
        whole = _whole(way, _terms(way, values[0, i], sizes[0]) + _terms(way, values[1, i], sizes[1]))
        misfits[i, way] = abs(whole - own[i]) > _TOLERANCE * abs(values[:, i]).max()
    return misfits


def _terms(way: int, value: float, sizes: dict[str | None, float]) -> Floats:
    size, power = _WAYS[way]
    return np.array([np.copysign(abs(value) ** power, value) * sizes[size], sizes[size]])


def _whole(way: int, terms: Floats) -> float:
    size, power = _WAYS[way]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = terms[0] / terms[1] if size else terms[0]
    return float(np.copysign(abs(mean) ** (1 / power), mean))
