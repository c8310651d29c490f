"""What --pipeline does to the best held-out loss. A model does not depend on the parties, so each is trained alone."""

import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

import tables
from common import FEDCOMM, environment, print_table

RATES = (0.1, 0.3)
TABLES = (tables.benchmark, tables.rare, tables.heavy_tailed, tables.tied, tables.rules)


def train_alone(model: Path, flags: Sequence[str]) -> None:
    command = [str(FEDCOMM), "train", f"--model={model}", *flags]
    settings = environment(COMMUNICATOR="local", COMMUNICATOR_LOG_LEVEL="error")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=settings)


def best_loss(folder: Path, flags: Sequence[str]) -> float:
    model = folder / "accuracy.json"
    train_alone(model, [*flags, "--rounds=500", "--early-stopping=30"])
    metrics = json.loads(Path(f"{model}.rank-0.record").read_text())["global_metrics"]["valid"]
    return float(list(metrics.values())[1])  # the loss follows the number of rows


def losses(folder: Path, flags: Sequence[str]) -> list[tuple[float, float]]:
    """Return the best loss without and with --pipeline, for each rate."""
    jobs = [[*flags, f"--learning-rate={rate}"] for rate in RATES]
    return [(best_loss(folder, job), best_loss(folder, [*job, "--pipeline"])) for job in jobs]


def lines(name: str, samples: list[list[tuple[float, float]]]) -> list[list[object]]:
    rows: list[list[object]] = []
    for rate, pairs in zip(RATES, zip(*samples, strict=True), strict=True):
        plain, piped = (statistics.mean(side) for side in zip(*pairs, strict=True))
        changes, change = [after / before - 1 for before, after in pairs], piped / plain - 1
        spread = f"{min(changes):+.2%} to {max(changes):+.2%}" if len(changes) > 1 else ""
        rows.append(
            [name, rate, f"{plain:.5g}", f"{piped:.5g}", f"{change:+.2%}", spread, "yes" if change <= 0.005 else "NO"]
        )
    return rows


def compare(folder: Path, rows: int, seeds: int, given: Sequence[str]) -> None:
    """Measure that many samples of each synthetic table, and any other that train's own flags describe."""
    results = []
    for table in TABLES if seeds > 0 else ():
        held = tables.write(folder / "held.parquet", *table(rows, seed=1000))
        samples = []
        for seed in range(seeds):
            data = tables.write(folder / "sample.parquet", *table(rows, seed))
            samples.append(losses(folder, [f"--data={data}", f"--valid={held}", f"--label={tables.LABEL}"]))
        results += lines(table.__name__, samples)
    if given:
        results += lines("the given table", [losses(folder, given)])
    header = ["Table", "Learning rate", "Without", "With --pipeline", "Change", "By sample", "At most 0.5% higher"]
    print_table(f"Best held-out loss: means of {seeds} samples of {rows:,} rows", header, results)
