"""The synthetic tables that the training benchmarks share.

    features, labels = tables.benchmark(300_000)
    pattern = tables.write_sites(folder, features, labels, parties=3)  # folder/site-{rank}.parquet

A seed picks the rows; the function behind the labels is the same for every seed.
"""

from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

FEATURES = 28
LABEL = "label"

Array = npt.NDArray[np.float32]
Table = tuple[Array, Array]


def signal(x: Array) -> Array:
    """Return a score with a smooth term and an interaction for every feature, so that trees fill every level."""
    shape = np.random.default_rng(2718)
    total = np.zeros(len(x), dtype=np.float32)
    for i in range(FEATURES):
        slope, wave, pace, cross = (float(v) for v in shape.uniform(-1, 1, 4))
        total += 0.5 * slope * x[:, i] + 0.6 * wave * np.sin((2 + pace) * x[:, i])
        total += 0.4 * cross * x[:, i] * x[:, (5 * i + 3) % FEATURES]
    return total


def benchmark(rows: int, seed: int = 0) -> Table:
    """Return 28 continuous features that fill all 256 bins, and balanced 0/1 labels."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    return x, (signal(x) + rng.logistic(size=rows) > 0).astype(np.float32)


def rare(rows: int, seed: int = 0) -> Table:
    """Return the same features with 0.1% positive labels."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    score = signal(x) + 2 * x[:, 0] + 2 * x[:, 1] + 0.5 * rng.logistic(size=rows)
    return x, (score > np.quantile(score, 0.999)).astype(np.float32)


def heavy_tailed(rows: int, seed: int = 0) -> Table:
    """Return a regression table whose targets are log-normal, like costs: the largest is thousands of times the median."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    return x, (1000 * np.exp(0.4 * signal(x) + 1.2 * rng.standard_normal(rows))).astype(np.float32)


def tied(rows: int, seed: int = 0) -> Table:
    """Return 0/1 labels for features that are ages, skewed codes, 95% zeros, and scores from 0 to 4."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    x[:, 0::4] = np.clip(np.round(55 + 18 * x[:, 0::4]), 0, 105)
    x[:, 1::4] = np.minimum(np.floor(np.exp(1.5 + x[:, 1::4])), 99)
    x[:, 2::4] = np.maximum(x[:, 2::4] - 1.645, 0) * 100
    x[:, 3::4] = np.clip(np.round(2 + x[:, 3::4]), 0, 4)
    centre, spread = (np.tile(np.array(v, dtype=np.float32), FEATURES // 4) for v in ([55, 7, 0, 2], [18, 9, 20, 1]))
    return x, (signal((x - centre) / spread) + rng.logistic(size=rows) > 0).astype(np.float32)


def rules(rows: int, seed: int = 0) -> Table:
    """Return a regression table whose targets follow 12 rules, each with sharp thresholds on four features."""
    rng, shape = np.random.default_rng(seed), np.random.default_rng(2718)
    x = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    y = 0.3 * rng.standard_normal(rows)
    for _ in range(12):
        features, signs = shape.choice(FEATURES, 4, replace=False), shape.choice([-1, 1], 4)
        y += shape.uniform(1, 3) * (x[:, features] * signs > shape.uniform(-1, 0.3, 4)).all(axis=1)
    return x, y.astype(np.float32)


def write(path: Path, features: Array, labels: Array) -> Path:
    """Write columns f0, f1, ... and label, as Parquet or CSV according to the path's suffix."""
    table = pa.table({**{f"f{i}": features[:, i] for i in range(features.shape[1])}, LABEL: labels})
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, use_dictionary=False)
    else:
        pyarrow.csv.write_csv(table, path)
    return path


def write_sites(folder: Path, features: Array, labels: Array, parties: int, suffix: str = ".parquet") -> str:
    """Deal the rows out to the parties in turn, and return their files' path with {rank} in it."""
    for rank in range(parties):
        write(folder / f"site-{rank}{suffix}", features[rank::parties], labels[rank::parties])
    return str(folder / f"site-{{rank}}{suffix}")
