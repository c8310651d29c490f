"""A scaler with the mean and the variance of all ranks' rows."""

from typing import Any, Self

import numpy as np
import scipy.sparse
import sklearn.preprocessing

from .. import _agreement
from .._comm import Comm, joined
from .._errors import InvalidError
from .._scores import Floats
from . import _base

# The weight, the mean and the variance of each column.
Moments = tuple[Floats, Floats, Floats]


class StandardScaler(_base.Transformer, sklearn.preprocessing.StandardScaler):  # type: ignore[misc]
    """scikit-learn's StandardScaler, fitted on all ranks' rows."""

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch from every rank. `fit` comes here too."""
        with joined(None, {}) as comm:
            width = len(_base.agree(comm, self, X))
            with _agreement.shared_failure(comm, "StandardScaler"):
                parts = [self._own_moments(X, sample_weight, width)]
            _agreement.agree(comm, "sum the columns", {"the use of earlier batches": hasattr(self, "scale_")})
            if hasattr(self, "scale_") and comm.rank == 0:
                parts.append(self._moments)
            self._moments: Moments = _pooled(comm, parts)
        seen, mean, variance = self._moments

        # Two rows that lie one deviation from the mean let scikit-learn tell which columns are constant.
        summary = _base.table_like(X, list(np.column_stack([mean - np.sqrt(variance), mean + np.sqrt(variance)])))
        self._reset()
        super().partial_fit(summary, sample_weight=np.full(2, seen.max() / 2))
        if self.with_mean or self.with_std:
            self.mean_ = mean
        counts = seen.astype(np.int64) if (seen % 1 == 0).all() else seen
        self.n_samples_seen_ = counts[0] if (counts == counts[0]).all() else counts
        self._finish_fit(X, summary)
        return self

    def _own_moments(self, X: Any, sample_weight: Any, width: int) -> Moments:
        if self.with_mean and scipy.sparse.issparse(X):
            raise InvalidError("a sparse matrix cannot be centred; pass with_mean=False")
        if _base.rows_in(X) == 0:
            return np.zeros(width), np.zeros(width), np.zeros(width)
        with np.errstate(invalid="ignore", divide="ignore"):  # a column may have no value at this rank
            own = sklearn.preprocessing.StandardScaler(with_mean=False).fit(X, sample_weight=sample_weight)
        return np.broadcast_to(own.n_samples_seen_, width).astype(np.float64), own.mean_, own.var_


def _pooled(comm: Comm, parts: list[Moments]) -> Moments:
    """Combine all ranks' parts. The second sum is about the pooled mean, so that a large mean costs no precision."""
    weights, means, variances = np.nan_to_num(np.array(parts)).transpose(1, 0, 2)
    sums = np.array([weights.sum(axis=0), (weights * means).sum(axis=0)])
    comm.allreduce(sums)
    if not sums[0].any():
        raise InvalidError("no rank has a value to fit on; check how the data is loaded")
    seen = np.where(sums[0] > 0, sums[0], np.nan)
    mean = sums[1] / seen
    squares = np.nan_to_num(weights * (variances + (means - mean) ** 2)).sum(axis=0)
    comm.allreduce(squares)
    return sums[0], mean, squares / seen
