"""Encoders that give a category one code at every rank."""

from typing import Any, Self

import numpy as np
import sklearn.preprocessing
from sklearn.utils import _safe_indexing

from .. import _agreement, _categories
from .._comm import joined
from .._errors import InvalidError
from . import _base


class _Encoder(_base.Transformer):
    categories_: list[Any]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the categories of all ranks' rows, and how often each occurs."""
        with joined(None, {}) as comm:
            names = _base.agree(comm, self, X)
            table = X if hasattr(X, "shape") else np.asarray(X, object)
            with _agreement.shared_refusal(comm):
                own = [_categories.count(name, _safe_indexing(table, i, axis=1)) for i, name in enumerate(names)]
            self._counts = _categories.pool(comm, "count the categories", names, own)
        if not all(self._counts):
            raise InvalidError("no rank has a row to fit on; check how the data is loaded")
        rows = max(map(len, self._counts))
        stand_in = _base.table_like(X, [np.resize(_as_array(list(counts)), rows) for counts in self._counts])
        vars(self).pop("categories_", None)
        super().fit(stand_in)  # type: ignore[misc]
        del self._counts
        self._finish_fit(X, stand_in)
        return self

    def _fit_infrequent_category_mapping(self, n_samples: int, category_counts: Any, missing_indices: Any) -> None:
        """Replace the stand-in's counts by the pooled ones, for min_frequency and max_categories."""
        pooled = [
            np.array([counts.get(_categories.canonical("categories", name), 0) for name in categories])
            for counts, categories in zip(self._counts, self.categories_, strict=True)
        ]
        rows = sum(self._counts[0].values())
        super()._fit_infrequent_category_mapping(rows, pooled, missing_indices)  # type: ignore[misc]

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
