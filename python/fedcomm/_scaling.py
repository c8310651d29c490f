"""Refuses columns that each rank has standardised on its own rows, where one number means another thing at each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from ._comm import Comm
from ._errors import InvalidError
from ._library import POINTER, SIZE, function

_mark_standardised = function("boost_standardised", POINTER, SIZE, POINTER)


class Moments:
    """What this rank's values add up to, column by column. They stay at this rank."""

    def __init__(self, columns: int) -> None:
        self._moments = np.zeros((columns, 5))
        self._rows, self._sums, self._squares, self._least, self._greatest = self._moments.T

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
        ranks = np.zeros(len(self._moments), np.int64)
        _mark_standardised(self._moments.ctypes.data, len(ranks), ranks.ctypes.data)
        comm.allreduce(ranks)
        names = [name_of(i) for i in np.flatnonzero(ranks > 1).tolist()]
        if names:
            raise InvalidError(
                f"the columns {names[:10]} have a mean of 0 and a deviation of 1 within each of {ranks.max()} ranks, so "
                "each has scaled its own rows, and equal values no longer mean the same; leave them unscaled, "
                "which suits trees, or use fedcomm.sklearn.StandardScaler"
            )
