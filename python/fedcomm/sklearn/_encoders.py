"""Encoders that give a category one code at every rank."""

from typing import Any, Self

import numpy as np
import sklearn.preprocessing
from sklearn.utils import _safe_indexing

from .. import _agreement, _categories
from .._comm import joined
from .._errors import InvalidError
from . import _base

_REMEDY = "leave that column out of the encoder, or give every rank the same list as categories="


class _Encoder(_base.Transformer):
    categories: Any
    handle_unknown: str
    categories_: list[Any]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the categories of all ranks' rows, and how often each occurs."""
        with joined(None, {}) as comm:
            names = _base.agree(comm, self, X)
            table = X if hasattr(X, "shape") else np.asarray(X, object)
            with _agreement.shared_refusal(comm):
                own = [_categories.count(name, _safe_indexing(table, i, axis=1)) for i, name in enumerate(names)]
                listed = self._listed_categories(names)
                if listed:
                    own = [self._only_listed(*column) for column in zip(names, own, listed, strict=True)]
            self._counts = _categories.pool(comm, "count the categories", names, own, _REMEDY, listed, features=True)
            self._rows = np.array([_base.rows_in(X)])
            comm.allreduce(self._rows)
        if not self._rows[0]:
            raise InvalidError("no rank has a row to fit on; check how the data is loaded")
        found = [list(counts) or listed[i] for i, counts in enumerate(self._counts)]
        rows = max(map(len, found))
        summary = _base.table_like(X, [np.resize(_as_array(categories), rows) for categories in found])
        vars(self).pop("categories_", None)
        super().fit(summary)  # type: ignore[misc]
        del self._counts, self._rows
        self._finish_fit(X, summary)
        return self

    def _listed_categories(self, names: list[str]) -> list[list[Any]]:
        """Return each column's categories as the caller gave them, or nothing for "auto"."""
        if isinstance(self.categories, str):
            return []
        if len(self.categories) != len(names):
            raise InvalidError("categories does not have one list for each column; give as many as there are columns")
        by_column = zip(names, self.categories, strict=True)
        return [[_categories.canonical(name, value) for value in values] for name, values in by_column]

    def _only_listed(self, name: str, counts: _categories.Counts, listed: list[Any]) -> _categories.Counts:
        """Leave out the other values, which the encoder does not need, so that they stay at this rank."""
        wanted = set(listed)
        kept = {value: rows for value, rows in counts.items() if value in wanted}
        if len(kept) < len(counts) and self.handle_unknown == "error":
            raise InvalidError(f"{name!r} holds a value that categories does not list; add it, or set handle_unknown")
        return kept

    def _fit_infrequent_category_mapping(self, n_samples: int, category_counts: Any, missing_indices: Any) -> None:
        """Replace the summary's counts by the pooled ones, for min_frequency and max_categories."""
        pooled = [
            np.array([counts.get(_categories.canonical("categories", name), 0) for name in categories])
            for counts, categories in zip(self._counts, self.categories_, strict=True)
        ]
        super()._fit_infrequent_category_mapping(self._rows[0], pooled, missing_indices)  # type: ignore[misc]

    def _check_X(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        """A column of text comes as floats where a rank has only gaps in it, and scikit-learn could not compare those."""
        columns, rows, width = super()._check_X(X, *arguments, **keywords)  # type: ignore[misc]
        for i, categories in enumerate(getattr(self, "categories_", [])[:width]):
            if categories.dtype == object and columns[i].dtype.kind in "biuf":
                columns[i] = columns[i].astype(object)
        return columns, rows, width


def _as_array(categories: list[Any]) -> Any:
    are_numbers = all(isinstance(name, int | float) for name in categories)
    return np.array(categories, None if are_numbers else object)


class OrdinalEncoder(_Encoder, sklearn.preprocessing.OrdinalEncoder):  # type: ignore[misc]
    """scikit-learn's OrdinalEncoder, fitted on all ranks' rows."""


class OneHotEncoder(_Encoder, sklearn.preprocessing.OneHotEncoder):  # type: ignore[misc]
    """scikit-learn's OneHotEncoder, fitted on all ranks' rows."""
