"""The built-in trainer alone, beside XGBoost hist with the same settings: speed, memory, growth and accuracy."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import tables
from common import FEDCOMM, environment, print_table

DEPTH = 6
MOST = 1.5  # times XGBoost's time and memory


@dataclass
class Run:
    """One training process."""

    training: float  # seconds from rows in memory to a model, so binning included
    per_tree: float  # milliseconds, binning left out
    whole: float  # seconds of the process
    peak: float  # MiB resident


def measure(command: list[str], threads: int) -> tuple[str, float, float]:
    """Run a command on that many cores, and return its output, seconds and peak MiB."""
    cores = os.sched_getaffinity(0)
    settings = environment(COMMUNICATOR="local", COMMUNICATOR_LOG_LEVEL="warn")
    os.sched_setaffinity(0, sorted(cores)[:threads])  # for the child to inherit
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings) as process:
        os.sched_setaffinity(0, cores)
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def ours(data: Path, rounds: int, threads: int, *flags: str) -> Run:
    model = data.with_name("model.json")
    command = [str(FEDCOMM), "train", f"--data={data}", f"--label={tables.LABEL}", f"--model={model}", *flags]
    _, whole, peak = measure([*command, f"--rounds={rounds}", f"--max-depth={DEPTH}", f"--threads={threads}"], threads)
    seconds = json.loads(Path(f"{model}.rank-0.record").read_text())["seconds"]
    return Run(seconds["setup"] + seconds["boosting"], 1000 * seconds["boosting"] / rounds, whole, peak)


# The peer reads a NumPy array and bins it with QuantileDMatrix: its fastest and leanest way.
# The memory that Python and its imports take is not counted against it.
PEER = """
import resource, sys, time, numpy, xgboost
idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
path, depth, rounds, threads = sys.argv[1], *map(int, sys.argv[2:])
rows = numpy.load(path)
x, y = rows["x"], rows["y"]
start = time.perf_counter()
matrix = xgboost.QuantileDMatrix(x, y, nthread=threads)
binned = time.perf_counter()
params = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": depth, "nthread": threads}
if y.max() > 1:
    params.update(objective="multi:softprob", num_class=int(y.max()) + 1)
xgboost.train(params, matrix, rounds)
print(time.perf_counter() - start, time.perf_counter() - binned, idle)
"""


def theirs(data: Path, rounds: int, threads: int) -> Run:
    arguments = map(str, (data.with_suffix(".npz"), DEPTH, rounds, threads))
    output, whole, peak = measure([sys.executable, "-c", PEER, *arguments], threads)
    training, boosting, idle = map(float, output.split())
    return Run(training, 1000 * boosting / rounds, whole, peak - idle)


def write_table(path: Path, rows: int) -> None:
    x, y = tables.benchmark(rows)
    tables.write(path, x, y)
    np.savez(path.with_suffix(".npz"), x=x, y=y)


def write_classes(path: Path) -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10_000, 1000), dtype=np.float32)
    y = (x[:, :100] + rng.gumbel(size=(len(x), 100))).argmax(axis=1).astype(np.float32)
    tables.write(path, x, y)
    np.savez(path.with_suffix(".npz"), x=x, y=y)


def apart(write: Callable[..., None], *arguments: object) -> None:
    """A child's peak memory starts at its parent's, so this process must never hold a large table."""
    writer = multiprocessing.Process(target=write, args=arguments)
    writer.start()
    writer.join()
    if writer.exitcode != 0:
        sys.exit(f"cannot write {arguments[0]}")


def compare(path: Path, rows: int, rounds: int, threads: list[int], repeats: int) -> list[tuple[Run, Run]]:
    """Return our medians and XGBoost's for each number of threads."""
    apart(write_table, path, rows)
    medians = []
    for n in threads:
        runs = [(astuple(ours(path, rounds, n)), astuple(theirs(path, rounds, n))) for _ in range(repeats)]
        us, them = np.median(runs, axis=0)
        medians.append((Run(*us), Run(*them)))
    return medians


def ratios(us: Run, them: Run) -> list[str]:
    """Return a cell for each figure, and whether all that have a target meet it."""
    figures = zip(astuple(us), astuple(them), (1, 0, 1, 0), strict=True)
    met = max(us.training / them.training, us.per_tree / them.per_tree, us.peak / them.peak) <= MOST
    return [*(f"{a:.{digits}f} / {b:.{digits}f} = {a / b:.2f}" for a, b, digits in figures), "yes" if met else "NO"]


