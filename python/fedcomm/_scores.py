"""Finds the metrics that rank all parties' rows against each other, from a summed histogram of their scores."""

import numpy as np
import numpy.typing as npt

from ._comm import Comm

Floats = npt.NDArray[np.float64]

_BINS = 4096


def log_odds(probabilities: Floats) -> Floats:
    """Return scores in the same order, but not bunched up near 0 and 1."""
    inside = probabilities.clip(1e-16, 1 - 1e-16)
    return np.asarray(np.log(inside / (1 - inside)))


def summed_histograms(comm: Comm, scores: Floats, labels: Floats, weights: Floats, moments: Floats) -> Floats:
    """Return all ranks' weight by output, by negative or positive, and by rising score. Rows in one bin count as tied.

    Scores and labels, which are from 0 to 1, have a row for each output. So has `moments`, which places the bins:
    all ranks' totals of the weights, of the weighted scores, and of their weighted squares.
    """
    histograms = np.zeros((len(scores), 2, _BINS))
    for output, (weight, total, squares) in enumerate(moments):
        if weight <= 0:
            continue
        mean = total / weight
        variance = squares / weight - mean**2
        z = np.nan_to_num((scores[output] - mean) / (np.sqrt(variance) if variance > 0 else 1.0))
        bins = ((z / (1 + abs(z)) + 1) * (_BINS / 2)).astype(np.intp).clip(0, _BINS - 1)
        histograms[output, 0] = np.bincount(bins, weights * (1 - labels[output]), _BINS)
        histograms[output, 1] = np.bincount(bins, weights * labels[output], _BINS)
    comm.allreduce(histograms)
    return histograms


def roc_area(negative: Floats, positive: Floats) -> float:
    return float(positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum()))


def average_precision(negative: Floats, positive: Floats) -> float:
    """Return the area under the precision-recall curve, taken as steps."""
    found, seen = positive[::-1], (positive + negative)[::-1].cumsum()
    return float(found[seen > 0] @ (found.cumsum()[seen > 0] / seen[seen > 0]) / found.sum())


def precision_recall_area(negative: Floats, positive: Floats) -> float:
    """Return the area under the precision-recall curve, with each bin's negatives spread evenly among its positives."""
    found, rows = positive[::-1], (positive + negative)[::-1]
    found_before, rows_before = found.cumsum() - found, rows.cumsum() - rows
    kept = found > 0
    found, rows, found_before, rows_before = found[kept], rows[kept], found_before[kept], rows_before[kept]
    # After x more rows of a bin, precision is (found_before + rate * x) / (rows_before + x). This is its integral.
    rate = found / rows
    growth = np.log1p(np.divide(rows, rows_before, out=np.zeros_like(rows), where=rows_before > 0))
    return float(rate @ (found + (found_before - rate * rows_before) * growth) / found.sum())
