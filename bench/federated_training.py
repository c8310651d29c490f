"""Federated training with masks, without, and with XGBoost's own federation: on loopback and over a wide-area link."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pipeline_accuracy
import tables
import xgboost
from common import FEDCOMM, print_table
from federations import Federation, isolate, our_federation, xgboost_federation
from links import Link, link
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

DEPTH = 6
XGBOOST = f"XGBoost {xgboost.__version__}, mutual TLS"


@dataclass
class Job:
    folder: Path
    parties: int
    rounds: int
    wan: bool

    def flags(self) -> list[str]:
        return [f"--label={tables.LABEL}", f"--rounds={self.rounds}", f"--max-depth={DEPTH}"]


@dataclass
class Run:
    """One training run, as its slowest party saw it."""

    total: float  # seconds from rows in memory to a model, so binning included
    per_tree: float  # seconds, binning left out
    trips: str  # per tree
    sent: float  # bytes that rank 0 put on its link, from the first to the last; 0 without a link


@contextmanager
def links(job: Job, federation: Federation, setting: str) -> Iterator[list[Link]]:
    """Give each party a link of its own to the server, if the job is a wide-area one."""
    with ExitStack() as stack:
        started = []
        for settings in federation.settings if job.wan else []:
            started.append(stack.enter_context(link(f"127.0.0.1:{federation.port}", round_trip_ms=40, mbit=100)))
            settings[setting] = started[-1].address
        yield started


def ours(job: Job, masks: str, *flags: str) -> Run:
    model = job.folder / f"masks-{masks}.json"
    command = [str(FEDCOMM), "train", f"--data={job.folder}/site-{{rank}}.parquet", f"--model={model}"]
    command += [*job.flags(), *flags, "--threads=1"]
    with our_federation(job.parties) as federation, links(job, federation, "COMMUNICATOR_ADDRESS") as relays:
        federation.run(command, COMMUNICATOR_SECURE_AGGREGATION=masks)
        sent = relays[0].counts()["up"] if relays else 0
    records = [json.loads(Path(f"{model}.rank-{rank}.record").read_text()) for rank in range(job.parties)]
    setup, boosting = (max(record["seconds"][part] for record in records) for part in ("setup", "boosting"))
    trips = sum(kind["round_trips"] for kind in records[0]["sent"] if kind["kind"] == "histograms")
    return Run(setup + boosting, boosting / job.rounds, f"{trips / job.rounds:.3g}", sent)


PEER = """
import sys, time, numpy, xgboost
folder, depth, rounds = sys.argv[1], *map(int, sys.argv[2:])
with xgboost.collective.CommunicatorContext(dmlc_communicator="federated"):
    rank = xgboost.collective.get_rank()
    assert xgboost.collective.get_world_size() > 1
    rows = dict(numpy.load(f"{folder}/site-{rank}.npz"))
    xgboost.collective.allreduce(numpy.zeros(1), xgboost.collective.Op.SUM)  # all have started
    start = time.perf_counter()
    matrix = xgboost.QuantileDMatrix(rows["x"], rows["y"], nthread=1)
    binned = time.perf_counter()
    params = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": depth, "nthread": 1}
    booster = xgboost.train(params, matrix, rounds)
    print(time.perf_counter() - start, time.perf_counter() - binned)
    if rank == 0:
        booster.save_model(f"{folder}/xgboost.json")
