"""Finds quantiles of all ranks' values, in many groups at once, from summed counts."""

import numpy as np
import numpy.typing as npt

from ._comm import Comm
from ._scores import Floats

Groups = npt.NDArray[np.intp]

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_SIGN = np.uint64(1 << 63)


def totals(comm: Comm, groups: Groups, weights: list[Floats], count: int) -> Floats:
    """Return all ranks' sum of each of the weights, in each of `count` groups."""
    sums = np.array([np.bincount(groups, own, count) for own in weights], np.float64)
    comm.allreduce(sums)
    return sums


def select(comm: Comm, values: Floats, groups: Groups, weights: Floats, targets: Floats) -> Floats:
    """Return each group's least value up to which the weights add up to more than its target, or else its greatest.

    Each float maps to an integer of the same order. One sum finds one digit of the result, from the highest down.
    """
    bits = (np.asarray(values, np.float64) + 0.0).view(np.uint64)  # adding turns -0 into 0
    keys = np.where(bits >= _SIGN, ~bits, bits | _SIGN)
    count = len(targets)
    found = np.zeros(count, np.uint64)
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        digits = ((keys >> np.uint64(shift)) % np.uint64(_DIGITS)).astype(np.intp)
        cells = totals(comm, groups * _DIGITS + digits, [weights], count * _DIGITS).reshape(count, _DIGITS)
        up_to = cells.cumsum(axis=1)
        last_filled = _DIGITS - 1 - (cells[:, ::-1] > 0).argmax(axis=1)
        chosen = np.minimum((up_to <= targets[:, None]).sum(axis=1), last_filled)
        targets = np.maximum(targets - (up_to - cells)[np.arange(count), chosen], 0)
        found |= chosen.astype(np.uint64) << np.uint64(shift)
        kept = digits == chosen[groups]
        keys, groups, weights = keys[kept], groups[kept], weights[kept]
    return np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64)


def interpolated(comm: Comm, values: Floats, groups: Groups, count: int, level: float) -> Floats:
    """Return what numpy.quantile gives for each group, or NaN where no rank has a value."""
    (rows,) = totals(comm, groups, [np.ones(len(values))], count)
    place = np.maximum(rows - 1, 0) * level
    below = np.floor(place)
    targets = np.concatenate([below, np.ceil(place)])
    twice = np.concatenate([groups, groups + count])
    low, high = select(comm, np.tile(values, 2), twice, np.ones(len(twice)), targets).reshape(2, count)
    return np.where(rows > 0, low + (high - low) * (place - below), np.nan)
