"""Describes a table's columns, and makes all ranks agree on them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import xgboost

from .. import _agreement, _pipelines
from .._categories import Counts, refuse_rare
from .._comm import Comm
from .._errors import MismatchError
from ._categories import Categories, goes_by_name


@dataclasses.dataclass(frozen=True)
class Columns:
    count: int
    names: list[str] | None
    types: list[str] | None
    categories: Categories  # empty where they have only codes

    @classmethod
    def of(cls, matrix: xgboost.DMatrix, categories: Categories) -> "Columns":
        names, types = matrix.feature_names, matrix.feature_types
        return cls(matrix.num_col(), list(names) if names else None, list(types) if types else None, categories)

    @property
    def categorical(self) -> list[int]:
        return [i for i, kind in enumerate(self.types or ()) if kind == "c"]

    def label(self, i: int) -> str:
        return self.names[i] if self.names else f"f{i}"


def agree(
    comm: Comm, step: str, own: Columns, terms: dict[str, Any], count_rows: Callable[[], list[Counts]]
) -> Columns:
    """Compare the columns and some terms, and return the columns with all ranks' categories."""
    with _agreement.shared_refusal(comm):
        terms = terms | _pipelines.terms()
    terms |= {
        "the number of columns": own.count,
        "the use of column names": own.names is not None,
        "the categorical columns": [own.label(i) for i in own.categorical],
        "the columns whose categories have names": [own.label(i) for i in own.categories],
    }
    types = _agreement.agree(comm, step, terms, columns=own.names or (), shown=own.types, advice=_pipelines.ADVICE)
    names = list(own.categories.values())
    refuse_rare(comm, [own.label(i) for i in own.categories], names, count_rows)
    shown = _agreement.agree(comm, "name the categories", {}, shown=names) if names else []
    by_column = zip(own.categories, zip(*shown, strict=True), strict=True)
    categories = {i: _union(comm, own.label(i), lists) for i, lists in by_column}
    return Columns(own.count, own.names, _common_types(types), categories)


def _union(comm: Comm, column: str, lists: tuple[list[Any], ...]) -> list[Any]:
    union = _agreement.category_union(column, lists)
    for rank, names in enumerate(lists):
        if names and names != union and not goes_by_name(union):
            raise MismatchError(
                f"{comm.describe(rank)} has other categories in the column {column!r} than all ranks together, and a "
                f"model of XGBoost {xgboost.__version__} would mistake them when it predicts; install XGBoost 3.5, or "
                f"give the column one pandas.CategoricalDtype at every rank, with the categories {union!r:.400}",
                comm.world_ranks[rank],
            )
    return union


def _common_types(by_rank: list[list[str] | None]) -> list[str] | None:
    """pandas reads one site's 63 as an int and another's 63.0 as a float, which XGBoost writes into the model."""
    given = [types for types in by_rank if types]
    return [kinds[0] if len(set(kinds)) == 1 else "float" for kinds in zip(*given, strict=True)] or None