"""


def theirs(job: Job) -> Run:
    with xgboost_federation(job.parties) as federation, links(job, federation, "FEDERATED_SERVER_ADDRESS") as relays:
        outputs = federation.run([sys.executable, "-c", PEER, str(job.folder), str(DEPTH), str(job.rounds)])
        sent = relays[0].counts()["up"] if relays else 0
    total, boosting = np.max([[float(word) for word in output.split()[-2:]] for output in outputs], axis=0)
    return Run(total, boosting / job.rounds, "not counted", sent)


def curve(model: Path, held: tables.Table) -> list[float]:
    """Return the held-out log loss after each tree."""
    booster, (x, y) = xgboost.Booster(model_file=model), held
    margins, losses = None, []
    for tree in range(booster.num_boosted_rounds()):
        margins = booster.inplace_predict(
            x, iteration_range=(tree, tree + 1), predict_type="margin", base_margin=margins
        )
        losses.append(float(np.logaddexp(0, margins * (1 - 2 * y), dtype=np.float64).mean()))
    return losses


def print_targets(where: str, targets: list[tuple[str, str, bool]]) -> None:
    verdicts = [(target, figure, "yes" if met else "NO") for target, figure, met in targets]
    print_table(f"Targets, {where}", ["Target", "Measured", "Met"], verdicts)


def compare_on_loopback(job: Job, repeats: int, held: tables.Table) -> None:
    sides: dict[str, tuple[str, Callable[[], Run]]] = {
        "fedcomm, masks on": ("masks-on", lambda: ours(job, "on")),
        "fedcomm, masks off": ("masks-off", lambda: ours(job, "off")),
        XGBOOST: ("xgboost", lambda: theirs(job)),
    }
    rounds = [[run() for _, run in sides.values()] for _ in range(repeats)]
    if (job.folder / "masks-on.json").read_bytes() != (job.folder / "masks-off.json").read_bytes():
        sys.exit("masks changed the model")

    totals = [statistics.median(run.total for run in runs) for runs in zip(*rounds, strict=True)]
    lines, aucs = [], []
    for (name, (file, _)), runs, total in zip(sides.items(), zip(*rounds, strict=True), totals, strict=True):
        auc = roc_auc_score(held[1], xgboost.Booster(model_file=job.folder / f"{file}.json").inplace_predict(held[0]))
        per_tree = statistics.median(run.per_tree for run in runs)
        aucs.append(auc)
        lines.append([name, f"{total:.2f}", f"{total / totals[0]:.2f}x", f"{per_tree:.3f}", f"{auc:.4f}"])
    header = ["Trainer", "Training, s", "Against masks on", "Per tree, s", "Held-out AUC"]
    print_table(f"{job.parties} parties, {job.rounds} trees, loopback", header, lines)

    cost, speed, gap = totals[0] / totals[1], totals[-1] / totals[0], aucs[0] - aucs[-1]
    targets = [
        ("With masks, at most 1.2x the time without", f"{cost:.2f}x", cost <= 1.2),
        ("With masks, faster than XGBoost", f"{speed:.2f}x", speed > 1),
        ("AUC within 0.002 of XGBoost's", f"{gap:+.4f}", abs(gap) <= 0.002),
    ]
    print_targets("loopback", targets)


def draw(seconds: dict[str, float], path: Path) -> None:
    """Chart each trainer's time on the link. The first is the peer."""
    times = list(seconds.values())
    labels = [f"{times[0]:.0f} s"] + [f"{time:.0f} s, {times[0] / time:.1f} times as fast" for time in times[1:]]
    figure = Figure(figsize=(8, 2.3), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(seconds), times, color=["#80868b", "#6ea8fe", "#0b57d0"], height=0.65)
    axes.bar_label(bars, labels, padding=5)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.1 * max(times))
    axes.set_xlabel("Seconds to reach the same held-out loss")
    axes.set_title("Training over a 40 ms, 100 Mbit/s link", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def compare_on_the_link(job: Job, repeats: int, held: tables.Table, chart: Path | None) -> None:
    """Time each trainer to XGBoost's held-out loss. XGBoost, which is slow and waits mostly on the link, runs once."""
    peer = theirs(job)
    goal = curve(job.folder / "xgboost.json", held)[-1]

    def line(name: str, trees: int, loss: float, run: Run) -> list[object]:
        times = [f"{run.total:.2f}", f"{peer.total / run.total:.2f}x", f"{run.per_tree:.3f}"]
        return [name, trees, f"{loss:.5f}", *times, run.trips, f"{run.sent / trees / 1e6:.2f}"]

    lines, targets = [line(XGBOOST, job.rounds, goal, peer)], []
    seconds = {f"XGBoost {xgboost.__version__}, no masks": peer.total}
    for name, flags, least in (("fedcomm", [], 2.5), ("fedcomm --pipeline", ["--pipeline"], 7)):
        target = f"{name} at least {least}x as fast to XGBoost's loss"
        # The model does not depend on the parties, so a run alone finds how many trees it takes.
        alone, longer = job.folder / "alone.json", replace(job, rounds=2 * job.rounds)
        pipeline_accuracy.train_alone(alone, [f"--data={job.folder}/pooled.parquet", *longer.flags(), *flags])
        trees = next((i + 1 for i, loss in enumerate(curve(alone, held)) if loss <= goal), None)
        if trees is None:
            targets.append((target, f"not there after {longer.rounds} trees", False))
            continue
        runs = sorted(
            (ours(replace(job, rounds=trees), "on", *flags) for _ in range(repeats)), key=lambda run: run.total
        )
        run, loss = runs[repeats // 2], curve(job.folder / "masks-on.json", held)[-1]
        lines.append(line(f"{name}, masks on", trees, loss, run))
        seconds[f"{name}, with masks"] = run.total
        targets.append((target, f"{peer.total / run.total:.2f}x", loss <= goal and peer.total >= least * run.total))
    header = ["Trainer", "Trees", "Held-out log loss", "Training, s", "Times as fast", "Per tree, s"]
    header += ["Round trips per tree", "MB sent per tree, set-up included"]
    where = "40 ms and 100 Mbit/s for each party"
    print_table(f"{job.parties} parties, {where}", header, lines)
    print_targets(where, targets)
    if chart:
        draw(seconds, chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["loopback", "wan", "accuracy"])
    parser.add_argument("--chart", type=Path, help="a picture of the times on the link")
    parser.add_argument("--rows", type=int, default=300_000, help="of all parties together")
    parser.add_argument("--parties", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--accuracy-rows", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=3, help="samples of each synthetic table, for accuracy")
    parser.add_argument(
        "--table",
        nargs=argparse.REMAINDER,
        default=[],
        help="for accuracy: train's flags for one more table, such as --data FILE --valid FILE --label COLUMN",
    )
    args = parser.parse_args()
    isolate()

    (x, y), held = tables.benchmark(args.rows), tables.benchmark(200_000, seed=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables.write(folder / "pooled.parquet", x, y)
        tables.write_sites(folder, x, y, args.parties)
        for rank in range(args.parties):
            np.savez(folder / f"site-{rank}.npz", x=x[rank :: args.parties], y=y[rank :: args.parties])
        if args.only in (None, "loopback"):
            compare_on_loopback(Job(folder, args.parties, args.rounds, wan=False), args.repeats, held)
        if args.only in (None, "wan"):
            compare_on_the_link(Job(folder, args.parties, args.rounds, wan=True), args.repeats, held, args.chart)
        if args.only in (None, "accuracy"):
            pipeline_accuracy.compare(folder, args.accuracy_rows, args.seeds, args.table)


if __name__ == "__main__":
    main()
