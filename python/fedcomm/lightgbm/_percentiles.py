"""Gives the quantiles that LightGBM 4.7 would find in the pooled rows."""

import numpy as np

from .. import _quantiles
from .._comm import Comm
from .._quantiles import Groups
from .._scores import Floats


def pooled(comm: Comm, values: Floats, leaves: Groups, weights: Floats | None, count: int, level: float) -> Floats:
    if weights is None:
        return np.nan_to_num(_quantiles.interpolated(comm, values, leaves, count, level))
    ones = np.ones(len(values))
    total, rows = _quantiles.totals(comm, leaves, [weights, ones], count)
    target = total * level
    value = _quantiles.select(comm, values, leaves, weights, target)

    below, equal = values < value[leaves], values == value[leaves]
    parts = [weights * below, ones * below, weights * equal, ones * equal]
    weight_below, rows_below, weight_equal, rows_equal = _quantiles.totals(comm, leaves, parts, count)
    previous = _quantiles.select(comm, values, leaves, ones, np.maximum(rows_below - 1, 0))

    # LightGBM looks at the first of the equal values. The pooled rows have no order, so it gets their mean weight.
    weight = weight_equal / np.maximum(rows_equal, 1)
    excess = target - weight_below
    between = previous + (value - previous) * excess / np.maximum(weight, 1)
    at_an_end = (rows_below == 0) | (rows_below == rows - 1)
    found = np.where(at_an_end | (excess >= weight), value, np.where(weight >= 1, between, previous))
    return np.where(total > 0, found, 0)
