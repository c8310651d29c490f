"""Seeded tables, and what the trainers' tests share."""

import os
import re
import signal
import time

import numpy as np


def shard(rank, rows=600, seed=0):
    """Return a site's features, with some missing, and its 0/1 labels. Sites differ in size."""
    random = np.random.default_rng([seed, rank])
    x = random.normal(size=(rows + 100 * rank, 8))
    y = (x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] + random.normal(size=len(x)) > 0).astype(float)
    x[random.random(x.shape) < 0.02] = np.nan
    return x, y


def die(folder):
    (folder / "died").write_text(str(time.time()))
    os.kill(os.getpid(), signal.SIGKILL)


def seconds_to_hear(folder, error):
    return error.raised_at - float((folder / "died").read_text())


def slow_share(log):
    """Return the share of masked float chunks that were sent again at a greater width, from a party's debug log."""
    counts = np.array(re.findall(r"chunks=(\d+) repeated=(\d+)", log.read_text()), int).sum(axis=0)
    assert counts[0] > 50
    return counts[1] / counts[0]
