"""Finds the categories that few rows have among all ranks, without showing their names."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._comm import Comm

LEAST_ROWS = 10  # the built-in trainer's default for --min-category-rows
_MOST_NAMES = 1 << 16
_HASHES = 5
_CELLS_PER_NAME = 8  # with five hashes, a rare name passes for a common one under once in 40,000
_LEAST_CELLS = 512


def rare_names(comm: Comm, own: Sequence[dict[Any, int]]) -> list[list[Any]]:
    """Return, for each column's rows by name, this rank's names that have too few rows over all ranks.

    The ranks sum their rows by several hashes of each name, and the least of a name's cells bounds its rows.
    A column with too many names for that has only rare ones.
    """
    totals = np.array([len(counts) for counts in own], np.int64)
    comm.allreduce(totals)
    return [
        _rare_in_column(comm, counts, total) if 0 < total <= _MOST_NAMES else list(counts)
        for counts, total in zip(own, totals.tolist(), strict=True)
    ]


def _rare_in_column(comm: Comm, counts: dict[Any, int], total: int) -> list[Any]:
    width = max(_CELLS_PER_NAME * total, _LEAST_CELLS)
    hashes = np.array([_hashes(name) for name in counts], np.int64).reshape(-1, _HASHES)
    cells = hashes % width + width * np.arange(_HASHES)
    rows = np.minimum(np.array(list(counts.values()), np.int64), LEAST_ROWS)
    sums = np.zeros(_HASHES * width, np.int32)
    np.add.at(sums, cells, rows[:, None])
    comm.allreduce(sums)
    return [name for name, most in zip(counts, sums[cells].min(axis=1), strict=True) if most < LEAST_ROWS]


def spelling(name: Any) -> str:
    """Spell 1, 1.0 and True alike, since one site's column may have another type than another's."""
    is_whole = isinstance(name, int) or (isinstance(name, float) and name.is_integer())
    return ascii(int(name) if is_whole else name)


def _hashes(name: Any) -> npt.NDArray[np.uint32]:
    return np.frombuffer(hashlib.sha256(spelling(name).encode()).digest(), "<u4", _HASHES)