def growth(small: Run, large: Run) -> str:
    return f"{large.training / small.training:.1f}x the time, {large.peak / small.peak:.1f}x the memory"


def accuracy(folder: Path, rows: int, rounds: int, repeats: int) -> list[list[object]]:
    """Score both models in the same way on held-out rows, for several seeds of each table."""
    import xgboost
    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    lines: list[list[object]] = []
    for make in (tables.benchmark, tables.rare, tables.heavy_tailed, tables.tied):
        regression = make is tables.heavy_tailed
        score = root_mean_squared_error if regression else roc_auc_score
        scores = []
        for seed in range(repeats):
            (x, y), (held_x, held_y) = make(rows, seed), make(rows, 1000 + seed)
            ours(tables.write(folder / "accuracy.parquet", x, y), rounds, 2, "--learning-rate=0.1")
            objective = "reg:squarederror" if regression else "binary:logistic"
            params = {"objective": objective, "tree_method": "hist", "max_depth": DEPTH, "learning_rate": 0.1}
            models = (
                xgboost.Booster(model_file=folder / "model.json"),
                xgboost.train(params, xgboost.QuantileDMatrix(x, y), rounds),
            )
            scores.append([score(held_y, model.inplace_predict(held_x)) for model in models])
        us, them = np.mean(scores, axis=0)
        gaps = [f"{a / b - 1:+.2%}" if regression else f"{a - b:+.4f}" for a, b in [(us, them), *scores]]
        metric = "RMSE" if regression else "AUC"
        met = "yes" if (abs(us / them - 1) <= 0.01 if regression else abs(us - them) <= 0.002) else "NO"
        lines.append([make.__name__, metric, f"{us:.5g}", f"{them:.5g}", gaps[0], ", ".join(gaps[1:]), met])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "growth", "classes", "accuracy"])
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="growth also uses 10 times this, accuracy 0.3 times"
    )
    parser.add_argument("--rounds", type=int, default=30, help="growth uses a third of this")
    parser.add_argument("--accuracy-rounds", type=int, default=100)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    header = ["Rows", "Threads", "Training, s", "Per tree, ms", "Whole process, s", "Peak memory, MiB"]
    header.append(f"Training and memory within {MOST}x")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.only in (None, "speed"):
            pairs = compare(folder / "rows.csv", args.rows, args.rounds, args.threads, args.repeats)
            rows = [[f"{args.rows:,}", n, *ratios(*pair)] for n, pair in zip(args.threads, pairs, strict=True)]
            print_table(f"fedcomm (from CSV) / XGBoost, {args.rounds} trees", header, rows)
        if args.only in (None, "growth"):
            rounds, n = max(args.rounds // 3, 1), args.threads[-1]
            [small] = compare(folder / "rows.parquet", args.rows, rounds, [n], args.repeats)
            [large] = compare(folder / "rows.parquet", 10 * args.rows, rounds, [n], 1)
            rows = [[f"{args.rows:,}", n, *ratios(*small)], [f"{10 * args.rows:,}", n, *ratios(*large)]]
            print_table(f"fedcomm (from Parquet) / XGBoost, {rounds} trees", header, rows)
            print(
                f"\nFor 10x the rows, fedcomm takes {growth(small[0], large[0])}; XGBoost {growth(small[1], large[1])}."
            )
        if args.only in (None, "classes"):
            path, n = folder / "classes.parquet", args.threads[-1]
            apart(write_classes, path)
            cells = ratios(ours(path, 1, n, "--objective=multiclass"), theirs(path, 1, n))
            print_table(
                "fedcomm / XGBoost, one round of 100 classes on 1,000 features", header, [["10,000", n, *cells]]
            )
        if args.only in (None, "accuracy"):
            lines = accuracy(folder, args.rows * 3 // 10, args.accuracy_rounds, args.repeats)
            header = ["Table", "Metric", "fedcomm", "XGBoost", "Difference", "By seed", "Within 0.002, or 1%"]
            print_table("Accuracy on held-out rows", header, lines)


if __name__ == "__main__":
    main()
