"""Refuses columns that each rank has standardised on its own rows, where one number means another thing at each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from ._comm import Comm
from ._errors import InvalidError

_LEAST_ROWS = 5
# In standard errors of the mean. Normal values pass for standardised ones about once in 50,000 columns.
_TOLERANCE = 3e-3
_FLOAT32_NOISE = 5e-7


class Moments:
    """What this rank's values add up to, column by column. They stay at this rank."""

    def __init__(self, columns: int) -> None:
        self._rows, self._sums, self._squares, self._least, self._greatest = np.zeros((5, columns))

    def add(self, column: int, values: npt.NDArray[Any]) -> None:
        values = np.asarray(values, np.float64)
        with np.errstate(all="ignore"):
            total = values.sum()
            if np.isnan(total):
                values = values[~np.isnan(values)]
                total = values.sum()
            self._rows[column] += len(values)
            self._sums[column] += total
            self._squares[column] += np.square(values).sum()
        self._least[column] = values.min(initial=self._least[column])
        self._greatest[column] = values.max(initial=self._greatest[column])

    def refuse_standardised(self, comm: Comm, name_of: Callable[[int], str]) -> None:
        """Raise at every rank if a column is standardised at two. One rank's may be the scale that all have agreed on."""
        ranks = self._standardised().astype(np.int64)
        comm.allreduce(ranks)
        names = [name_of(i) for i in np.flatnonzero(ranks > 1).tolist()]
        if names:
            raise InvalidError(
                f"the columns {names[:10]} have a mean of 0 and a deviation of 1 within each of {ranks.max()} ranks, so "
                "each has scaled its own rows, and equal values no longer mean the same; leave them unscaled, "
                "which suits trees, or use fedcomm.sklearn.StandardScaler"
            )

    def _standardised(self) -> npt.NDArray[np.bool_]:
        rows = np.maximum(self._rows, 2)
        tolerance = np.maximum(_TOLERANCE / np.sqrt(rows), _FLOAT32_NOISE)
        with np.errstate(all="ignore"):
            variance = self._squares / rows
            centred = abs(self._sums / rows) < tolerance
            # scikit-learn divides by the rows, and pandas by one less.
            unit = np.minimum(abs(variance - 1), abs(self._squares / (rows - 1) - 1)) < 2 * tolerance
            # Only a column of two values, such as a balanced -1 and 1, reaches this bound on its variance.
            two_values = -self._least * self._greatest < variance + 1e-4
        return np.asarray(centred & unit & ~two_values & (self._rows >= _LEAST_ROWS))
