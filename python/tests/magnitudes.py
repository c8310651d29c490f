"""Sites whose gradients differ in size, and a count of the bytes in which their histograms cross."""

import json

import numpy as np
import sites

ROWS = [1500, 200, 0, 600]
# By site: a factor of the labels, an offset of the labels, and a weight.
CASES = {
    "alike": ([1, 1, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]),
    "tiny gradients": ([1, 1, 1, 1], [0, 0, 0, 0], [1e-3, 1e-3, 1, 1e-3]),
    "huge gradients": ([1e12, 1e12, 1, 1e12], [0, 0, 0, 0], [1, 1, 1, 1]),
    "one huge site": ([1, 1e4, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]),
    "one tiny site": ([1, 1e-9, 1, 1], [0, 0, 0, 0], [1, 1e-9, 1, 1]),
    "unlike weights": ([1, 1, 1, 1], [0, 0, 0, 0], [1e-2, 1e4, 1, 1]),
    "sites that cancel": ([1, 1, 1, 1], [400, 0, 0, -1000], [1, 1, 1, 1]),
}


def site(rank, case):
    """No value is missing. Column 0 tells the sites apart only in part."""
    random = np.random.default_rng(rank)
    x = random.normal(size=(ROWS[rank], 5)).astype(np.float32)
    x[:, 0] += rank
    signal = np.sin(x[:, 0]) + x[:, 1] / 2 + x[:, 2] * x[:, 3] / 3 + random.normal(0, 0.3, len(x))
    factor, offset, weight = (by_site[rank] for by_site in CASES[case])
    return {"data": x, "label": factor * signal + offset, "weight": weight * random.uniform(0.5, 2, len(x))}


def pooled(case):
    return sites.pooled(site, case)


def assert_close(got, expected, tolerance):
    """The tolerance is relative where predictions are larger than 1."""
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def sums_in(timeline):
    """Return the sizes of the int64 and of the float64 sums that are large enough to be histograms."""
    calls = [event for event in json.loads(timeline.read_text()) if event["ph"] == "B"]
    sizes = [(call["name"], call["args"]["bytes"]) for call in calls if call["args"]["bytes"] >= 1024]
    return [[size for name, size in sizes if name.endswith(f"sum {kind}")] for kind in ("int64", "float64")]
