"""Gives the stand-ins for the bins the digits that float32 lacks, as dates and Unix times need.

The grid ends at single float32 values. Where many rows share one, sums of counts divide it further, by the same rules.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .._comm import Comm
from .._errors import MismatchError
from .._scores import Floats

Integers = npt.NDArray[np.int64]

_PRIVACY_FLOOR = 10  # as in the grid, a cell with no more rows is never divided
_DIGIT_BITS = 4
_DIGITS = 1 << _DIGIT_BITS
# An offset counts the float64 values from a float32 to a value that rounds to it.
_MOST_OFFSET = 1 << 28
_HALF_BITS = 15  # the square of half an offset can be summed without overflow


@dataclasses.dataclass(frozen=True)
class Column:
    stand_ins: Floats  # of all ranks, sorted, with NaN last
    values: npt.NDArray[Any]  # this rank's


class _Ties:
    """The float32 values that many of a column's rows share."""

    def __init__(self, column: Column, total: int, bins: int) -> None:
        self.column = column
        stand_ins = column.stand_ins
        # The grid surely divides a cell above this floor down to one float32. Others may be wider than they look.
        self.floor = _PRIVACY_FLOOR if _has_few_values(stand_ins, bins) else max(_PRIVACY_FLOOR, total // bins)
        values = np.unique(stand_ins[:: self.floor])
        starts = stand_ins.searchsorted(values)
        rows = stand_ins.searchsorted(values, "right") - starts
        kept = (rows > self.floor) & ~np.isnan(values)
        self.values, self.starts, self.rows = values[kept], starts[kept], rows[kept]

    @functools.cached_property
    def own(self) -> tuple[Integers, Integers, Integers]:
        """The tie, the offset and the rows of each of this rank's values that is in a tie."""
        exact, rows = np.unique(self.column.values, return_counts=True)
        with np.errstate(over="ignore"):
            rounded = exact.astype(np.float32).astype(np.float64)
        ties = self.values.searchsorted(rounded).clip(max=len(self.values) - 1)
        offsets = exact.astype(np.float64).view(np.int64) - rounded.view(np.int64)
        kept = self.values[ties] == rounded
        return ties[kept], offsets[kept], rows[kept]

    def moments(self) -> Integers:
        """Return this rank's sums of both halves of each tie's offsets, and of their squares."""
        ties, offsets, rows = self.own
        halves = np.divmod(offsets, 1 << _HALF_BITS)
        sums = np.zeros((2, 2, len(self.values)), np.int64)
        for half, (total, squares) in zip(halves, sums, strict=True):
            np.add.at(total, ties, rows * half)
            np.add.at(squares, ties, rows * half**2)
        return sums

    def replace(self, tie: int, offsets: Any, rows: Any) -> None:
        values = (self.values[tie : tie + 1].view(np.int64) + offsets).view(np.float64)
        if np.sum(rows) == self.rows[tie]:  # else some lie beyond float32's range
            self.column.stand_ins[self.starts[tie] :][: self.rows[tie]] = np.repeat(values, rows)


def _has_few_values(stand_ins: Floats, bins: int) -> bool:
    """Report whether each filled cell of the grid could have a bin, with two left for 0 and -0."""
    numbers = stand_ins[: stand_ins.searchsorted(np.nan)]
    probes = numbers[:: len(numbers) // (2 * bins) + 1]  # these rule out most columns at little cost
    return all(np.count_nonzero(part[1:] != part[:-1]) + 3 <= bins for part in (probes, numbers))


def refine(comm: Comm, columns: Sequence[Column], total: int, bins: int) -> None:
    """Change the stand-ins of a sample of `total` rows in place. Columns without ties take no call."""
    by_column = [_Ties(column, total, bins) for column in columns]
    tied = [ties for ties in by_column if len(ties.values)]
    if not tied:
        return
    sums = np.concatenate([ties.moments() for ties in tied], axis=2)
    comm.allreduce(sums)
    ends = np.cumsum([len(ties.values) for ties in tied])
    for ties, part in zip(tied, np.split(sums, ends[:-1], axis=2), strict=True):
        totals, squares = part[:, 0], part[:, 1]
        means = totals // ties.rows
        alike = ((totals == means * ties.rows) & (squares == means * totals)).all(axis=0)
        offsets = (means[0] << _HALF_BITS) + means[1]
        for tie in np.flatnonzero(alike & (offsets != 0)).tolist():
            ties.replace(tie, offsets[tie], ties.rows[tie])
        if not alike.all():
            _divide(comm, ties, ~alike)


def _divide(comm: Comm, ties: _Ties, divided: npt.NDArray[np.bool_]) -> None:
    """Find the offsets within some ties. One sum finds one digit, from the highest down."""
    cells, offsets, rows = ties.own
    keys = offsets + _MOST_OFFSET
    # Of each cell: its tie, and its least offset.
    owners = np.arange(len(ties.values))
    lows = np.full(len(owners), -_MOST_OFFSET)
    finished = []
    for shift in range(_MOST_OFFSET.bit_length() - 1, -1, -_DIGIT_BITS):
        if not divided.any():
            break
        kept = divided[cells]
        keys, rows = keys[kept], rows[kept]
        cells = (divided.cumsum() - 1)[cells[kept]] * _DIGITS + (keys >> shift) % _DIGITS
        owners = owners[divided].repeat(_DIGITS)
        lows = (lows[divided, None] + (np.arange(_DIGITS) << shift)).ravel()
        counts = np.bincount(cells, rows, len(lows)).astype(np.int64)
        comm.allreduce(counts)
        # Unchecked, false counts would multiply the cells at each step.
        if counts.min() < 0 or counts.sum(dtype=np.float64) > len(ties.column.stand_ins):
            raise MismatchError("the ranks' counts cannot be those of real rows; install the same fedcomm everywhere")
        divided = (counts > ties.floor) & (shift > 0)
        middles = lows + (1 << shift) // 2
        finished.append(np.array([owners, middles, counts])[:, (counts > 0) & ~divided])
    owners, middles, counts = np.concatenate(finished, axis=1)
    for tie in np.unique(owners).tolist():
        ties.replace(tie, middles[owners == tie], counts[owners == tie])
