"""Whatever the other ranks' sums are, the shared bins and the pooled metrics end with an error or a result."""

import contextlib
import itertools

import numpy as np
import pytest

import fedcomm
from fedcomm import _quantiles, _scores
from fedcomm.lightgbm import _precision

RANKS = 3
VALUES = 1.7e9 + np.arange(40.0) % 4  # float32 cannot tell these apart


class Liars:
    """The other ranks, which echo this one until a call, and from there on give false sums."""

    def __init__(self, honest_calls, share, lie):
        self.random = np.random.default_rng(honest_calls)
        self.honest_calls, self.share, self.lie = honest_calls, share, lie

    def allreduce(self, buffer):
        assert buffer.nbytes < 1 << 20
        buffer *= RANKS
        self.honest_calls -= 1
        if self.honest_calls < 0 and (buffer.dtype.kind == "f" or np.isfinite(self.lie)):
            buffer[self.random.random(buffer.shape) < self.share] = self.lie


def refine(comm):
    stand_ins = np.sort(np.tile(VALUES, RANKS)).astype(np.float32).astype(np.float64)
    _precision.refine(comm, [_precision.Column(stand_ins, VALUES)], len(stand_ins), 255)


def quantiles(comm):
    _quantiles.interpolated(comm, VALUES, np.arange(len(VALUES)) % 2, 2, 0.3)


def areas(comm):
    scores, labels, weights = VALUES[None] % 4, VALUES[None] % 2, np.ones(len(VALUES))
    moments = np.array([[weights.sum(), scores.sum(), (scores**2).sum()]])
    comm.allreduce(moments)
    (histogram,) = _scores.summed_histograms(comm, scores, labels, weights, moments)
    for area in (_scores.roc_area, _scores.average_precision, _scores.precision_recall_area):
        area(*histogram)


@pytest.mark.parametrize("work", [refine, quantiles, areas])
def test_false_sums_end_in_an_error_or_a_result(work):
    for how in itertools.product(range(3), [0.05, 1], [0, -1, 11, 2**62, np.nan, np.inf]):
        with np.errstate(all="ignore"), contextlib.suppress(fedcomm.Error):
            work(Liars(*how))
